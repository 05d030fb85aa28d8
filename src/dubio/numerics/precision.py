"""Concrete input is computed in float64; traced input follows the caller's precision."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError

# A NumPy array, a JAX array or a tracer: which one depends on the caller.
Array: TypeAlias = Any


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """Return jax.numpy under a trace, else NumPy, which never rounds to float32."""
    return jnp if is_traced(*trees) else np


def as_floats(name: str, numbers: Any) -> Array:
    """Return an array of our own, so that later changes to `numbers` do not reach a model."""
    try:
        if is_traced(numbers):
            return jnp.asarray(numbers, float)
        if np.iscomplexobj(numbers):
            raise TypeError("they are complex")
        if np.ma.isMaskedArray(numbers):
            return np.ma.filled(numbers.astype(float), np.nan)
        return np.array(numbers, float)
    except (TypeError, ValueError) as problem:
        raise InputError(f"{name} must be real numbers: {problem}") from None


@contextlib.contextmanager
def float64_scope() -> Iterator[None]:
    """Compute now and in float64, even while a caller's function is being traced."""
    with jax.core.eval_context(), jax.enable_x64(True):
        yield


def deliver(tree: Any) -> Any:
    """Return JAX arrays if the caller enabled float64, else NumPy arrays, which keep it."""
    if jax.enable_x64.value:
        return jax.device_put(tree)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[()], tree)


def evaluate(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a JAX function at the precision that its arguments deserve."""
    if is_traced(arguments):
        return function(*jax.tree.map(jnp.asarray, arguments))
    with float64_scope():
        result = function(*jax.tree.map(jnp.asarray, arguments))
    return deliver(result)
