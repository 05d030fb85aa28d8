"""The coverage of any interval rule: by exact sums over counts, or else by toys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.counting.distribution import half_deviance
from dubio.counting.inputs import MAX_COUNT, checked, together
from dubio.errors import InputError
from dubio.model.checks import common_shape
from dubio.model.gamma import log_peak_density
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array, as_floats, float64_scope
from dubio.toys.variates import key_words

MAX_TOYS = 1_000_000
_MOST_COUNTS = 2**22
_LANES = 504


class Coverage(NamedTuple):
    probability: Array
    error: Array  # from the toys; zero for an exact sum


def exact_coverage(rule: Callable[[np.ndarray], Any], truths: Any, means: Any = None) -> Array:
    """Return the coverage of any rule for a Poisson count, summed over the counts.

    `means` (..., T) are the expected counts at the `truths`, by default the truths themselves.
    `rule(counts)` is called once, with K counts. It returns `lower` and `upper`, as attributes or
    as a pair, of shape (..., K), with NaN for an empty interval. Leading axes make a map.

    >>> root_n = lambda n: (n - n**0.5, n + n**0.5)
    >>> exact_coverage(root_n, [0.5, 3.0]).round(3)
    array([0.303, 0.717])
    """
    truths = checked("truths", truths, np.isfinite, "give a finite value")
    means = checked_expectation("means", truths if means is None else means)
    truths, means = together(truths=truths, means=means)
    is_single = truths.ndim == 0
    truths, means = np.atleast_1d(truths, means)
    first, last = likely_counts(means.min())[0], likely_counts(means.max())[1]
    if last - first >= _MOST_COUNTS:
        raise InputError(f"the means span over {_MOST_COUNTS} counts; take them in several calls")
    counts = np.arange(first, last + 1)
    ends = _ends(rule, counts, len(counts), may_be_map=True)
    shape = common_shape(rule=ends.shape[1:-1], truths=truths.shape[:-1])
    size, tables = truths.shape[-1], ends.reshape(2, -1, len(counts))
    owners = np.broadcast_to(np.arange(tables.shape[1]).reshape(ends.shape[1:-1]), shape)

    def in_lanes(x: np.ndarray) -> np.ndarray:
        x = np.broadcast_to(x, (*shape, size)).reshape(-1, size)
        return np.pad(x, ((0, 0), (0, -size % _LANES)), "edge").reshape(-1, _LANES)

    truths, means = in_lanes(truths), in_lanes(means)
    starts = (owners.ravel() * len(counts)).repeat(-(-size // _LANES)) - first
    windows = likely_counts(means.min(1))[0], likely_counts(means.max(1))[1]
    table = np.zeros((2, max(1 << (tables[0].size - 1).bit_length(), 2**12)))
    table[:, : tables[0].size] = tables.reshape(2, -1)
    rows = truths, means, starts, *windows
    sums = over_batch(_summed, starts.shape, rows, block=16, shared=table)
    sums = sums.reshape(*shape, -1)[..., :size]
    return sums[..., 0][()] if is_single else sums


def checked_expectation(name: str, means: Any) -> np.ndarray:
    return checked(name, means, lambda x: (x >= 0) & (x <= 2 * MAX_COUNT), "it must be 0 to 2e9")


def likely_counts(mean: Array) -> tuple[Array, Array]:
    """Return the counts outside which less than 1e-13 of the probability lies."""
    reach = 7.5 * np.sqrt(mean)
    return np.maximum(mean - reach, 0).astype(int), (mean + reach + 12).astype(int)


def _summed(*rows: Array, shared: Array) -> Array:
    def one(truths: Array, means: Array, start: Array, first: Array, last: Array) -> Array:
        # Relative to one of the means, no large terms cancel.
        reference = jnp.maximum(means[0], 1.0)
        slope = computed_once(log(jnp.maximum(means / reference, 1e-300)))
        shift = reference - means

        def add(count: Array, state: Any) -> Any:
            total, height = state
            lower, upper = shared[:, start + count]
            mass = jnp.exp(count * slope + shift + height)
            total += jnp.where((lower <= truths) & (truths <= upper), mass, 0.0)
            return total, height + jnp.log(reference / (count + 1))

        n = jnp.maximum(first, 1.0)
        height = jnp.where(first > 0, log_peak_density(n) - jnp.log(n), 0.0)
        height -= half_deviance(first.astype(float), reference)
        return lax.fori_loop(first, last + 1, add, (jnp.zeros_like(means), height))[0]

    return jnp.minimum(each_row(one)(*rows), 1.0)


def _ends(rule: Callable[[Any], Any], data: Any, size: int, may_be_map: bool) -> np.ndarray:
    with float64_scope():
        found = rule(data)
    pair = (found.lower, found.upper) if hasattr(found, "upper") else found
    try:
        lower, upper = (as_floats("an interval's ends", x) for x in pair)
        ends = np.array(np.broadcast_arrays(lower, upper))
    except (TypeError, ValueError):
        raise InputError(f"rule must return a lower and an upper end for all {size} data") from None
    shape = ends.shape[1:]
    if (shape[-1:] if may_be_map else shape) != (size,):
        raise InputError(
            f"rule gave ends of shape {shape}; it gets all {size} data at once, so return an "
            "interval for each"
        )
    return ends


def simulated_coverage(
    rule: Callable[[Any], Any],
    simulate: Callable[[Array, float, int], Any],
    truths: Any,
    *,
    toys: int = 10_000,
    key: Any = 0,
) -> Coverage:
    """Return the coverage of any rule for any data, from `rule(simulate(key, truth, toys))`."""
    truths, toys = checked("truths", truths, np.isfinite, "give a finite value"), checked_toys(toys)
    seed, fractions = jax.random.wrap_key_data(key_words(key), impl="threefry2x32"), []
    for index, truth in enumerate(truths.ravel()):
        with float64_scope():
            data = simulate(jax.random.fold_in(seed, index), truth, toys)
        lower, upper = _ends(rule, data, toys, may_be_map=False)
        fractions.append(np.mean((lower <= truth) & (truth <= upper)))
    return fraction_of(np.reshape(fractions, truths.shape), toys)


def checked_toys(toys: Any) -> int:
    def is_valid(x: Array) -> Array:
        return (x >= 1) & (x <= MAX_TOYS) & (x == x.round()) & (x.ndim == 0)

    return int(checked("toys", toys, is_valid, f"give a whole number from 1 to {MAX_TOYS}"))


def fraction_of(fraction: Array, toys: int) -> Coverage:
    spread = np.maximum(fraction * (1 - fraction), 1 / (toys + 1))  # never zero, as if exact
    return Coverage(fraction[()], np.sqrt(spread / toys))
