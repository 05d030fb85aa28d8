"""The law of a statistic over toys, and the threshold that it sets on q.

Histograms of the statistic's root keep the memory fixed. With F₁ and F₂ the laws of its two levels,
the fast double bootstrap puts the threshold at the level F₂(F₁⁻¹(cl)) of the first.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.inference.dataset import Dataset
from dubio.numerics.precision import Array
from dubio.toys.bootstrap import bootstrap, drawn_levels
from dubio.toys.budgets import GROUPS, Budget
from dubio.toys.controls import COPIES

BINS = 1024


def bins_of(statistics: Array, ceiling: Array) -> Array:
    """Return the bins of √(statistic / ceiling). One past the last holds the failures."""
    bins = jnp.minimum(jnp.sqrt(jnp.maximum(statistics, 0.0) / ceiling) * BINS, BINS - 1)
    return jnp.where(jnp.isnan(bins), BINS, bins).astype(jnp.int32)


def cumulative(counts: Array) -> Array:
    """Return the distribution function at the bins' edges, without the failures."""
    sums = jnp.pad(jnp.cumsum(counts[..., :-1], -1), [(0, 0)] * (counts.ndim - 1) + [(1, 0)]) * 1.0
    return sums / sums[..., -1:]


def _below(root: Array, law: Array) -> Array:
    return jnp.interp(root, jnp.linspace(0, 1, BINS + 1), law)


def quantile(law: Array, levels: Array) -> Array:
    above = jnp.clip(jnp.sum(law[None] < levels[:, None], 1), 1, BINS)
    low, high = law[above - 1], law[above]
    return (above - 1 + (levels - low) / (high - low)) / BINS


def toy_threshold(
    dataset: Dataset,
    point: Array,
    words: Array,
    cl: Array,
    earlier: Array,
    toys: Array,
    levels: int,
    budget: Budget,
) -> tuple[Array, Array, Array]:
    """Draw toys from `earlier` up to `toys`. Return a threshold, its error, and the total."""
    block, truth, ceiling = budget.block, dataset.truth_at(point), dataset.ceiling(cl)
    is_controlled = budget.is_costly and len(point) == 1
    first = jnp.round(earlier / block).astype(jnp.uint32)
    last = jnp.maximum(jnp.ceil(toys / block).astype(jnp.uint32), first + 1)
    groups = GROUPS if is_controlled else 1
    drawn = drawn_levels(dataset.experiments, levels)
    place = np.arange(drawn)[:, None], (np.arange(block) * groups // block)[None]

    def add_block(index: Array, counts: tuple[Array, Array]) -> tuple[Array, Array]:
        indices = index * block + jnp.arange(block, dtype=jnp.uint32)
        replicas = bootstrap(dataset.experiments, truth, words, indices, levels)
        plain = counts[0].at[*place, bins_of(replicas.statistics, ceiling)].add(1)
        if not is_controlled:
            return plain, counts[1]
        copies = bins_of(replicas.controls, ceiling).swapaxes(0, 1)
        weights = jnp.ones(COPIES, jnp.int32).at[0].add(-COPIES)[:, None, None]
        return plain, counts[1].at[place[0][None], place[1][None], copies].add(weights)

    zeros = jnp.zeros((drawn, groups, BINS + 1), jnp.int32)
    plain, control = lax.fori_loop(first, last, add_block, (zeros, zeros))
    used = (last - first).astype(cl.dtype) * block
    middle, error = _threshold(plain, cl, used, dataset.freedom, is_grouped=False)
    if is_controlled:
        other = _threshold(plain + control / COPIES, cl, used, dataset.freedom, is_grouped=True)
        middle, error = jnp.where(other[1] < error, jnp.stack(other), jnp.stack([middle, error]))
    failures = plain[..., -1].sum(1).max()
    has_failed = (failures > 2e-3 * jnp.minimum(cl, 1 - cl) * used + 1) | (
        middle > (1 - 1 / BINS) ** 2
    )
    return jnp.where(has_failed, jnp.nan, ceiling * middle), ceiling * error, earlier + used


def _threshold(
    counts: Array, cl: Array, used: Array, freedom: Array, is_grouped: bool
) -> tuple[Array, Array]:
    """Return the threshold and its error, as fractions of the ceiling."""
    laws = cumulative(counts.sum(1))
    laws = lax.cummax(laws, 1) if is_grouped else laws  # a control may leave small negative counts

    def root_at(levels: Array) -> Array:
        return quantile(laws[0], jnp.clip(levels, 0.5 / used, 1 - 0.5 / used))

    once = root_at(cl[None])[0]
    level = _below(once, laws[-1])
    if is_grouped:
        own, twice = cumulative(counts), root_at(level[None])[0]
        at = jax.vmap(_below, (None, 0))
        influences = at(once, own[-1] - own[0]) - at(twice, own[0])
        noise = jnp.sqrt(1.3 * influences.var(ddof=1) / GROUPS + (2 / used) ** 2)
    else:
        tail = jnp.minimum(jnp.maximum(level * (1 - level), cl * (1 - cl)), 0.25)
        noise = jnp.sqrt(_excess_variance(len(laws), freedom) * tail / used)
    low, middle, high = root_at(level + 2 * noise * jnp.array([-1, 0, 1])) ** 2
    return middle, (high - low) / 4


def _excess_variance(levels: int, freedom: Array) -> Array | float:
    """Return a bound on a level's variance, over a binomial's.

    With two levels of toys it measures up to 2.2 at N = 10, and 3.2 at N = 80.
    """
    return 1.5 if levels == 1 else jnp.where(freedom < 16, 3.0, 4.0)


def toy_p_value(
    dataset: Dataset,
    truth: Array,
    observed: Array,
    words: Array,
    precision: Array,
    most: Array,
    levels: int,
    is_free: bool,
    block: int,
) -> tuple[Array, Array]:
    """Return the chance of a statistic above the observed one, and its error.

    The fast double bootstrap makes it 1 − F₁(F₂⁻¹(F₁(observed))).
    """
    edge, ceiling = BINS // 4, 16 * jnp.maximum(observed, 1e-12)
    drawn = drawn_levels(dataset.experiments, levels, is_free)
    variance = 1 if drawn == 1 else _excess_variance(drawn, dataset.freedom)

    def add_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, used = state
        indices = used + jnp.arange(block, dtype=jnp.uint32)
        replicas = bootstrap(dataset.experiments, truth, words, indices, levels, is_free)
        bins = bins_of(replicas.statistics, ceiling)
        return counts.at[np.arange(drawn)[:, None], bins].add(1), used + block

    def is_unfinished(state: tuple[Array, Array]) -> Array:
        counts, used = state
        return (used < most) & (counts[0, edge:].sum() * precision**2 < variance)

    start = jnp.zeros((drawn, BINS + 1), jnp.uint32), jnp.uint32(0)
    counts, used = lax.while_loop(is_unfinished, add_block, start)
    laws, used = cumulative(counts), used.astype(observed.dtype)
    level = jnp.clip(laws[0, edge], 0.5 / used, 1 - 0.5 / used)
    p_value = 1 - _below(quantile(laws[-1], level[None])[0], laws[0])
    beyond = counts[0, edge:-1].sum()
    p_value = jnp.where(beyond == 0, 1 / used, jnp.maximum(p_value, 1 / used))
    relative = ((variance - 1) / jnp.maximum(beyond, 1) + 1 / (p_value * used)) * (1 - p_value)
    error = p_value * jnp.where(beyond == 0, 1.0, jnp.sqrt(relative))
    # Failed toys might all lie in the tail.
    failures = counts[:, -1].max() / used
    return jnp.where(failures > 0.1 * p_value + 1 / used, jnp.nan, p_value), error + failures * (
        beyond > 0
    )
