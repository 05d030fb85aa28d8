"""Checks on counts, means and levels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.model.checks import common_shape, require
from dubio.numerics.precision import Array, as_floats, is_traced, namespace

MAX_COUNT = 1e9
COUNT_REMEDY = "give a whole number of events, from 0 to 1e9"
LEVEL_REMEDY = "give a fraction between 0 and 1, such as 0.9, and at least 1e-9 from both"
_LEAST_TAIL = 1e-9


def some_floats(name: str, numbers: Any) -> Array:
    numbers = as_floats(name, numbers)
    if numbers.size == 0:
        raise InputError(f"{name} is empty; give at least one number")
    return numbers


def checked(name: str, numbers: Any, is_valid: Callable[[Array], Array], remedy: str) -> np.ndarray:
    """Return concrete floats, or refuse the first invalid one."""
    if is_traced(numbers):
        raise InputError(f"{name} is traced; call this outside jit and vmap, with the whole batch")
    numbers = some_floats(name, numbers)
    flat = numbers.ravel() if numbers.ndim else numbers
    require(name, flat, is_valid(flat), remedy)
    return numbers + 0.0  # no negative zero


def is_count(numbers: Array) -> Array:
    return (numbers >= 0) & (numbers <= MAX_COUNT) & (numbers == numbers.round())


def checked_events(name: str, numbers: Any) -> np.ndarray:
    return checked(name, numbers, is_count, COUNT_REMEDY)


def checked_mean(name: str, numbers: Any) -> np.ndarray:
    remedy = "give a number of events from 0 to 1e9"
    return checked(name, numbers, lambda x: (x >= 0) & (x <= MAX_COUNT), remedy)


def is_level(numbers: Array) -> Array:
    return (numbers >= _LEAST_TAIL) & (numbers <= 1 - _LEAST_TAIL)


def checked_level(name: str, numbers: Any) -> np.ndarray:
    return checked(name, numbers, is_level, LEVEL_REMEDY)


def together(**arrays: Array) -> tuple[Array, ...]:
    """Return the arrays, broadcast to one shape."""
    shape = common_shape(**{name: x.shape for name, x in arrays.items()})
    return tuple(namespace(arrays).broadcast_to(x, shape) for x in arrays.values())
