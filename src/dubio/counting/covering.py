"""The coverage of the cross section's intervals, by each method."""

from typing import Any

import numpy as np
from scipy import special

from dubio.counting.acceptance import exact_ends, passes_toys, passes_wilks
from dubio.counting.inputs import checked
from dubio.counting.intervals import METHODS, rows_of
from dubio.counting.marginal import COARSE, FINE, PRIORS, posterior_cdf
from dubio.counting.model import Data, Experiment
from dubio.counting.profile import BLOCK
from dubio.counting.rules import (
    Coverage,
    checked_expectation,
    checked_toys,
    fraction_of,
    likely_counts,
)
from dubio.counting.search import LEAST_LIMIT
from dubio.counting.toys import Test, simulated
from dubio.model.checks import require_choice
from dubio.numerics.precision import Array
from dubio.toys.variates import key_words

_INNER_TAIL = 150  # the most toys that a toy's own test expects beyond its threshold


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
    return coverages(truth, cross_sections, cl, method, (upper_limit,), toys, key)[0]


def coverages(
    truth: Experiment,
    cross_sections: Any,
    cl: Any,
    method: str,
    sides: tuple[bool, ...],
    toys: int,
    key: Any,
) -> list[Coverage]:
    """Do as `coverage` for each `upper_limit` in `sides`, which share their work."""
    require_choice("method", method, METHODS)
    wanted = checked("cross_sections", cross_sections, lambda x: x >= 0, "give zero or more")
    data, exposure, cl, wanted = rows_of(truth, method, cl, cross_sections=wanted)
    signal, toys, words = wanted * exposure.ravel(), checked_toys(toys), key_words(key)
    checked_expectation("the expected count", signal + data.values[:, 0])
    found, is_exact = np.zeros((len(sides), 2, len(signal))), ~data.errors.any(1)
    for side, is_upper in enumerate(sides if is_exact.any() else ()):
        rows = data.taken(is_exact), signal[is_exact], cl[is_exact]
        found[side, 0, is_exact] = _by_sum(*rows, method, is_upper)
    blocks = np.arange(-(-toys // BLOCK))
    for row in np.flatnonzero(~is_exact):
        own = words + np.array([row + 1, 0], np.uint32)
        same = np.full(len(blocks), row)
        drawn = simulated(data.taken(same), signal[same], np.tile(own, (len(blocks), 1)), blocks)
        rows = drawn.taken(slice(toys)), np.full(toys, signal[row]), np.full(toys, cl[row])
        for side, holds in enumerate(_verdicts(*rows, method, sides, own)):
            found[side, :, row] = fraction_of(holds.mean(), toys)
    return [Coverage(*(x.reshape(exposure.shape)[()] for x in pair)) for pair in found]


def _verdicts(
    data: Data, signal: Array, cl: Array, method: str, sides: tuple[bool, ...], words: Array = None
) -> list[np.ndarray]:
    """Return, for each side, whether each dataset accepts its signal. Toys come with `words`."""
    if method in PRIORS:
        exponent = np.full(len(signal), PRIORS[method])
        below = posterior_cdf(data, signal, exponent, FINE if words is None else COARSE)
        return [below <= cl if is_upper else np.abs(2 * below - 1) <= cl for is_upper in sides]

    def holds(is_upper: bool) -> np.ndarray:
        if method == "profile":
            return passes_wilks(data, np.maximum(signal, LEAST_LIMIT * is_upper), cl, is_upper)
        streams = np.outer(np.arange(len(signal)) + 1, [0, 1]).astype(np.uint32)
        streams += 0 if words is None else words
        test = Test(1 - cl, _INNER_TAIL / (1 - cl), streams, is_upper)
        return passes_toys(data, signal, exact_ends(data, cl, is_upper), test)

    return [holds(is_upper) for is_upper in sides]


def _by_sum(truth: Data, signal: Array, cl: Array, method: str, is_upper: bool) -> np.ndarray:
    """Return the probability of the run of counts that each signal accepts."""
    mean = signal + truth.values[:, 0]

    def holds(counts: np.ndarray) -> np.ndarray:
        rows = np.indices(counts.shape)[-1].ravel()
        data = truth.taken(rows)._replace(observed=np.maximum(counts.ravel(), 0))
        verdicts = _verdicts(data, signal[rows], cl[rows], method, (is_upper,))[0]
        return verdicts.reshape(counts.shape)

    first, last = likely_counts(mean)
    scan = np.vstack([np.linspace(first, last, 24), mean]).round()
    is_held = holds(scan)
    inside = np.array([scan.min(0, where=is_held, initial=np.inf), (scan * is_held).max(0)])
    inside = np.where(is_held.any(0), inside, first)
    outside = np.array([first - 1, last + 1])
    while (np.abs(outside - inside) > 1).any():
        middle = inside + np.trunc((outside - inside) / 2)
        is_in = holds(middle)
        inside, outside = np.where(is_in, middle, inside), np.where(is_in, outside, middle)
    missed = special.pdtrc(inside[1], mean)
    missed += np.where(inside[0] > 0, special.pdtr(np.maximum(inside[0] - 1, 0), mean), 0.0)
    return (1 - missed) * is_held.any(0)
