"""Run a study, part by part."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dubio.io.measurements import DEFAULT_EPSILON
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent
from dubio.model.variations import with_epsilon, with_law
from dubio.numerics.batching import rows_within
from dubio.study.config import Design, GridPoint, Study
from dubio.study.methods import Experiments, average, inner_toy_count
from dubio.study.tally import Tally

WIDTH_EXPERIMENTS = 1000
_NUMBERS_PER_PART = 2**22


def run_study(
    study: Study, progress: Callable[[float], None] = lambda _: None
) -> list[dict[str, Any]]:
    """Return a row for each grid point, method and level. `progress` gets each fraction done."""
    grid, design = study.grid(), study.design()
    return [
        row
        for point in grid
        for row in _run_point(study, design, point, lambda x: progress(x / len(grid)))
    ]


def _run_point(
    study: Study, design: Design, point: GridPoint, progress: Callable[[float], None]
) -> Iterator[dict[str, Any]]:
    """Every grid point has the same variates, so differences along the grid are more precise."""
    truth = design.model
    if point.assumed is not None and isinstance(truth, Correlated) and not truth.doubted:
        truth = with_epsilon(truth, DEFAULT_EPSILON)  # marks the sources whose law may change
        truth = with_epsilon(truth, 0.0)
    truth = truth if point.truth is None else with_law(truth, point.truth)
    experiments = functools.partial(
        Experiments,
        truth,
        design.parameter,
        point.assumed,
        study.ensemble,
        study.seed,
        np.array(study.cl),
    )
    scale = float(average(truth, design.parameter, "weighted_mean")[1])
    tallies = {method: Tally(len(study.cl), scale) for method in study.methods}
    numbers = truth.size + 4 * len(study.cl) + 2 * inner_toy_count(study.cl) * ("toys" in tallies)
    numbers *= 1 if isinstance(truth, Independent) else 16  # so that progress still shows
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
