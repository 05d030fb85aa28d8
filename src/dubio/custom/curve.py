"""A user's prediction, as a function of one flat vector of parameters."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from dubio.bayes.prior import replayed
from dubio.errors import InputError
from dubio.model.checks import common_shape
from dubio.model.sources import static
from dubio.numerics.precision import Array, as_floats, float64_scope, is_traced, namespace
from dubio.sampling.chains import name_of


class Layout(NamedTuple):
    """How a pytree of parameters lies along a last axis."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]  # of each number

    @classmethod
    def of(cls, start: Any) -> "Layout":
        """A list of plain numbers counts as one array."""

        def is_array(x: Any) -> bool:
            return isinstance(x, list) and all(isinstance(y, int | float) or is_array(y) for y in x)

        leaves, structure = jax.tree.flatten_with_path(start, is_array)
        shapes = tuple(as_floats(f"start: {name_of(path)}", x).shape for path, x in leaves)
        names = tuple(
            name_of(path) + (str(list(index)) if index else "")
            for (path, _), shape in zip(leaves, shapes, strict=True)
            for index in np.ndindex(shape)
        )
        return cls(structure, shapes, names)

    def flattened(self, name: str, tree: Any) -> Array:
        """Return shape (..., P), where the leaves may have further leading axes that broadcast."""
        try:
            leaves = [as_floats(name, x) for x in self.structure.flatten_up_to(tree)]
        except (ValueError, TypeError) as problem:
            raise InputError(f"{name} must have the form of the start: {problem}") from None
        pairs = list(zip(leaves, self.shapes, strict=True))
        for leaf, shape in pairs:
            if leaf.ndim < len(shape) or leaf.shape[leaf.ndim - len(shape) :] != shape:
                raise InputError(f"{name} has shape {leaf.shape} where the start has {shape}")
        batches = {f"{name} {i}": x.shape[: x.ndim - len(own)] for i, (x, own) in enumerate(pairs)}
        batch, xp = common_shape(**batches), namespace(leaves)
        return xp.concatenate(
            [xp.broadcast_to(x, batch + own).reshape(*batch, math.prod(own)) for x, own in pairs],
            -1,
        )

    def tree(self, flat: Array) -> Any:
        """Return the pytree for shape (..., P)."""
        leaves, first = [], 0
        for shape in self.shapes:
            last = first + math.prod(shape)
            leaves.append(flat[..., first:last].reshape((*flat.shape[:-1], *shape))[()])
            first = last
        return self.structure.unflatten(leaves)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    predict: Partial
    layout: Layout = dataclasses.field(metadata={"static": True})
    fingerprint: str = static()  # of what the function closes over, lest stale code be reused

    def __call__(self, flat: Array) -> Array:
        return jnp.asarray(self.predict(self.layout.tree(flat)), flat.dtype)


def curve_of(predict: Any, layout: Layout, size: int) -> Curve:
    """Check a prediction for `size` measurements, and take out any traced arrays that it uses."""
    if not callable(predict):
        raise InputError(f"predict is {predict!r}; give a function of the parameters")
    predict = predict if isinstance(predict, Partial) else Partial(predict)
    traced = _traced(predict, layout, size)
    if is_traced(traced.consts):
        return Curve(replayed(traced), layout, "")
    if not is_traced(predict):
        with float64_scope():
            traced = _traced(predict, layout, size)
    digest = hashlib.sha256(str(traced.jaxpr).encode())
    for constant in traced.consts:
        digest.update(np.asarray(constant).tobytes())
    return Curve(predict, layout, digest.hexdigest())


def _traced(predict: Callable[..., Any], layout: Layout, size: int) -> Any:
    def checked(predict: Callable[..., Any], *leaves: Array) -> Array:
        found = predict(layout.structure.unflatten(leaves))
        try:
            found = jnp.asarray(found)
        except (TypeError, ValueError):
            raise InputError(
                f"predict returned a {type(found).__name__}; return an array"
            ) from None
        if found.shape != (size,) or jnp.iscomplexobj(found):
            raise InputError(
                f"predict returned shape {found.shape} and type {found.dtype}; return one real "
                f"value for each measurement, of shape ({size},)"
            )
        return found

    leaves = [jax.ShapeDtypeStruct(shape, jnp.result_type(float)) for shape in layout.shapes]
    try:
        traced = jax.make_jaxpr(checked)(predict, *leaves)
        is_closed = not is_traced(traced.consts)
        return traced if is_closed else jax.make_jaxpr(functools.partial(checked, predict))(*leaves)
    except jax.errors.JAXTypeError as problem:
        raise InputError(
            "predict cannot be traced; write it with jax.numpy, and jnp.where in place of if: "
            + str(problem).splitlines()[0]
        ) from problem
