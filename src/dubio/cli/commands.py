"""What the commands do: read, compute, print."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np
from rich.console import Console, RenderableType
from rich.progress import Progress

from dubio.cli import cache
from dubio.inference import combination
from dubio.io.measurements import read_measurements
from dubio.report import text


def combine(
    file: str, epsilon: float | None, cl: float, doubt: str | None, seed: int, as_json: bool
) -> None:
    data = read_measurements(file, epsilon=epsilon, doubt=doubt)
    cache.enable()
    epsilons = np.broadcast_to(data.epsilon, data.values.shape)
    rows = zip(
        data.labels, data.values.tolist(), data.errors.tolist(), epsilons.tolist(), strict=True
    )
    report = {
        "methods": combination.combine(data.model(), cl, seed, cache.stored),
        "source": file,
        "epsilon": data.epsilon.tolist(),
        "doubt": "total",
        "cl": cl,
        "seed": seed,
        "measurements": [
            dict(zip(("label", "value", "error", "epsilon"), x, strict=True)) for x in rows
        ],
    }
    _print(report, as_json, text.combination_text)


def study(config: str, as_json: bool) -> None:
    from dubio.study.config import load_study
    from dubio.study.run import run_study

    settings = load_study(config)
    cache.enable()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Experiments", total=1.0)
        results = run_study(settings, lambda fraction: progress.advance(task, fraction))
    _print(
        {"results": results, "settings": settings.model_dump(exclude_none=True)},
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
