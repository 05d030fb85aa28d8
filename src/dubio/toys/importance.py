"""Toys that often have a large q, each with the weight that restores its ensemble.

A toy is a function of standard normal variates: z for the values, and u for each ln ω. Each cause
of a large q gets a mixture of laws for those variates:

- every quoted error is somewhat too small, or a few are far too small;
- all values move together along the tested parameter, which is one direction of z;
- the values agree better than they should, so the rest of z is small;
- some independent measurements with small quoted errors agree by chance.

Each mixture includes the true law, so no weight exceeds 60. None depends on q or on earlier toys,
so one sample gives the whole tail, and a toy still depends only on the key and its index.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr

from dubio.model.datasets import Data
from dubio.model.solution import solve_at
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.ensembles import set_up
from dubio.toys.experiments import CorrelatedExperiments, IndependentExperiments
from dubio.toys.variates import draw, log_gamma_quantile

Mixture: TypeAlias = dict[Any, float]  # each setting's chance
_COMMON_SHIFTS: Mixture = {0.0: 0.45, 1.5: 0.3, 3.0: 0.2, 4.5: 0.05}  # in standard deviations
# How many u are outliers on average, and their mean and width.
_OUTLIERS: Mixture = {(0.0, 0.0, 1.0): 0.35, (1.0, -4.3, 1.3): 0.35, (2.5, -2.7, 1.1): 0.3}
_PULL_WIDTHS: Mixture = {1.0: 0.4, 4.0: 0.6}
_AGREEMENTS: Mixture = {0.0: 0.65, 2.0: 0.25, 4.0: 0.1}  # in standard deviations
_CLUSTERED = 0.6
_JOINING: Mixture = {-1.7: 0.4, -0.3: 0.3, 1.2: 0.3}  # the u at which half join a cluster
_LEADER_WIDTH = 2.0
_LOWEST_NORMAL = -7.5  # where the series for ln ω ends
SMALLEST_P_VALUE = 1e-11  # below it, what lies beyond that end is no longer negligible


def tilted_block(
    data: Data, mu: Array, words: Array, start: Array, toys: int, ensemble: str, tested: int
) -> tuple[tuple[Any, Any, Array, Array], Array]:
    """Return what `draw_block` does, for one tested parameter, and the toys' weights."""
    experiments, unit, status = set_up(data, mu, tested)
    is_independent = isinstance(experiments, IndependentExperiments)
    if is_independent:
        model = experiments.model
        mask, epsilon = model.mask, jnp.where(model.errors > 0, model.eoe.epsilon, 0.0)
        epsilon = jnp.where(mask, epsilon, 0.0)
    else:
        rows = experiments.system.rows
        mask, epsilon = rows.mask[:, 0], jnp.sqrt(rows.doubt[:, 0] / 2)
    mask, epsilon, size, scales = mask[:, None], epsilon[:, None], len(mask), len(epsilon)

    # Other seed words than the plain toys', so that the two are independent.
    words, indices = words + jnp.array([2, 0], jnp.uint32), start + jnp.arange(toys, dtype="uint32")
    count = size + scales + 7 + scales + size * is_independent
    normals = computed_once(draw(words, indices, count, jnp.zeros(1))[0])
    z, u, uniforms = jnp.split(normals, [size, size + scales])
    choices, coins, more_coins = jnp.split(computed_once(ndtr(uniforms)), [7, 7 + scales])
    z = jnp.where(mask, z, 0.0)

    u, scales_ratio = _tilted_scales(u, epsilon > 0, choices[:2], coins)
    log_omega = log_gamma_quantile(jnp.clip(u, _LOWEST_NORMAL, -_LOWEST_NORMAL), epsilon)
    if is_independent:
        ones = experiments.drawn(experiments.quoted, (jnp.ones_like(z), log_omega), ensemble)
        moved, ratio_at = _moved(z, mask, 1 / ones.values, choices[2:4])
        clustered, other_ratio_at = _clustered(z, u, ones, choices[4:6], more_coins)
        z = computed_once(jnp.where(choices[6:] < _CLUSTERED, clustered, moved))
        values_ratio = (1 - _CLUSTERED) * ratio_at(z) + _CLUSTERED * other_ratio_at(z)
    else:
        z, ratio_at = _moved(z, mask, _pull(experiments, log_omega, ensemble), choices[2:4])
        values_ratio = ratio_at(z)
    drawn = experiments.drawn(experiments.quoted, (z, log_omega), ensemble)
    return (experiments, drawn, unit, status), 1 / (scales_ratio * values_ratio)


def _chosen(mixture: Mixture, uniform: Array) -> Array:
    """Return a setting for each toy, with the toy last."""
    limits = jnp.array(np.cumsum(list(mixture.values()))[:-1].tolist())
    return jnp.array(list(mixture))[(uniform[None] > limits[:, None]).sum(0)].T


def _averaged(mixture: Mixture, ratio_for: Callable[[Any], Array]) -> Array:
    return sum(chance * ratio_for(setting) for setting, chance in mixture.items())


def _normal_ratio(x: Array, mean: Array, width: Array) -> Array:
    """Return the density of a normal law over the standard one's."""
    return jnp.exp(jnp.minimum((x**2 - ((x - mean) / width) ** 2) / 2, 300.0)) / width


def _tilted_scales(u: Array, is_used: Array, choices: Array, coins: Array) -> tuple[Array, Array]:
    """Return the new u, and its density over the true one."""
    count = jnp.maximum(is_used.sum(), 1).astype(u.dtype)

    def chance_of(outliers: Array) -> Array:
        return jnp.minimum(outliers / count, 0.8)

    outliers, mean, width = _chosen(_OUTLIERS, choices[0])[:, None]
    shifted = u - _chosen(_COMMON_SHIFTS, choices[1])[None] / jnp.sqrt(count)
    u = computed_once(jnp.where(coins < chance_of(outliers), mean + width * u, shifted))
    near = {x: computed_once(_normal_ratio(u, -x / jnp.sqrt(count), 1.0)) for x in _COMMON_SHIFTS}

    def with_outliers(setting: tuple[float, float, float]) -> Array:
        chance, far = chance_of(setting[0]), computed_once(_normal_ratio(u, *setting[1:]))
        return _averaged(
            _COMMON_SHIFTS,
            lambda x: jnp.where(is_used, (1 - chance) * near[x] + chance * far, 1.0).prod(0),
        )

    return u, _averaged(_OUTLIERS, with_outliers)


def _moved(z: Array, mask: Array, direction: Array, choices: Array) -> tuple[Array, Callable]:
    """Return z stretched along a direction and shrunk across it, and that law over the true one."""
    direction = jnp.where(mask, direction, 0.0)
    direction = computed_once(direction / jnp.sqrt((direction**2).sum(0, keepdims=True)))
    freedom = (mask.sum() - 1).astype(z.dtype)
    step = 1 / jnp.sqrt(2 * jnp.maximum(freedom, 1))  # the spread of ln |rest|

    def split(z: Array) -> tuple[Array, Array]:
        pull = computed_once((z * direction).sum(0))
        return pull, z - pull[None] * direction

    def ratio_at(z: Array) -> Array:
        pull, rest = split(z)
        squares = computed_once((rest**2).sum(0))
        return _averaged(_PULL_WIDTHS, lambda x: _normal_ratio(pull, 0.0, x)) * _averaged(
            _AGREEMENTS,
            lambda x: jnp.exp(freedom * x * step - squares * jnp.expm1(2 * x * step) / 2),
        )

    pull, rest = split(z)
    pull, shrinkage = pull * _chosen(_PULL_WIDTHS, choices[0]), _chosen(_AGREEMENTS, choices[1])
    return pull[None] * direction + rest * jnp.exp(-shrinkage * step)[None], ratio_at


def _clustered(z: Array, u: Array, ones: Any, choices: Array, coins: Array) -> tuple[Any, Callable]:
    """Return z where some values join a leader's within their quoted errors, and its law's ratio.

    `ones` is the toy at z = 1, so its values are the true errors.
    """
    mask, true, index = ones.mask, ones.values, jnp.arange(len(z))[:, None]
    quoted = computed_once(ones.total_errors**2 * ones.eoe.variance_scale)
    shares = jnp.where(mask, lax.rsqrt(quoted), 0.0)
    shares, growth = computed_once((shares / shares.sum(0, keepdims=True), jnp.exp(2 * u)))

    def chance_to_join(middle: Array) -> Array:
        return jnp.where(mask, 0.97 / (1 + growth * jnp.exp(-2 * middle)), 0.0)

    def follower_law(value: Array, variance: Array) -> tuple[Array, Array]:
        # A cluster that is narrower than the rounding of its values would have no density.
        width = jnp.maximum(jnp.sqrt(quoted + variance[None] / 2), 1e-5 * jnp.abs(value)[None])
        return value[None] / true, width / true

    def ratio_at(z: Array) -> Array:
        def add(total: Array, leader: tuple[Array, ...]) -> tuple[Array, None]:
            place, own, error, variance, share = leader
            joined = computed_once(_normal_ratio(z, *follower_law(own * error, variance)))

            def followers(middle: float) -> Array:
                chance = jnp.where(index == place[None], 0.0, chance_to_join(middle))
                return jnp.minimum((1 - chance + chance * joined).prod(0), 1e150)

            ratio = _normal_ratio(own, 0.0, _LEADER_WIDTH) * _averaged(_JOINING, followers)
            return total + share * ratio, None

        return lax.scan(add, jnp.zeros_like(z[0]), (index, z, true, quoted, shares))[0]

    is_leader = index == (jnp.cumsum(shares, 0)[:-1] < choices[:1]).sum(0, keepdims=True)
    value, variance = (jnp.sum(x, 0, where=is_leader) for x in (_LEADER_WIDTH * z * true, quoted))
    mean, width = follower_law(value, variance)
    follows = coins < chance_to_join(_chosen(_JOINING, choices[1])[None])
    return jnp.select([is_leader, follows], [_LEADER_WIDTH * z, mean + width * z], z), ratio_at


def _pull(experiments: CorrelatedExperiments, log_omega: Array, ensemble: str) -> Array:
    """Return the direction of z that moves the estimate that knows the true errors."""
    rows = experiments.system.rows
    true = -log_omega
    if ensemble == "cowan":  # every toy has the same true errors
        log_omega, true = jnp.zeros_like(rows.doubt), -jnp.log(rows.variance_scale)

    def values(z: Array) -> Array:
        return experiments.drawn(experiments.quoted, (z, log_omega), ensemble).rows.values

    estimator = solve_at(experiments.system, true).estimator[:, -1]
    return jax.vjp(values, estimator)[1](estimator)[0]
