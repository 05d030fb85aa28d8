"""Toy counting experiments in Cowan's ensemble, and the p-value of a signal that they give."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from scipy import special

from dubio.counting.distribution import poisson_quantile
from dubio.counting.model import Data
from dubio.counting.profile import BLOCK, profiled
from dubio.counting.rows import over_rows
from dubio.numerics.batching import each_row
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.variates import draw

_STEPS = 12  # of a fit; the data get as many as the toys, so the two are ranked alike
_BLOCKS_AT_ONCE = 2048
_SIGMAS = 4.0  # how many standard errors settle that a p-value is above or below its level
# Small errors smear q a little among the toys that repeat the observed count. Were half of those
# ranked below the data, the test would be a mid-p one, which under-covers. Within this, they tie.
_TIE = 1.0
_EXPLAINS = (2.0, 20.0)  # variances that explain a discrepancy, over its square
_UNLUCKY = 0.16  # how rarely an error is quoted too small by more than is tried


class Test(NamedTuple):
    """What each row's p-value is compared with, and how its toys are drawn."""

    tail: Array  # 1 − cl
    most: Array  # toys
    words: Array  # (rows, 2)
    is_upper: bool

    def taken(self, rows: Array) -> "Test":
        return Test(self.tail[rows], self.most[rows], self.words[rows], self.is_upper)


def simulated(truth: Data, signal: Array, words: Array, blocks: Array) -> Data:
    """Return these numbered blocks of toys, flat. The truth holds the true values and errors."""
    rows = truth.values, truth.errors, truth.epsilon, signal, words, blocks.astype(np.uint32)
    drawn = over_rows(_simulated, rows, block=8).reshape(-1, 7)
    return Data(drawn[:, 0], drawn[:, 1:4], drawn[:, 4:], truth.epsilon.repeat(BLOCK, 0))


@each_row
def _simulated(
    values: Array, errors: Array, epsilon: Array, signal: Array, words: Array, block: Array
) -> Array:
    indices = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.uint32)
    normal, log_omega = computed_once(draw(words, indices, 4, jnp.append(epsilon, 0.0)))
    mean = jnp.full(BLOCK, signal * values[1] * values[2] + values[0])
    counts = poisson_quantile(mean, normal[3], computed_once(ndtr(-normal[3])))
    measured = values[:, None] + errors[:, None] * normal[:3]
    quoted = errors[:, None] * jnp.exp(log_omega[:3] / 2)
    return jnp.concatenate([counts[None], measured, quoted]).T


def p_values(data: Data, signal: Array, test: Test) -> np.ndarray:
    """Return each row's p-value, only as precisely as its comparison with the tail needs.

    The toys have the nuisance parameters as refitted at the signal. True errors are poorly known
    where they are doubted, so the p-value is the largest of those from their estimates, and from
    each doubted error inflated in turn.
    """
    roots, nuisances = profiled(data, signal, _STEPS)
    doubt = 2 * data.epsilon**2
    estimates = (data.errors**2 + doubt * (nuisances - data.values) ** 2) / (1 + doubt)
    truth = data._replace(values=nuisances, errors=np.sqrt(estimates))
    largest, previous = _sequential(truth, signal, roots, test, signal >= 0), estimates
    for inflated in _inflations(data, signal, estimates, test.tail):
        for suspect in np.eye(3, dtype=bool):
            is_open = (largest <= test.tail) & (suspect & (inflated > 1.1 * previous)).any(1)
            if is_open.any():
                errors = np.sqrt(np.where(suspect, inflated, estimates))
                known = data._replace(errors=errors, epsilon=0 * errors)
                truth = data._replace(values=profiled(known, signal).nuisances, errors=errors)
                largest = np.maximum(largest, _sequential(truth, signal, roots, test, is_open))
        previous = inflated
    return largest


def _inflations(data: Data, signal: Array, estimates: Array, tail: Array) -> list[np.ndarray]:
    """Return variances that would each explain the whole discrepancy, as far as ε allows them."""
    background, efficiency, luminosity = data.values.T
    slopes = np.stack([np.ones_like(signal), signal * luminosity, signal * efficiency], 1)
    discrepancy = data.observed - signal * efficiency * luminosity - background
    squares = (discrepancy[:, None] / np.where(slopes > 0, slopes, np.inf)) ** 2
    shape = 0.25 / np.maximum(data.epsilon, 1e-4) ** 2
    # Beyond ε = ½ a quoted error says so little that rarer ones matter, most at high levels.
    heavy = np.minimum(shape, 1)
    rarity = _UNLUCKY * heavy * np.minimum(10 * tail, 1)[:, None] ** (1 - heavy)
    most = shape / special.gammaincinv(shape, rarity)
    return [np.clip(factor * squares, estimates, most * estimates) for factor in _EXPLAINS]


def _sequential(truth: Data, signal: Array, roots: Array, test: Test, is_open: Array) -> np.ndarray:
    """Double the toys of the open rows, until each is settled or has had its most."""

    def ratios(roots: Array) -> Array:
        return roots * (np.abs(roots) if test.is_upper else roots)

    beyond, toys, done = np.zeros(len(signal)), np.zeros(len(signal)), 0
    while is_open.any():
        wanted = max(2 * done, 1)
        rows = np.flatnonzero(is_open)
        places, blocks = np.nonzero(BLOCK * np.arange(done, wanted) < test.most[rows, None])
        rows = rows[places]
        for start in range(0, len(rows), _BLOCKS_AT_ONCE):
            part, numbers = (x[start : start + _BLOCKS_AT_ONCE] for x in (rows, done + blocks))
            drawn = simulated(truth.taken(part), signal[part], test.words[part], numbers)
            found = profiled(drawn, signal[part].repeat(BLOCK), _STEPS).roots.reshape(-1, BLOCK)
            is_tied = drawn.observed.reshape(-1, BLOCK) == truth.observed[part, None]
            least = ratios(roots[part, None]) - np.where(is_tied, _TIE, 1e-9)
            np.add.at(beyond, part, np.sum(ratios(found) >= least, 1))
            np.add.at(toys, part, BLOCK)
        done, expected = wanted, toys * test.tail
        is_close = np.abs(beyond - expected) < _SIGMAS * np.sqrt(expected * (1 - test.tail)) + 2
        is_open = is_open & is_close & (toys < test.most)
    return beyond / np.maximum(toys, 1)
