"""What the commands for studies do."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from dubio.cli import cache
from dubio.cli.commands import print_report, progress_console
from dubio.errors import InputError
from dubio.model.independent import Independent, Model
from dubio.report.figures import require_picture
from dubio.report.study import replay_text, study_text
from dubio.report.text import plain
from dubio.study.cluster import dask_runner
from dubio.study.config import load_study
from dubio.study.folder import Folder
from dubio.study.plan import Plan
from dubio.study.results import StudyResults, open_study
from dubio.study.run import Runner, run_locally, run_study

_INTERRUPTED = 130


def study(
    config: str,
    out: str | None,
    workers: int | None,
    scheduler: str | None,
    shard: str | None,
    plot: str | None,
    as_json: bool,
) -> None:
    if sum(x is not None for x in (workers, scheduler, shard)) > 1:
        raise InputError("give only one of --workers, --scheduler and --shard")
    job = (0, 1) if shard is None else _job(shard, out)
    runner: Runner = run_locally
    _require_plot_outside(plot, out)
    if workers is not None or scheduler is not None:
        runner = dask_runner(workers or 1, scheduler)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves a GPU to them
    settings = load_study(config)
    cache.enable()
    console = progress_console()
    try:
        with Progress(console=console, transient=True, disable=console.quiet) as bar:
            task = bar.add_task("Shards", total=None)

            def progress(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total)

            results = run_study(settings, out, job=job, runner=runner, progress=progress)
    except KeyboardInterrupt:
        kept = f"{out} keeps the finished shards" if out else "only --out keeps finished shards"
        print(f"dubio: interrupted; {plain(kept)}", file=sys.stderr, flush=True)
        os._exit(_INTERRUPTED)  # an orderly exit would wait for the running shards
    _show(results, plot if results.finished_shards else None, as_json)  # a job may have no shard


def summary(folder: str, plot: str | None, as_json: bool) -> None:
    _require_plot_outside(plot, folder)
    _show(open_study(folder), plot, as_json)


def replay(source: str, toy: int, point: int, as_json: bool) -> None:
    plan = Folder.open(source).plan if Path(source).is_dir() else Plan.of(load_study(source))
    cache.enable()
    found = StudyResults.merged(plan, ()).replay(toy, point)
    models = {"model": found.model, "tail_model": found.tail_model}
    report = {name: _described(model) for name, model in models.items() if model is not None}
    print_report(report | {"row": found.row}, as_json, replay_text)


def _require_plot_outside(plot: str | None, folder: str | None) -> None:
    if plot and folder and Path(plot).resolve().parent == Path(folder).resolve():
        raise InputError(f"{plot}: pandas would read it as a shard; save it outside {folder}")
    require_picture(plot)


def _job(shard: str, out: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not found or int(found[2]) == 0 or int(found[1]) > int(found[2]):
        raise InputError(f"--shard is {shard!r}; give I/N, with I from 0 to N - 1, or from 1 to N")
    if out is None:
        raise InputError("--shard needs --out, the folder that the jobs share")
    return int(found[1]), int(found[2])


def _described(model: Model) -> dict[str, Any]:
    if isinstance(model, Independent):
        stat = {} if model.stat is None else {"stat": model.stat.tolist()}
        return {"values": model.values.tolist(), "errors": model.errors.tolist(), **stat}
    shifts = {x.name: np.asarray(x.as_source().shifts).tolist() for x in model.doubted}
    return {"values": model.values.tolist(), "shifts": shifts}


def _show(results: StudyResults, plot: str | None, as_json: bool) -> None:
    print_report(results.report(), as_json, study_text)
    if plot is not None:
        results.plot(plot)
