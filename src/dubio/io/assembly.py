"""The models that a file's contents describe: one with the upper errors, one with the lower."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from dubio.errors import InputError
from dubio.io.contents import Contents, Quoted, QuotedSource
from dubio.model.correlated import correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model, independent
from dubio.model.sources import Source
from dubio.model.variations import linked_sets, with_total_doubted
from dubio.numerics.precision import as_floats

Epsilon = float | list[float] | dict[str, float | list[float]]
_MAX_LABELS_IN_A_NAME = 3


class Assembled(NamedTuple):
    model: Model
    epsilon: Epsilon


def assemble(contents: Contents, side: int, epsilon: Any, doubt: str) -> Assembled:
    """Return the model with the upper (side 0) or the lower (side 1) errors, and the ε used."""
    if epsilon is not None:
        ErrorOnError.from_epsilon(epsilon)  # refuses a bad one, even if nothing would use it
        epsilon = as_floats("epsilon", epsilon)
    build = _correlated if contents.is_correlated else _independent
    return build(contents, side, epsilon, doubt)


def _independent(contents: Contents, side: int, epsilon: Any, doubt: str) -> Assembled:
    if epsilon is None:
        epsilon = _shared_or_each(np.array([row.epsilon for row in contents.rows]))
    stat = contents.errors("stat")[side]
    doubted = contents.errors("error")[side] + contents.errors("syst")[side]
    model = independent(
        [row.value for row in contents.rows],
        np.hypot(stat, doubted) if doubt == "total" else doubted,
        ErrorOnError.from_epsilon(epsilon),
        stat=None if doubt == "total" else stat,
        design=contents.design,
    )
    return Assembled(model, np.array(epsilon).tolist())


def _correlated(contents: Contents, side: int, epsilon: Any, doubt: str) -> Assembled:
    sources = [*_own_sources(contents, "error", side), *_own_sources(contents, "syst", side)]
    if taken := {x.name for x in sources} & {x.name for x in contents.sources}:
        raise InputError(f'source "{min(taken)}" is named like a measurement\'s error; rename it')
    sources += [dataclasses.replace(x, shifts=x.on_side(side)) for x in contents.sources]
    if epsilon is not None:
        if epsilon.ndim:
            raise InputError("epsilon must be one number for a file with sources or correlations")
        sources = _with_epsilon(sources, float(epsilon))
    used = _epsilon_used(sources, contents.epsilon if epsilon is None else float(epsilon))
    stat = contents.errors("stat")[side]
    model: Model = correlated(
        [row.value for row in contents.rows],
        np.outer(stat, stat) * contents.correlations.get("stat", np.eye(stat.size)),
        [_as_source(source) for source in sources],
        design=contents.design,
        labels=[row.label for row in contents.rows],
    )
    if doubt == "total" and contents.separates_syst:
        if not isinstance(used, float):
            raise InputError("the sources differ in ε; to doubt the total, give one with --epsilon")
        model = with_total_doubted(model, ErrorOnError.from_epsilon(used))
    return Assembled(model, used)


def _own_sources(contents: Contents, kind: str, side: int) -> list[QuotedSource]:
    """Return the rows' own errors: one scale for each correlated set, and one for each other."""
    errors = contents.errors(kind)
    has_error = errors.any(0)
    epsilons = np.array([row.epsilon for row in contents.rows])
    matrix = contents.correlations.get(kind, np.eye(has_error.size))
    linked = [x for x in linked_sets(matrix * np.outer(has_error, has_error)) if len(x) > 1]
    members = [np.isin(range(has_error.size), x) for x in linked]
    is_alone = ~np.any(members, 0)
    sources = []
    if (is_own := is_alone & has_error).any():
        shared = _shared_or_each(epsilons[is_own])
        epsilon = epsilons * is_own if shared.ndim else shared
        shifts = errors[side] * is_own
        sources.append(QuotedSource(kind, shifts, "none", epsilon, per_measurement=True))
    for is_member in members:
        rows = [contents.rows[i] for i in np.flatnonzero(is_member)]
        name = _set_name(kind, rows)
        if len({row.epsilon for row in rows}) > 1:
            raise InputError(f"the {name} is correlated, so it has one scale; give them one ε")
        sources.append(QuotedSource(name, errors[side] * is_member, matrix, rows[0].epsilon))
    return sources


def _set_name(kind: str, rows: list[Quoted]) -> str:
    if len(rows) > _MAX_LABELS_IN_A_NAME:
        return f"{kind} of {rows[0].label} and {len(rows) - 1} more"
    return f"{kind} of {', '.join(row.label for row in rows)}"


def _with_epsilon(sources: list[QuotedSource], epsilon: float) -> list[QuotedSource]:
    """Give this ε to whatever is doubted, or to everything if nothing is."""
    doubts_none = not any(np.any(source.epsilon) for source in sources)
    return [
        dataclasses.replace(source, epsilon=epsilon * ((source.epsilon > 0) | doubts_none))
        for source in sources
    ]


def _epsilon_used(sources: list[QuotedSource], without_sources: float) -> Epsilon:
    doubted = {x.name: np.array(x.epsilon) for x in sources if np.any(x.epsilon)}
    distinct = {float(number) for each in doubted.values() for number in each[each > 0]}
    if len(distinct) > 1:
        return {
            name: float(each.max()) if np.ptp(each[each > 0]) == 0 else each.tolist()
            for name, each in doubted.items()
        }
    return max(distinct, default=0.0) if sources else without_sources


def _shared_or_each(epsilons: np.ndarray) -> np.ndarray:
    return epsilons[0] if np.ptp(epsilons) == 0 else epsilons


def _as_source(source: QuotedSource) -> Source:
    return Source(
        source.name,
        source.shifts,
        source.correlation,
        ErrorOnError.from_epsilon(source.epsilon),
        per_measurement=source.per_measurement,
        rank=source.rank,
    )
