"""The further models that a combination fits: groups set apart, and other correlations."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.io.measurements import Measurements
from dubio.model.checks import require_choice
from dubio.model.correlated import MAX_CORRELATED, Correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model, as_correlated
from dubio.model.variations import separated, with_correlation, with_measurement

MAX_COMPARED_GROUPS = 6


def correlation_scan(
    data: Measurements, name: str, coefficients: Sequence[float]
) -> tuple[list[tuple[dict[str, Any], Measurements]], list[str]]:
    """Return each point with its measurements, and a note if the source's scales become one."""
    sources = {source.name: source for source in as_correlated(data.upper).sources}
    require_choice("the source of the correlation scan", name, sources)
    least, points = -1 / max(int(np.count_nonzero(sources[name].shifts)) - 1, 1), []
    for x in coefficients:
        try:
            if not least <= x <= 1:
                raise InputError(f"this source's coefficient must lie from {least:.3g} to 1")
            upper = with_correlation(data.upper, name, x)
            lower = data.lower and with_correlation(data.lower, name, x)
        except InputError as problem:
            raise InputError(f"the correlation scan at {x:g}: {problem}") from None
        varied = dataclasses.replace(data, upper=upper, lower=lower, by_source=None)
        points.append(({"source": name, "correlation": x}, varied))
    note = (
        f"In the scan, {name!r} has one scale for all measurements, where the headline gives each "
        "its own. It then resists no outlier, and differs from the headline even at ρ = 0."
    )
    return points, [note] * (sources[name].per_measurement and sources[name].is_doubted)


def comparisons(
    data: Measurements, model: Model
) -> tuple[list[list[str]], list[Correlated], list[str]]:
    """Return the names of the pairs to compare, their models in batches, and what was left out."""
    pairs: list[list[str]] = []
    apart, size = [], model.size
    groups = {} if data.parameters else data.groups
    if (len(groups) > 1 or data.predictions) and size >= MAX_CORRELATED:
        return [], [], [f"Tensions are tested among fewer than {MAX_CORRELATED} measurements only."]
    notes = []
    if len(groups) > MAX_COMPARED_GROUPS:
        notes.append(f"Groups are compared only where there are {MAX_COMPARED_GROUPS} at most.")
    elif len(groups) > 1:
        pairs += map(list, itertools.combinations(groups, 2))
        members = np.array([[np.isin(range(size), groups[name]) for name in x] for x in pairs])
        apart.append(separated(model, members[:, 0], members[:, 1], 0))
    if data.predictions:
        pairs += [["the result", x.label] for x in data.predictions]
        value, error, epsilon = np.array(
            [(x.value, x.error, x.epsilon) for x in data.predictions]
        ).T
        law = ErrorOnError.from_epsilon(np.where(error > 0, epsilon, 0.0)[:, None])
        error = np.where(error > 0, error, 1e-5 * model.total_errors.min())  # as good as exact
        is_last = np.arange(size + 1) == size
        apart.append(
            separated(
                with_measurement(model.broadcast_to(value.shape), value, error, law, np.ones(1)),
                ~is_last,
                is_last,
                0,
            )
        )
    return pairs, apart, notes
