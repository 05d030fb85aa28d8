"""How the commands print."""

from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType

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
