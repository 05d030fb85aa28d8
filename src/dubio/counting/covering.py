"""How often intervals hold the true value: by exact sums over counts, or else by toys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from dubio.counting.distribution import half_deviance
from dubio.counting.model import Data, Experiment
from dubio.counting.inputs import MAX_COUNT, checked, checked_mean, together
from dubio.counting.intervals import METHODS, exact_ends, passes_wilks, rows_of
from dubio.counting.marginal import COARSE, FINE, PRIORS, Resolution, posterior_cdf
from dubio.counting.profile import BLOCK
from dubio.counting.toys import Test, p_values, simulated
from dubio.errors import InputError
from dubio.model.checks import common_shape, require_choice
from dubio.model.gamma import log_peak_density
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array, as_floats, float64_scope
from dubio.toys.variates import key_words

MAX_TOYS = 1_000_000
_MOST_COUNTS = 2**22
_LANES = 248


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
    means = checked_mean("means", truths if means is None else means)
    truths, means = together(truths=truths, means=means)
    is_single = truths.ndim == 0
    truths, means = np.atleast_1d(truths, means)
    first, last = _likely_counts(means.min())[0], _likely_counts(means.max())[1]
    if last - first >= _MOST_COUNTS:
        raise InputError(f"the means span over {_MOST_COUNTS} counts; take them in several calls")
    counts = np.arange(first, last + 1)
    ends = _ends(rule, counts, len(counts))
    shape = common_shape(rule=ends.shape[1:-1], truths=truths.shape[:-1])
    size, tables = truths.shape[-1], ends.reshape(2, -1, len(counts))
    owners = np.broadcast_to(np.arange(tables.shape[1]).reshape(ends.shape[1:-1]), shape)

    def in_lanes(x: np.ndarray) -> np.ndarray:
        x = np.broadcast_to(x, (*shape, size)).reshape(-1, size)
        return np.pad(x, ((0, 0), (0, -size % _LANES)), "edge").reshape(-1, _LANES)

    truths, means = in_lanes(truths), in_lanes(means)
    starts = (owners.ravel() * len(counts)).repeat(-(-size // _LANES)) - first
    windows = _likely_counts(means.min(1))[0], _likely_counts(means.max(1))[1]
    table = np.zeros((2, max(1 << (tables[0].size - 1).bit_length(), 2**12)))
    table[:, : tables[0].size] = tables.reshape(2, -1)
    rows = truths, means, starts, *windows
    sums = over_batch(_summed, starts.shape, rows, block=32, shared=table)
    sums = sums.reshape(*shape, -1)[..., :size]
    return sums[..., 0][()] if is_single else sums


def _likely_counts(mean: Array) -> tuple[Array, Array]:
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


def _ends(rule: Callable[[Any], Any], data: Any, size: int) -> np.ndarray:
    with float64_scope():
        found = rule(data)
    pair = (found.lower, found.upper) if hasattr(found, "upper") else found
    try:
        lower, upper = (as_floats("an interval's ends", x) for x in pair)
        return np.array(np.broadcast_arrays(lower, upper, np.empty(size))[:2])
    except (TypeError, ValueError):
        raise InputError(f"rule must return a lower and an upper end for all {size} data") from None


def simulated_coverage(
    rule: Callable[[Any], Any],
    simulate: Callable[[Array, float, int], Any],
    truths: Any,
    *,
    toys: int = 10_000,
    key: Any = 0,
) -> Coverage:
    """Return the coverage of any rule for any data, from `rule(simulate(key, truth, toys))`."""
    truths, toys = checked("truths", truths, np.isfinite, "give a finite value"), _toys(toys)
    seed, fractions = jax.random.wrap_key_data(key_words(key), impl="threefry2x32"), []
    for index, truth in enumerate(truths.ravel()):
        with float64_scope():
            data = simulate(jax.random.fold_in(seed, index), truth, toys)
        lower, upper = _ends(rule, data, toys)
        fractions.append(np.mean((lower <= truth) & (truth <= upper)))
    return _binomial(np.reshape(fractions, truths.shape), toys)


def coverage(
    truth: Experiment,
    cross_sections: Any,
    *,
    cl: Any = 0.9,
    method: str = "toys",
    upper_limit: bool = False,
    toys: int = 2000,
    key: Any = 0,
) -> Coverage:
    """Return the coverage of `interval` at true cross sections, which broadcast against the batch.

    The values and errors in `truth` are the true ones, and its count is ignored. Without errors
    this is an exact sum. With them, the count, the measured values and their quoted errors all
    fluctuate, which is Cowan's ensemble, and each of the `toys` tests the true value.
    """
    require_choice("method", method, METHODS)
    wanted = checked("cross_sections", cross_sections, lambda x: x >= 0, "give zero or more")
    data, exposure, cl, wanted = rows_of(truth, method, cl, cross_sections=wanted)
    signal, toys = wanted * exposure.ravel(), _toys(toys)
    remedy = "lower the cross section, so that it is at most 2e9"
    checked("the expected count", signal + data.values[:, 0], lambda x: x <= 2 * MAX_COUNT, remedy)
    words, found = key_words(key), np.zeros((2, len(signal)))
    for row in range(len(signal)):
        one, words_here = data.taken([row]), words + np.array([row + 1, 0], np.uint32)
        verdict = _Verdict(signal[row], cl[row], method, upper_limit, words_here)
        found[:, row] = _by_toys(one, verdict, toys) if one.errors.any() else _by_sum(one, verdict)
    return Coverage(*(x.reshape(exposure.shape)[()] for x in found))


class _Verdict(NamedTuple):
    signal: float
    cl: float
    method: str
    is_upper: bool
    words: np.ndarray

    def holds(self, data: Data, resolution: Resolution) -> np.ndarray:
        """Return whether each dataset's interval holds the signal."""
        size = len(data.observed)
        signal, cl = np.full(size, self.signal), np.full(size, self.cl)
        if self.method == "profile":
            return passes_wilks(data, signal, cl, self.is_upper)
        if self.method in PRIORS:
            below = posterior_cdf(data, signal, np.full(size, PRIORS[self.method]), resolution)
            return below <= cl if self.is_upper else np.abs(2 * below - 1) <= cl
        lower, upper = exact_ends(data, cl, self.is_upper)
        is_inside = (lower <= signal) & (signal <= upper)
        rows = np.flatnonzero(~is_inside & data.errors.any(1))
        if len(rows):
            words = self.words + np.outer(rows + 1, [0, 1]).astype(np.uint32)
            test = Test(1 - cl[rows], 150 / (1 - cl[rows]), words, self.is_upper)
            is_inside[rows] = p_values(data.taken(rows), signal[rows], test) > test.tail
        return is_inside


def _by_toys(truth: Data, verdict: _Verdict, toys: int) -> Coverage:
    blocks = np.arange(-(-toys // BLOCK))
    rows = truth.taken(0 * blocks), np.full(len(blocks), verdict.signal)
    drawn = simulated(*rows, np.tile(verdict.words, (len(blocks), 1)), blocks)
    return _binomial(verdict.holds(drawn.taken(slice(toys)), COARSE).mean(), toys)


def _by_sum(truth: Data, verdict: _Verdict) -> Coverage:
    """Sum over the counts. Each method accepts one run of them, whose ends a scan closes in on."""
    mean = verdict.signal + truth.values[0, 0]
    counts = np.unique(np.append(np.linspace(*_likely_counts(mean), 64), mean).round())
    while True:
        holds = verdict.holds(truth.taken(0 * counts.astype(int))._replace(observed=counts), FINE)
        changes = np.flatnonzero((holds[1:] != holds[:-1]) & (np.diff(counts) > 1))
        if not len(changes):
            break
        finer = np.linspace(counts[changes], counts[changes + 1], 16).round()
        counts = np.union1d(counts, finer)
    at_least = np.where(counts > 0, special.gammainc(np.maximum(counts, 1), mean), 1.0)
    return Coverage(-np.diff(at_least, append=0.0) @ holds, 0.0)


def _toys(toys: Any) -> int:
    def is_valid(x: Array) -> Array:
        return (x >= 1) & (x <= MAX_TOYS) & (x == x.round()) & (x.ndim == 0)

    return int(checked("toys", toys, is_valid, f"give a whole number from 1 to {MAX_TOYS}"))


def _binomial(fraction: Array, toys: int) -> Coverage:
    spread = np.maximum(fraction * (1 - fraction), 1 / (toys + 1))  # never zero, as if exact
    return Coverage(fraction[()], np.sqrt(spread / toys))
