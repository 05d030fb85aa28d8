"""What the commands do: read, compute, print."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import Progress

from dubio.cli import cache
from dubio.report import text


def combine(file: str, as_json: bool, **options: Any) -> None:
    from dubio.cli.combine import report_of
    from dubio.report.combination import combination_text

    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    with console.status("Combining. A new shape of file first compiles, for a minute or so."):
        report = report_of(file, **options)
    _print(report, as_json, combination_text)


def study(config: str, as_json: bool) -> None:
    from dubio.study.config import load_study
    from dubio.study.run import run_study

    settings = load_study(config)
    cache.enable()
    design = settings.design()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Experiments", total=1.0)
        results = run_study(settings, lambda fraction: progress.advance(task, fraction))
    _print(
        {
            "results": results,
            "settings": settings.model_dump(exclude_none=True),
            "size": design.model.size,
            "doubt": design.doubt,
        },
        as_json,
        text.study_text,
    )


def _print(report: dict[str, Any], as_json: bool, render: Callable[[Any], RenderableType]) -> None:
    if as_json:
        print(text.as_json(report | {"version": metadata.version("dubio")}))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 200
        console.print(render(report))
