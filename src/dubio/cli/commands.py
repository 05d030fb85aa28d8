"""What the commands do: read, compute, print."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

from rich.console import Console, RenderableType

from dubio.report import text


def combine(file: str, as_json: bool, **options: Any) -> None:
    from dubio.cli.combining import report_of
    from dubio.report.combination import combination_text

    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    with console.status("Combining. A new shape of file first compiles, for a minute or so."):
        report = report_of(file, **options)
    print_report(report, as_json, combination_text)


def print_report(
    report: dict[str, Any], as_json: bool, render: Callable[[Any], RenderableType]
) -> None:
    if as_json:
        print(text.as_json(report | {"version": metadata.version("dubio")}))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 200
        console.print(render(report))
