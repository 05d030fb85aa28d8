"""How `jax.vmap` maps a correlated model, whose arrays need not have all of its batch axes.

JAX's own sparse matrices are mapped through the same hook.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.interpreters.batching import register_vmappable

from dubio.errors import InputError
from dubio.numerics.precision import Array

Kind = TypeVar("Kind", bound=type)


def mappable(kind: Kind) -> Kind:
    """Make `vmap` map the arrays that vary along a batch axis, and share the others."""
    register_vmappable(kind, int, int, _to_row, _from_row, None)
    return kind


def _with_axes(function: Callable[[Array, int], Array], model: Any) -> Any:
    """Map `function(array, how many batch axes it has)` over a model."""

    def at_rank(rank: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: function(x, x.ndim - rank), tree)

    sources = tuple(
        dataclasses.replace(
            at_rank(1, dataclasses.replace(x, correlation=None)),
            correlation=at_rank(2, x.correlation),
        )
        for x in model.sources
    )
    ranks = {"values": 1, "known_covariance": 2, "design": 2, "mask": 1, "is_valid": 0}
    fields = {name: at_rank(rank, getattr(model, name)) for name, rank in ranks.items()}
    return dataclasses.replace(model, sources=sources, **fields)


def _require_batch_axis(axis: int, count: int) -> None:
    if not 0 <= axis < count:
        raise InputError(f"the model has {count} batch axes, so vmap cannot use its axis {axis}")


def _to_row(mapped: Callable[..., Array], _: Any, model: Any, axis: int | None) -> Any:
    if axis is None:
        return model
    batch = model.batch_shape
    _require_batch_axis(axis, len(batch))

    def row(x: Array, axes: int) -> Array:
        own = axis - (len(batch) - axes)
        if own < 0:
            return x
        return mapped(x, own) if x.shape[own] == batch[axis] else x.squeeze(own)

    return _with_axes(row, model)


def _from_row(stacked: Callable[..., Array], size: int, model: Any, axis: int | None) -> Any:
    if axis is None:
        return jax.tree.map(lambda x: stacked(size, x, None), model)
    count = len(model.batch_shape)
    _require_batch_axis(axis, count + 1)
    return _with_axes(
        lambda x, axes: stacked(size, jnp.expand_dims(x, range(count - axes)), axis), model
    )
