"""The posterior and the best fit over a grid of gamma laws, for wholly doubted errors.

At one λ the log density is −(k + ½) Σ ln(1 + z²/2λ), which k only multiplies. So the best fit, the
quadrature's nodes and the sum are found once for each λ, and each k costs one exponential a node.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.bayes.integrated import line_of, reach_of
from dubio.bayes.line import MOMENTS, Line, converges, moments_of
from dubio.bayes.posterior import Posterior, posterior, summarise, with_levels
from dubio.bayes.prior import Prior, with_closure_exposed
from dubio.bayes.quadrature import Panels, nodes_of, refine
from dubio.bayes.weighting import weighted
from dubio.errors import InputError, Status
from dubio.fitting.fit import log_likelihood
from dubio.fitting.landmarks import Landmarks, survey
from dubio.hierarchy.grids import model_over
from dubio.model.checks import is_positive, require
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, independent
from dubio.model.status import HasStatus, downgrade, nan_unless_converged
from dubio.model.terms import standardise
from dubio.model.variations import with_law
from dubio.numerics.batching import each_row, on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced, namespace

MAX_POINTS = 2**24
_PROBE_RATIO = 3.0  # between the k + ½ at which the panels are made accurate
_TRACED_PROBES = 12
_PANELS_AT_ONCE = 4
_TOLERANCE = 2e-5  # on a generous bound; the integrals come out near 1e-9
_NEGLIGIBLE = 1e-10  # a panel's part of every integral


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Scan(HasStatus):
    """Each result has shape (..., shapes, rates), and is as in `posterior` or `fit`."""

    mean: Array
    std: Array
    log_evidence: Array
    mu: Array  # the best fit, which ignores the prior
    log_likelihood: Array  # at the best fit
    status: Array
    shapes: Array
    rates: Array
    model: Independent = dataclasses.field(repr=False)
    prior: Prior | None = dataclasses.field(repr=False)

    def averaged(self, weights: Any = None) -> Posterior:
        """Return Eq. (32) as printed: the normalised posteriors, averaged with f(k, λ).

        `weights` is the density f as a function of k and λ, or else each grid point's probability.
        By default the points are equally likely.
        """
        found = self._combined(weights, by_evidence=False)
        return dataclasses.replace(found, log_evidence=found.log_evidence * np.nan)

    def hierarchical(self, weights: Any = None) -> Posterior:
        """Do as `averaged`, with f(k, λ) as a hyperprior, which the evidence updates."""
        return self._combined(weights, by_evidence=True)

    def _combined(self, weights: Any, by_evidence: bool) -> Posterior:
        return posterior(model_over(self, weights, by_evidence), prior=self.prior)


class _Grid(NamedTuple):
    powers: Array  # each k + ½ over the largest
    probes: Array  # the same, evenly spread in the logarithm
    prior: Prior | None


def scan(
    values: Any,
    errors: Any,
    shapes: Any,
    rates: Any,
    *,
    mask: Any = None,
    prior: Prior | None = None,
) -> Scan:
    """Return the posterior's summaries and the best fit for every pair of a shape k and a rate λ.

    >>> found = scan([1, 3, 2.5], 1, shapes=[1, 2, 4], rates=[0.5, 1])
    >>> found.std.shape, round(float(found.mean[0, 1]), 4)
    ((3, 2), 2.2406)
    """
    shapes, rates = _checked_axis("shapes", shapes), _checked_axis("rates", rates)
    model = with_levels(independent(values, errors, ErrorOnError(1, 1), mask=mask), (), prior)[0]
    prior = with_closure_exposed(prior, ())
    if (count := math.prod(model.batch_shape) * len(shapes) * len(rates)) > MAX_POINTS:
        raise InputError(f"the scan has {count:,} points; the limit is {MAX_POINTS:,}")
    xp, spread = namespace(shapes), jax.tree.map(lambda x: x[..., None, :], model)
    usable = xp.where(is_positive(shapes), shapes, xp.where(is_positive(shapes), shapes, 0).max())
    largest = lax.stop_gradient(usable.max()) if is_traced(shapes) else usable.max()
    powers = (usable + 0.5) / (largest + 0.5)
    is_separable = prior is None or prior.log_density is None
    grid = _Grid(powers, _probes(powers), prior if is_separable else None)
    rows = with_law(spread, ErrorOnError(largest, rates))
    cost = model.size * max(model.size, 8) + len(shapes)
    block = rows_within(2**14 if on_cpu() else 2**18, cost)
    found = over_batch(_scan_rate, rows.batch_shape, (rows,), block=block, shared=grid)
    # With no residual, the likelihood is its constant. The rate enters it as λ^(−N/2).
    level = with_law(dataclasses.replace(spread, values=0 * spread.errors), ErrorOnError(shapes, 1))
    results = evaluate(_assembled, found, log_likelihood(level, 0.0), model.mask, rates)
    if not is_separable:  # the peaks then move with k
        spread = jax.tree.map(lambda x: x[..., None, :], spread)
        every = with_law(spread, ErrorOnError(shapes[:, None], rates[None]))
        summary = summarise(every, 0.5, 0.5, prior=prior)[0]
        results |= {name: summary[name] for name in ("mean", "std", "log_evidence", "status")}
    return Scan(**results, shapes=shapes, rates=rates, model=model, prior=prior)


def _checked_axis(name: str, numbers: Any) -> Array:
    numbers = as_floats(name, numbers)
    if numbers.ndim > 1 or numbers.size == 0:
        raise InputError(f"{name} has shape {numbers.shape}; give a list of numbers")
    require(name, numbers, is_positive(numbers), "it must be finite and positive")
    return numbers.reshape(-1)


def _probes(powers: Array) -> Array:
    if is_traced(powers):
        return lax.stop_gradient(powers).min() ** jnp.linspace(1, 0, _TRACED_PROBES)
    steps = -math.log(powers.min()) / math.log(_PROBE_RATIO)
    return powers.min() ** np.linspace(1, 0, 6 * math.ceil((steps + 1) / 6))


@each_row
def _scan_rate(model: Independent, shared: _Grid) -> dict[str, Array]:
    """Scan the shapes at one rate. The model has the largest, whose peaks are the narrowest."""
    standard, (powers, probes, prior) = standardise(model), shared
    best, landmarks = survey(standard)
    line = line_of(standard, best, landmarks)[0]
    terms = lax.stop_gradient(standard.terms)
    widest = terms._replace(precision=terms.precision * probes[0], doubt=terms.doubt / probes[0])
    bare = line._replace(
        landmarks=_merged(landmarks),
        reach=reach_of(widest, landmarks),
        log_height=-best.deviance / 2,
    )
    line = weighted(bare, prior)

    def decay(powers: Array) -> Array:
        orders = jnp.arange(MOMENTS)[:, None, None]
        return (line.exponents[None, None] * powers[None, :, None] - 1 - orders).reshape(-1, 2)

    def integrand(powers: Array) -> Any:
        return jax.tree_util.Partial(_with_moments, line.density, line.mode, powers)

    is_checked = converges(decay(probes)).all(1)
    tolerances = jnp.where(is_checked, jnp.maximum(line.tolerance, _TOLERANCE), jnp.inf)
    fixed = lax.stop_gradient(integrand(probes))
    pool, is_accurate = refine(fixed, line.landmarks, line.reach, tolerances, jnp.ones(()) / 2)
    sizes = jnp.abs(pool.integrals)
    is_needed = (sizes > _NEGLIGIBLE * sizes.sum(1, keepdims=True)).any(0)
    exists = converges(decay(powers)).all(1).reshape(MOMENTS, -1)
    tails = line.beyond(integrand(powers), decay(powers)).sum(1).reshape(MOMENTS, -1)
    totals = jnp.where(exists, _integrals(line, powers, pool.panels, is_needed) + tails, 1.0)
    mean, std = moments_of(line, totals / totals[:1], exists)

    status = downgrade(line.status, probes[1] <= 1.01 * _PROBE_RATIO * probes[0], Status.UNRESOLVED)
    status = downgrade(status, exists[0], Status.IMPROPER)
    status = downgrade(status, jnp.isfinite(totals).all(0) & (totals[0] > 0), Status.NOT_FINITE)
    return {
        "mean": mean,
        "std": std,
        "log_evidence": powers * line.log_height + jnp.log(totals[0] * line.unit),
        "mu": jnp.broadcast_to(best.mu * line.unit, powers.shape),
        "log_likelihood": powers * bare.log_height,
        "status": downgrade(status, is_accurate, Status.STEP_LIMIT),
    }


def _merged(landmarks: Landmarks) -> Landmarks:
    """Move anchors that nearly coincide onto one another, which empties the panels between."""
    anchors, widths = landmarks
    is_new = jnp.diff(anchors, prepend=-jnp.inf) > 0.05 * widths
    return Landmarks(lax.cummax(jnp.where(is_new, anchors, -jnp.inf)), widths)


def _log_heights(density: Any, anchor: Array, offset: Array) -> Array:
    lowest = jnp.finfo(offset.dtype).min / 2
    return computed_once(jnp.maximum(density.log_at(anchor, offset)[0], lowest))


def _with_moments(density: Any, mode: Array, powers: Array, anchor: Array, offset: Array) -> Array:
    heights = jnp.exp(powers[:, None, None] * _log_heights(density, anchor, offset)[None])
    heights, x = computed_once(heights), (anchor - mode + offset)[None]
    return jnp.concatenate([heights, heights * x, heights * x**2])


def _integrals(line: Line, powers: Array, panels: Panels, is_needed: Array) -> Array:
    """Return the integrals (MOMENTS, shapes) over the needed panels, a few at a time."""
    size = -(-len(is_needed) // _PANELS_AT_ONCE) * _PANELS_AT_ONCE
    (order,) = jnp.nonzero(is_needed, size=size, fill_value=jnp.argmax(is_needed))
    parts = order, jnp.arange(size) < is_needed.sum()

    def add(totals: Array, order: Array, is_used: Array) -> Array:
        part = jax.tree.map(lambda x: x[order], panels)
        offset, weights = nodes_of(part)
        logs = _log_heights(line.density, part.anchor[None], offset).reshape(-1, 1)
        x, weights = (part.anchor[None] - line.mode + offset).ravel(), weights * is_used[None]
        rules = weights.ravel()[None] * jnp.stack([jnp.ones_like(x), x, x**2])
        return totals + jnp.dot(
            rules, computed_once(jnp.exp(logs * powers[None])), precision="highest"
        )

    def step(totals: Array, part: Any) -> tuple[Array, None]:
        return lax.cond(part[1][0], add, lambda totals, *_: totals, totals, *part), None

    steps = tuple(x.reshape(-1, _PANELS_AT_ONCE) for x in parts)
    return lax.scan(step, jnp.zeros((MOMENTS, len(powers))), steps)[0]


@jax.jit
def _assembled(
    found: dict[str, Array], level: Array, mask: Array, rates: Array
) -> dict[str, Array]:
    found = {name: x.swapaxes(-1, -2) for name, x in found.items()}
    count = mask.sum(-1)[..., None, None]
    constant = level[..., None] - count / 2 * lax.broadcast_to_rank(jnp.log(rates), count.ndim)
    found |= {name: found[name] + constant for name in ("log_evidence", "log_likelihood")}
    status = downgrade(found.pop("status"), jnp.isfinite(constant), Status.INVALID_INPUT)
    return nan_unless_converged(status, found) | {"status": status}
