"""How the commands read lists of numbers, and print."""

from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType

from dubio.errors import InputError
from dubio.report import text


def progress_console() -> Console:
    """Return standard error, which shows progress only in a terminal."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    return console


def print_report(
    report: dict[str, Any], as_json: bool, render: Callable[[Any], RenderableType]
) -> None:
    if as_json:
        print(text.versioned_json(report))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else text.WIDE
        console.print(render(report))


def listed_numbers(option: str, text: str | None, most: int) -> list[float]:
    try:
        numbers = [] if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} is {text!r}; give numbers with commas, as in 0,0.2,0.5"
        ) from None
    if len(numbers) > most:
        raise InputError(f"{option} has {len(numbers)} points; the limit is {most}")
    return numbers
