"""D'Agostini's posterior of μ for independent measurements, Eq. (31), by quadrature.

Its tails fall as |μ|^−α with α = Σ (2k_i + 1), so the m-th moment exists only if α > m + 1. Beyond
the last panel they are pure powers, and are integrated in closed form.
"""

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.densities import Density, density_of
from dubio.bayes.quadrature import Panels, Quadrature, integrate, locate, refine
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks, survey
from dubio.model.independent import Independent
from dubio.model.status import downgrade, nan_unless_converged
from dubio.model.terms import Terms, standardise
from dubio.numerics.batching import each_row
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root, solve

_MOMENTS = 3  # the integrals are 1, x and x², and then one for each measurement's inflation


def _with_moments(density: Density, anchor: Array, offset: Array) -> Array:
    height, inflation = density.at(anchor, offset)
    x = (anchor - density.mode + offset)[None]
    return computed_once(height[None]) * jnp.concatenate([jnp.ones_like(x), x, x**2, inflation])


@each_row
def summarise_row(model: Independent, levels: list[Array]) -> tuple[dict[str, Array], list[Array]]:
    probabilities = jnp.stack(levels)
    standard = standardise(model)
    terms, unit = standard.terms, standard.unit
    best, landmarks = survey(standard)
    density, scaling = density_of(standard, lax.stop_gradient(best.mu), landmarks.anchors)
    mode = density.mode
    rounding = float(jnp.finfo(mode.dtype).eps)

    powers = jnp.array([0, 1, 2] + [1] * model.size, mode.dtype)
    exponents = jnp.broadcast_to(1 / jnp.maximum(terms.doubt, rounding**2), (model.size,))
    tail_exponent = jnp.sum(exponents, where=standard.model.mask)
    decay = tail_exponent - 1 - powers
    exists = decay > 16 * rounding * (1 + powers)

    reach = _reach(lax.stop_gradient(terms), landmarks)
    outer, offsets = landmarks.anchors[jnp.array([0, -1])], reach * jnp.array([-1, 1])
    distances = outer - mode + offsets
    edges = _with_moments(density, outer[None], offsets[None])[:, 0] * jnp.abs(distances)[None]
    tails = edges / jnp.where(exists, decay, 1.0)[:, None]

    is_level = (probabilities > 0) & (probabilities < 1)
    probabilities = jnp.where(is_level, probabilities, 0.5)
    smallest_tail = jnp.minimum(probabilities, 1 - probabilities).min()

    tolerances = jnp.where(exists[:_MOMENTS], scaling.tolerance, jnp.inf)
    integrand = jax.tree_util.Partial(_with_moments, density)
    pool, is_accurate = refine(integrand, landmarks, reach, tolerances, smallest_tail)
    totals = jnp.where(exists, pool.integrals.sum(1) + tails.sum(1), 1.0)
    means = totals / totals[0]
    quantiles = _quantiles(density, pool, tails[0], distances, decay[0], probabilities)

    status = downgrade(best.status, is_level.all(), Status.INVALID_INPUT)
    status = downgrade(status, scaling.is_resolved, Status.UNRESOLVED)
    is_finite = jnp.isfinite(means).all() & jnp.isfinite(quantiles * unit).all()
    status = downgrade(
        downgrade(status, is_finite, Status.NOT_FINITE), is_accurate, Status.STEP_LIMIT
    )
    variance = jnp.where(exists[2], means[2] - means[1] ** 2, 1.0)
    inflation = jnp.where(exists[1], scaling.inflation * means[_MOMENTS:], jnp.inf)
    summary = {
        "mean": jnp.where(exists[1], (mode + means[1]) * unit, jnp.nan),
        "std": jnp.where(exists[2], jnp.sqrt(variance) * unit, jnp.inf),
        "log_evidence": scaling.log_height + jnp.log(totals[0]) + jnp.log(unit),
        "error_inflation": jnp.where(model.mask, inflation, jnp.nan),
        "monte_carlo_error": jnp.zeros_like(mode),
    }
    summary, quantiles = jax.tree.map(
        lambda x: nan_unless_converged(status, x), (summary, list(quantiles * unit))
    )
    return summary | {"status": status}, quantiles


def _reach(terms: Terms, landmarks: Landmarks) -> Array:
    """Return how far beyond the data, on each side, the tails have become pure powers."""
    precision = jnp.where(terms.precision > 0, terms.precision, jnp.inf)
    precision = precision if terms.known is None else 1 / (1 / precision + terms.known)
    knee = jnp.max(lax.rsqrt(precision * jnp.maximum(terms.doubt, 1e-3)))
    extent = landmarks.anchors[-1] - landmarks.anchors[0] + knee
    return jnp.full(2, extent * float(jnp.finfo(extent.dtype).eps) ** -0.6)


def _quantiles(
    density: Density,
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
    return jnp.where(is_inside, inside, density.mode + distances[side] * growth)


def _surplus(t: Array, problem: tuple[Density, Panels, Array, Array]) -> Array:
    density, panels, wanted, mass = problem
    part = integrate(lambda *mu: density.at(*mu)[0][None], panels._replace(high=t))
    return (part.integrals[0] - wanted) / mass
