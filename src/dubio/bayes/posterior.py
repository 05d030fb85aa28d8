"""D'Agostini's posterior of μ for a flat prior, Eq. (31), by quadrature.

Its tails fall as |μ|^−α with α = Σ (2k_i + 1), so the m-th moment exists only if α > m + 1. Beyond
the last panel they are pure powers, and are integrated in closed form.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.quadrature import Panels, Quadrature, integrate, locate, refine
from dubio.errors import Status
from dubio.fitting.fit import HasStatus
from dubio.fitting.landmarks import Landmarks, survey
from dubio.model.checks import require_probability
from dubio.model.gamma import log_gamma_ratio
from dubio.model.independent import Independent, downgrade, nan_unless_converged, with_arguments
from dubio.model.likelihood import Profile, deviance, log_normalisation
from dubio.model.terms import Terms, standardise
from dubio.numerics.batching import each_row, on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.numerics.roots import implicit_root, solve

_TOLERANCE = 1e-7  # on a generous error bound; the integrals come out near 1e-11
_MOMENTS = 3  # the integrals are 1, x and x², and then one for each measurement's inflation


class CredibleInterval(NamedTuple):
    lower: Array
    upper: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Posterior(HasStatus):
    """Where they do not exist, the mean is NaN, and `std` and the inflation are infinite."""

    mean: Array
    std: Array
    median: Array
    log_evidence: Array  # ln ∫ L dμ, with L of Eq. (30)
    error_inflation: Array  # (..., N): E[r_i], the true error over the quoted one
    status: Array
    model: Independent = dataclasses.field(repr=False)

    def quantile(self, probability: Any) -> Array:
        """Return the μ below which the posterior holds `probability`, which broadcasts."""
        probability = as_floats("probability", probability)
        require_probability("probability", probability)
        return self._quantiles(probability, probability).lower

    def interval(self, cl: Any = 0.6827) -> CredibleInterval:
        """Return the central interval that holds the probability `cl`."""
        cl = as_floats("cl", cl)
        require_probability("cl", cl)
        cl = namespace(cl).where(cl > 0, cl, float("nan"))
        return self._quantiles((1 - cl) / 2, (1 + cl) / 2)

    def _quantiles(self, lower: Array, upper: Array) -> CredibleInterval:
        quantiles = summarise(self.model, lower, upper)[1]
        return CredibleInterval(*quantiles)


def posterior(model: Independent) -> Posterior:
    """Return the posterior of μ for each row of the batch.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(posterior(model).std), 4)
    0.6648
    """
    summary, (median, _) = summarise(model, 0.5, 0.5)  # two, as for an interval: one compilation
    return Posterior(**summary, median=median, model=model)


def summarise(model: Independent, *probabilities: Any) -> tuple[dict[str, Array], list[Array]]:
    """Return the moments and the status, and the quantile for each probability, in one pass."""
    model, *rows = with_arguments(model, **{f"level {i}": x for i, x in enumerate(probabilities)})
    block = rows_within(2**12 if on_cpu() else 2**19, model.size * max(model.size, 8))
    return over_batch(_summarise, model.batch_shape, (model, rows), block=block)


class _Density(NamedTuple):
    """The posterior of one dataset, relative to its highest point."""

    profile: Profile

    def at(self, anchor: Array, offset: Array) -> Array:
        return jnp.exp(-self.profile.at(anchor, offset) / 2)[None]

    def with_moments(self, anchor: Array, offset: Array) -> Array:
        values, precision, doubt = (jnp.expand_dims(x, (1, 2)) for x in self.profile.terms)
        inflation = jnp.sqrt(1 + doubt * precision * (values - anchor[None] - offset[None]) ** 2)
        x = (anchor - self.profile.best + offset)[None]
        factors = jnp.concatenate([jnp.ones_like(x), x, x**2, inflation])
        return computed_once(self.at(anchor, offset)) * factors


@each_row
def _summarise(model: Independent, levels: list[Array]) -> tuple[dict[str, Array], list[Array]]:
    probabilities = jnp.stack(levels)
    standard = standardise(model)
    terms, law, unit = standard.terms, standard.model.eoe, standard.unit
    best, landmarks = survey(standard)
    mode = lax.stop_gradient(best.mu)
    density = _Density(Profile(terms, mode))
    least_deviance = deviance(terms, mode)
    rounding = float(jnp.finfo(mode.dtype).eps)

    powers = jnp.array([0, 1, 2] + [1] * model.size, mode.dtype)
    exponents = jnp.broadcast_to(1 / jnp.maximum(terms.doubt, rounding**2), (model.size,))
    tail_exponent = jnp.sum(exponents, where=standard.model.mask)
    decay = tail_exponent - 1 - powers
    exists = decay > 16 * rounding * (1 + powers)

    reach = _reach(lax.stop_gradient(terms), landmarks)
    outer, offsets = landmarks.anchors[jnp.array([0, -1])], reach * jnp.array([-1, 1])
    distances = outer - mode + offsets
    edges = density.with_moments(outer[None], offsets[None])[:, 0] * jnp.abs(distances)[None]
    tails = edges / jnp.where(exists, decay, 1.0)[:, None]

    is_level = (probabilities > 0) & (probabilities < 1)
    probabilities = jnp.where(is_level, probabilities, 0.5)
    smallest_tail = jnp.minimum(probabilities, 1 - probabilities).min()
    tolerance = jnp.clip(
        64 * rounding * (model.size + jnp.sqrt(lax.stop_gradient(least_deviance))), _TOLERANCE, 1e-3
    )

    tolerances = jnp.where(exists[:_MOMENTS], tolerance, jnp.inf)
    integrand = jax.tree_util.Partial(_Density.with_moments, density)
    pool, is_accurate = refine(integrand, landmarks, reach, tolerances, smallest_tail)
    totals = jnp.where(exists, pool.integrals.sum(1) + tails.sum(1), 1.0)
    means = totals / totals[0]
    quantiles = _quantiles(density, pool, tails[0], distances, decay[0], probabilities)

    status = downgrade(best.status, is_level.all(), Status.INVALID_INPUT)
    is_finite = jnp.isfinite(means).all() & jnp.isfinite(quantiles * unit).all()
    status = downgrade(
        downgrade(status, is_finite, Status.NOT_FINITE), is_accurate, Status.STEP_LIMIT
    )
    variance = jnp.where(exists[2], means[2] - means[1] ** 2, 1.0)
    # E[r | μ] = √(λ + z²/2) Γ(k) / Γ(k + ½)
    inflation = jnp.sqrt(law.variance_scale) * jnp.exp(-log_gamma_ratio(4 * law.epsilon_squared))
    inflation = jnp.where(exists[1], inflation * means[_MOMENTS:], jnp.inf)
    summary = {
        "mean": jnp.where(exists[1], (mode + means[1]) * unit, jnp.nan),
        "std": jnp.where(exists[2], jnp.sqrt(variance) * unit, jnp.inf),
        "log_evidence": log_normalisation(standard)
        + (jnp.log(totals[0]) + jnp.log(unit) - least_deviance / 2),
        "error_inflation": jnp.where(model.mask, inflation, jnp.nan),
    }
    summary, quantiles = jax.tree.map(
        lambda x: nan_unless_converged(status, x), (summary, list(quantiles * unit))
    )
    return summary | {"status": status}, quantiles


def _reach(terms: Terms, landmarks: Landmarks) -> Array:
    """Return how far beyond the data, on each side, the tails have become pure powers."""
    precision = jnp.where(terms.precision > 0, terms.precision, jnp.inf)
    knee = jnp.max(lax.rsqrt(precision * jnp.maximum(terms.doubt, 1e-3)))
    extent = landmarks.anchors[-1] - landmarks.anchors[0] + knee
    return jnp.full(2, extent * float(jnp.finfo(extent.dtype).eps) ** -0.6)


def _quantiles(
    density: _Density,
    pool: Quadrature,
    tails: Array,
    distances: Array,
    decay: Array,
    probabilities: Array,
) -> Array:
    """Find each quantile's panel, and solve within it, or within the power-law tail."""
    order = jnp.lexsort((pool.panels.low + pool.panels.high, pool.panels.anchor))
    masses = pool.integrals[0, order]
    ends = tails[0] + jnp.cumsum(masses)
    total = ends[-1] + tails[1]
    targets = probabilities * total
    positions = jnp.arange(len(order))[None]
    has_begun = ((ends - masses)[None] <= targets[:, None]) & (masses > 0)[None]
    index = jnp.max(jnp.where(has_begun, positions, jnp.argmax(masses > 0)), 1)
    panels = jax.tree.map(lambda x: x[order[index]], pool.panels)
    is_inside = (targets > tails[0]) & (targets < ends[-1])
    wanted = jnp.where(is_inside, targets - (ends - masses)[index], masses[index] / 2)
    problem = (density, panels, wanted, masses[index])
    fixed = lax.stop_gradient(problem)
    start = panels.low + (panels.high - panels.low) * jnp.clip(fixed[2] / fixed[3], 0, 1)
    root = solve(lambda t: _surplus(t, fixed), panels.low, panels.high, start)
    inside = panels.anchor + locate(panels.width, implicit_root(_surplus, root, problem))[0]

    side = (targets > tails[0]).astype(int)
    beyond = jnp.where(side, 1 - probabilities, probabilities) * total
    growth = jnp.where(is_inside, 1.0, tails[side] / beyond) ** (1 / decay)
    return jnp.where(is_inside, inside, density.profile.best + distances[side] * growth)


def _surplus(t: Array, problem: tuple[_Density, Panels, Array, Array]) -> Array:
    density, panels, wanted, mass = problem
    return (integrate(density.at, panels._replace(high=t)).integrals[0] - wanted) / mass
