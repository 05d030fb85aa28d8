"""Run a study, part by part."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dubio.fitting.averages import weighted_mean
from dubio.model.independent import independent
from dubio.numerics.batching import rows_within
from dubio.study.config import GridPoint, Study
from dubio.study.methods import Experiments, inner_toy_count
from dubio.study.tally import Tally

WIDTH_EXPERIMENTS = 1000
_NUMBERS_PER_PART = 2**22


def run_study(
    study: Study, progress: Callable[[float], None] = lambda _: None
) -> list[dict[str, Any]]:
    """Return a row for each grid point, method and level. `progress` gets each fraction done."""
    grid = study.grid()
    return [
        row for point in grid for row in _run_point(study, point, lambda x: progress(x / len(grid)))
    ]


def _run_point(
    study: Study, point: GridPoint, progress: Callable[[float], None]
) -> Iterator[dict[str, Any]]:
    """Every grid point has the same variates, so differences along the grid are more precise."""
    errors = np.array(study.errors)
    truth = independent(np.zeros_like(errors), errors, point.truth)
    experiments = functools.partial(
        Experiments, truth, point.assumed, study.ensemble, study.seed, np.array(study.cl)
    )
    scale = float(weighted_mean(truth.values, errors).error)
    tallies = {method: Tally(len(study.cl), scale) for method in study.methods}
    numbers = len(errors) + 4 * len(study.cl) + 2 * inner_toy_count(study.cl) * ("toys" in tallies)
    size = rows_within(_NUMBERS_PER_PART, numbers)
    leading = experiments(0, min(study.toys, WIDTH_EXPERIMENTS))
    # A calibrated interval costs about as much as a hundred tests of the true value.
    width_work = leading.count * (100 if "toys" in tallies else 1)
    work = study.toys + width_work

    for first in range(0, study.toys, size):
        part = experiments(first, min(size, study.toys - first))
        for method, tally in tallies.items():
            tally.add(part.outcome(method))
        progress(part.count / work)
    for method, tally in tallies.items():
        for index, (cl, widths) in enumerate(zip(study.cl, leading.widths(method), strict=True)):
            found = widths[~np.isnan(widths)]
            row = {**point.settings, "method": method, "cl": cl, **tally.summary(index)}
            yield row | {"median_width": float(np.median(found)) if len(found) else math.nan}
    progress(width_work / work)
