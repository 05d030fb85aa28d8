"""The posterior of one μ that is a mixture of Gaussians, under any prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.line import Line, Summary, summarise_line
from dubio.bayes.mixture import Mixture
from dubio.bayes.prior import Prior
from dubio.bayes.proposals import resample
from dubio.bayes.weighting import weighted
from dubio.fitting.landmarks import Landmarks
from dubio.numerics.elementary import floor_power_of_two
from dubio.numerics.precision import Array

GROUPS = 8  # of components, whose spread gives a Monte Carlo error
_ANCHORS = 16
_AT_ONCE = 16
_TOLERANCE = 1e-6


class _Sum(NamedTuple):
    """Each array has shape (steps, components at once, groups)."""

    log_heights: Array
    means: Array
    inverse_widths: Array

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        """The further functions are each group's share of the density."""

        def add(total: Array, part: _Sum) -> tuple[Array, None]:
            log_heights, means, inverse_widths = (x[..., None, None] for x in part)
            pulls = (anchor[None, None] - means + offset[None, None]) * inverse_widths
            return jnp.logaddexp(total, jax.nn.logsumexp(log_heights - pulls**2 / 2, 0)), None

        nothing = jnp.full((GROUPS, *offset.shape), -jnp.inf)
        groups = lax.scan(jax.checkpoint(add), nothing, self)[0]
        return jax.nn.logsumexp(groups, 0), jax.nn.softmax(groups, 0)


def under_prior(
    mixture: Mixture, freedom: Array, prior: Prior, probabilities: Array, status: Array
) -> Summary:
    """Summarise a mixture with Student's tails. Its evidence is relative to the flat prior's."""
    weights, (means,), (variances,) = mixture
    chosen = resample(jnp.log(lax.stop_gradient(weights)) / 2, _ANCHORS)
    unit = floor_power_of_two(jnp.sqrt(lax.stop_gradient(variances[chosen]).min()))
    means, inverse_widths = means / unit, unit * lax.rsqrt(variances)
    lowest = jnp.finfo(unit.dtype).tiny
    log_heights = jnp.log(jnp.maximum(weights, lowest) * inverse_widths / jnp.sqrt(2 * jnp.pi))
    log_heights = jnp.where(weights > lowest, log_heights, -(lowest**-0.4))

    def grouped(x: Array, filler: float) -> Array:
        x = jnp.pad(x, (0, -len(x) % (_AT_ONCE * GROUPS)), constant_values=filler)
        return x.reshape(-1, _AT_ONCE, GROUPS)

    density = _Sum(
        grouped(log_heights, -(lowest**-0.4)), grouped(means, 0), grouped(inverse_widths, 1)
    )
    chosen = chosen[jnp.argsort(means[chosen])]
    anchors, widths = lax.stop_gradient((means[chosen], 1 / inverse_widths[chosen]))
    rounding = float(jnp.finfo(unit.dtype).eps)
    line = Line(
        density,
        anchors[_ANCHORS // 2],
        -jnp.log(unit),
        unit,
        Landmarks(anchors, widths),
        jnp.full(2, (jnp.ptp(anchors) + widths.max()) * rounding**-0.6),
        jnp.full(2, jnp.minimum(freedom + 1, rounding**-2)),
        jnp.maximum(_TOLERANCE, 1e3 * rounding),
        status,
    )
    return summarise_line(weighted(line, prior), probabilities, [0] * GROUPS)
