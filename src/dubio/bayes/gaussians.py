"""The posterior of one μ that is a mixture of Gaussians, under any prior."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.line import Line, Summary, summarise_line
from dubio.bayes.mixture import Mixture
from dubio.bayes.prior import Prior
from dubio.bayes.proposals import resample
from dubio.bayes.weighting import weighted
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks
from dubio.model.status import downgrade
from dubio.numerics.elementary import floor_power_of_two
from dubio.numerics.precision import Array

_GROUPS = 8  # of components, whose spread gives a Monte Carlo error
_ANCHORS = 16
_AT_ONCE = 16
_TOLERANCE = 1e-6
_LOG_PROBE = -46.0  # the weight of the heavy-tailed probe, which changes no result
_FARTHEST = 1e3  # the most that the probe's evidence may exceed that of the draws
_NOISIEST = 0.1


class _Sum(NamedTuple):
    """The mixture, and a trace of Student's t that shows whether a prior leads beyond it."""

    parts: tuple[Array, Array, Array]  # log heights, means, 1/widths: (steps, at once, groups)
    centre: Array
    width: Array
    log_probe: Array

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        """The further functions are each group's share of the density, and the probe's."""

        def add(total: Array, part: tuple[Array, ...]) -> tuple[Array, None]:
            log_heights, means, inverse_widths = (x[..., None, None] for x in part)
            pulls = (anchor[None, None] - means + offset[None, None]) * inverse_widths
            return jnp.logaddexp(total, jax.nn.logsumexp(log_heights - pulls**2 / 2, 0)), None

        nothing = jnp.full((_GROUPS, *offset.shape), -jnp.inf)
        groups = lax.scan(jax.checkpoint(add), nothing, self.parts)[0]
        pulls = (anchor - self.centre + offset) / self.width
        probe = self.log_probe - jnp.log(self.width * jnp.pi / 2) - 2 * jnp.log1p(pulls**2)
        groups = jnp.concatenate([groups, probe[None]])
        return jax.nn.logsumexp(groups, 0), jax.nn.softmax(groups, 0)


def under_prior(
    mixture: Mixture,
    freedom: Array,
    prior: Prior,
    probabilities: Array,
    status: Array,
    is_exact: bool,
) -> tuple[Summary, Array]:
    """Summarise a mixture with Student's tails. Its evidence is relative to the flat prior's.

    Also return that evidence's relative error, which is large if the prior leans on few draws.
    """
    weights, (means,), (variances,) = mixture
    chosen = resample(jnp.log(lax.stop_gradient(weights)) / 2, _ANCHORS)
    unit = floor_power_of_two(jnp.sqrt(lax.stop_gradient(variances[chosen]).min()))
    means, inverse_widths = means / unit, unit * lax.rsqrt(variances)
    lowest = jnp.finfo(unit.dtype).tiny
    log_heights = jnp.log(jnp.maximum(weights, lowest) * inverse_widths / jnp.sqrt(2 * jnp.pi))
    log_heights = jnp.where(weights > lowest, log_heights, -(lowest**-0.4))

    def grouped(x: Array, filler: float) -> Array:
        x = jnp.pad(x, (0, -len(x) % (_AT_ONCE * _GROUPS)), constant_values=filler)
        return x.reshape(-1, _AT_ONCE, _GROUPS)

    parts = grouped(log_heights, -(lowest**-0.4)), grouped(means, 0), grouped(inverse_widths, 1)
    chosen = chosen[jnp.argsort(means[chosen])]
    anchors, widths = lax.stop_gradient((means[chosen], 1 / inverse_widths[chosen]))
    rounding = float(jnp.finfo(unit.dtype).eps)
    log_probe = jnp.full_like(unit, -(lowest**-0.4) if is_exact else _LOG_PROBE)
    line = Line(
        _Sum(parts, anchors[_ANCHORS // 2], jnp.median(widths) + anchors.std(), log_probe),
        anchors[_ANCHORS // 2],
        -jnp.log(unit),
        unit,
        Landmarks(anchors, widths),
        jnp.full(2, (jnp.ptp(anchors) + widths.max()) * rounding**-0.6),
        jnp.full(2, jnp.minimum(freedom + 1, rounding**-2)),
        jnp.maximum(_TOLERANCE, 1e3 * rounding),
        status,
    )
    found = summarise_line(weighted(line, prior), probabilities, [0] * (_GROUPS + 1))
    if is_exact:
        return found, jnp.zeros_like(unit)
    shares = lax.stop_gradient(found.averages)
    noise = shares[:-1].std(ddof=1) * _GROUPS**0.5
    is_reached = (noise < _NOISIEST) & (shares[-1] < _FARTHEST * math.exp(_LOG_PROBE))
    return found._replace(status=downgrade(found.status, is_reached, Status.UNSAMPLED)), noise
