"""Models made from other models. A scan is a batch of them, which every verb takes."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from dubio.errors import InputError
from dubio.model.checks import common_shape, require, require_choice
from dubio.model.correlated import Correlated, correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, Model, as_correlated, independent, require_model
from dubio.model.sources import Component, Source, count_rank, product
from dubio.numerics.precision import Array, as_floats, namespace


def with_epsilon(model: Model, epsilon: Any, sources: str | Iterable[str] | None = None) -> Any:
    """Return the model with another ε, which broadcasts against the batch axes.

    It goes to the named `sources`: by default the doubted ones, or if none is, all but "stat".

    >>> import dubio
    >>> model = dubio.independent([17, 19, 15, 3], 1.5, dubio.ErrorOnError(1, 1))
    >>> dubio.fit(with_epsilon(model, [0.0, 0.2, 0.5])).mu.round(2)
    array([13.5, 16.2, 16.7])
    """
    return with_law(model, ErrorOnError.from_epsilon(epsilon), sources)


def with_law(model: Model, eoe: ErrorOnError, sources: str | Iterable[str] | None = None) -> Any:
    require_model(model)
    batch = common_shape(batch=model.batch_shape, epsilon=np.shape(eoe.epsilon_squared))
    eoe = jax.tree.map(lambda x: namespace(x).asarray(x)[..., None], eoe)
    if isinstance(model, Independent) and sources is None:
        return dataclasses.replace(model, eoe=eoe).broadcast_to(batch)
    model = as_correlated(model)
    doubted = [source.name for source in model.doubted]
    systematic = [source.name for source in model.sources if source.name != "stat"]
    names = _names(model, (doubted or systematic) if sources is None else sources)
    if set(names) <= set(doubted):
        changed = (dataclasses.replace(x, eoe=eoe) if x.name in names else x for x in model.sources)
        return dataclasses.replace(model, sources=tuple(changed)).broadcast_to(batch)
    given = (source.as_source() for source in model.sources)
    return rebuilt(
        model, [dataclasses.replace(x, eoe=eoe) if x.name in names else x for x in given]
    )


def with_correlation(model: Model, source: str, coefficient: Any) -> Correlated:
    """Return the model with one correlation between all the measurements that a source shifts.

    `coefficient` broadcasts against the batch axes. The source then has a single scale. An
    independent model's sources are "stat" and "syst", or else "error".
    """
    require_model(model)
    model, coefficient = as_correlated(model), as_floats("coefficient", coefficient)
    require("coefficient", coefficient, abs(coefficient) <= 1, "give a number from −1 to 1")
    (name,), matrix = _names(model, [source]), coefficient[..., None, None]

    def changed(source: Source) -> Source:
        if source.name != name:
            return source
        return Source(
            name,
            source.shifts,
            matrix if model.size > 1 else matrix**0,
            source.eoe,
            rank=source.rank,
        )

    return rebuilt(model, [changed(source.as_source()) for source in model.sources])


def leave_one_out(model: Model) -> Any:
    """Return a batch of N models along a new first axis, each without one measurement."""
    require_model(model)
    size, batch = model.size, model.batch_shape
    mask = product(model.mask, ~np.eye(size, dtype=bool).reshape(size, *[1] * len(batch), size))
    model = model.broadcast_to((size, *batch))
    if isinstance(model, Independent):
        return dataclasses.replace(model, mask=mask)

    def recounted(source: Component) -> Component:
        is_active = product(source.shifts != 0, mask)
        if source.has_own_rank or not source.is_doubted:
            return source
        rank = (
            is_active * 1.0 if source.per_measurement else count_rank(source.correlation, is_active)
        )
        return dataclasses.replace(source, rank=rank)

    return dataclasses.replace(model, mask=mask, sources=tuple(map(recounted, model.sources)))


def with_total_doubted(model: Model, eoe: ErrorOnError) -> Model:
    """Doubt the total errors. Measurements that correlations link share one scale."""
    if isinstance(model, Independent):
        return independent(model.values, model.total_errors, eoe, mask=model.mask)
    covariance = model.covariance
    errors, sets = np.sqrt(covariance.diagonal()), linked_sets(covariance)

    def within(members: Any) -> Array:
        return errors * np.isin(range(model.size), members)

    sources = [
        Source(
            f"linked total {number}", within(members), covariance / np.outer(errors, errors), eoe
        )
        for number, members in enumerate((x for x in sets if len(x) > 1), 1)
    ]
    if alone := [members[0] for members in sets if len(members) == 1]:
        sources.insert(0, Source("total", within(alone), "none", eoe, per_measurement=True))
    return rebuilt(model, sources, known_covariance=None)


def linked_sets(matrix: Array) -> list[Array]:
    """Return the sets of indices that non-zero entries link, directly or through others."""
    from scipy.sparse.csgraph import connected_components

    count, sets = connected_components(matrix != 0, directed=False)
    return [np.flatnonzero(sets == number) for number in range(count)]


def rebuilt(model: Correlated, sources: Sequence[Source], **changes: Any) -> Correlated:
    """Return a model with other sources, and any other arguments of `correlated` changed."""
    kept = {name: getattr(model, name) for name in ("values", "known_covariance", "mask", "design")}
    new = correlated(sources=sources, **kept | changes)
    notes = tuple(dict.fromkeys(model.notes + new.notes))
    return dataclasses.replace(new, is_valid=product(new.is_valid, model.is_valid), notes=notes)


def selected(model: Model, indices: Array) -> Any:
    """Return the model of these measurements alone."""
    if isinstance(model, Independent):
        return jax.tree.map(lambda x: x[..., indices] if x.shape[-1] > 1 else x, model)

    def square(matrix: Any) -> Any:
        return matrix[..., indices[:, None], indices[None]] if np.ndim(matrix) else matrix

    def part(source: Source) -> Source:
        eoe = jax.tree.map(lambda x: x[..., indices] if x.shape[-1] > 1 else x, source.eoe)
        rank = jax.tree.map(lambda x: namespace(x).minimum(x, len(indices)), source.rank)
        shifts, correlation = source.shifts[..., indices], square(source.correlation)
        return dataclasses.replace(
            source, shifts=shifts, correlation=correlation, eoe=eoe, rank=rank
        )

    return rebuilt(
        model,
        [part(source.as_source()) for source in model.sources],
        values=model.values[..., indices],
        known_covariance=square(model.known_covariance),
        mask=model.mask[..., indices],
        design=None if model.design is None else model.design[..., indices, :],
    )


def separated(model: Model, is_first: Array, is_second: Array, parameter: int) -> Correlated:
    """Keep two groups, and add a parameter for how the second's `parameter` differs."""
    model = as_correlated(model)
    design = np.ones((model.size, 1)) if model.design is None else model.design
    offset = product(design[..., parameter], is_second)[..., None]
    xp = namespace(design)
    design = xp.concatenate(
        [xp.broadcast_to(design, (*offset.shape[:-1], design.shape[-1])), offset], -1
    )
    sources = [source.as_source() for source in model.sources]
    return rebuilt(model, sources, design=design, mask=product(model.mask, is_first | is_second))


def with_measurement(
    model: Model, value: Array, error: Array, eoe: ErrorOnError, row: Array
) -> Correlated:
    """Append a measurement that shares no error with the others. `row` is its row of the design."""
    model, size = as_correlated(model), model.size

    def grown(x: Any, axes: int = 1, mode: str = "constant") -> Any:
        if np.ndim(x) == 0:
            return x
        return namespace(x).pad(x, [(0, 0)] * (x.ndim - axes) + [(0, 1)] * axes, mode)

    def extended(source: Source) -> Source:
        eoe = jax.tree.map(lambda x: grown(x, 1, "edge") if x.shape[-1] > 1 else x, source.eoe)
        matrix = grown(source.correlation, 2)
        return dataclasses.replace(source, shifts=grown(source.shifts), correlation=matrix, eoe=eoe)

    def appended(old: Array, new: Any, axis: int = -1) -> Array:
        xp = namespace(old, new)
        new = xp.broadcast_to(new, xp.take(old, np.array([0]), axis).shape)
        return xp.concatenate([old, new], axis)

    shifts = appended(np.zeros((*np.shape(error), size)), error[..., None])
    own = Source("the prediction's own", shifts, "none", eoe, per_measurement=True)
    return rebuilt(
        model,
        [*(extended(source.as_source()) for source in model.sources), own],
        values=appended(model.values, value[..., None]),
        known_covariance=grown(model.known_covariance, 2),
        mask=appended(model.mask, True),
        design=None if model.design is None else appended(model.design, row, -2),
    )


def _names(model: Correlated, wanted: str | Iterable[str]) -> list[str]:
    known = [source.name for source in model.sources]
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names or not known:
        raise InputError("there is no source to change")
    for name in names:
        require_choice("source", name, known)
    return names
