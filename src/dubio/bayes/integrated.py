"""D'Agostini's posterior of μ for independent measurements, Eq. (31), by quadrature.

Its tails fall as |μ|^−α with α = Σ (2k_i + 1).
"""

import dataclasses

import jax.numpy as jnp
from jax import lax

from dubio.bayes.densities import density_of
from dubio.bayes.line import Line, summarise_line
from dubio.bayes.prior import Prior
from dubio.bayes.weighting import weighted
from dubio.errors import Status
from dubio.fitting.fit import Fit
from dubio.fitting.landmarks import Landmarks, landmarks_at, sparse_survey, survey
from dubio.model.independent import Independent
from dubio.model.status import downgrade, nan_unless_converged
from dubio.model.terms import Standardised, Terms, standardise
from dubio.numerics.batching import each_row
from dubio.numerics.precision import Array

_NEGLIGIBLE = 50.0  # a rise in q
_FLANKS = (-16, -6, 6, 16)  # in widths; anchors there save several rounds of splitting


def line_of(standard: Standardised, best: Fit, landmarks: Landmarks) -> tuple[Line, Array]:
    """Return the likelihood of one dataset, and the constant factor of each inflation."""
    terms, mask = standard.terms, standard.model.mask
    density, scaling = density_of(standard, lax.stop_gradient(best.mu), landmarks.anchors)
    rounding = float(jnp.finfo(density.mode.dtype).eps)
    exponents = jnp.broadcast_to(1 / jnp.maximum(terms.doubt, rounding**2), mask.shape)
    line = Line(
        density,
        density.mode,
        scaling.log_height,
        standard.unit,
        landmarks,
        reach_of(lax.stop_gradient(terms), landmarks),
        jnp.full(2, jnp.sum(exponents, where=mask)),
        scaling.tolerance,
        downgrade(best.status, scaling.is_resolved, Status.UNRESOLVED),
    )
    return line, scaling.inflation


@each_row
def summarise_row(
    model: Independent, levels: list[Array], shared: Prior | None = None, is_sparse: bool = False
) -> tuple[dict[str, Array], list[Array]]:
    standard, probabilities = standardise(model), jnp.stack(levels)
    surveyed = _enough_minima(standard, probabilities) if is_sparse else survey(standard)
    line, inflation = line_of(standard, *surveyed)
    found = summarise_line(weighted(line, shared), probabilities, [1] * model.size)
    exists = found.averages < jnp.inf
    inflation = jnp.where(exists, inflation * jnp.where(exists, found.averages, 0.0), jnp.inf)
    summary = {
        "mean": found.mean,
        "std": found.std,
        "log_evidence": found.log_evidence,
        "error_inflation": jnp.where(model.mask, inflation, jnp.nan),
        "monte_carlo_error": jnp.zeros_like(found.mean),
    }
    summary, quantiles = nan_unless_converged(found.status, (summary, list(found.quantiles)))
    return summary | {"status": found.status}, quantiles


def _enough_minima(standard: Standardised, probabilities: Array) -> tuple[Fit, Landmarks]:
    """Do as `survey` with few anchors, and record a failure if a peak left out may matter.

    Its part of the variance is below e^(−q/2) times the cube of the data's range in widths. With
    known errors, q is not the posterior's own, so every peak counts.
    """
    best, landmarks, left_out = sparse_survey(standard)
    terms, tail = standard.terms, jnp.minimum(probabilities, 1 - probabilities).min()
    span = jnp.log1p(jnp.ptp(terms.values) ** 2 * terms.precision.sum())
    depth = _NEGLIGIBLE + 3 * span - 2 * jnp.log(jnp.where(tail > 0, tail, 1.0))
    is_enough = left_out >= (depth if terms.known is None else jnp.inf)
    status = downgrade(best.status, is_enough, Status.TOO_MANY_MAXIMA)
    fixed, mode = lax.stop_gradient((terms, best.mu))
    flanks = mode + jnp.asarray(_FLANKS, mode.dtype) * landmarks_at(fixed, mode[None]).widths
    anchors = jnp.concatenate([landmarks.anchors, flanks])
    return dataclasses.replace(best, status=status), landmarks_at(fixed, anchors)


def reach_of(terms: Terms, landmarks: Landmarks) -> Array:
    """Return how far beyond the data, on each side, the tails have become pure powers."""
    precision = jnp.where(terms.precision > 0, terms.precision, jnp.inf)
    precision = precision if terms.known is None else 1 / (1 / precision + terms.known)
    knee = jnp.max(lax.rsqrt(precision * jnp.maximum(terms.doubt, 1e-3)))
    extent = jnp.ptp(jnp.concatenate([landmarks.anchors, terms.values])) + knee
    return jnp.full(2, extent * float(jnp.finfo(extent.dtype).eps) ** -0.6)
