"""How the commands print."""

from collections.abc import Callable
from typing import Any

from rich.console import Console, RenderableType

from dubio.report import text


def print_report(
    report: dict[str, Any], as_json: bool, render: Callable[[Any], RenderableType]
) -> None:
    if as_json:
        print(text.versioned_json(report))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else text.WIDE
        console.print(render(report))
