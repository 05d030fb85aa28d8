"""The posterior of a model whose law is one of several: a weighted sum of their posteriors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.densities import density_of
from dubio.bayes.gaussians import under_prior
from dubio.bayes.integrated import line_of
from dubio.bayes.line import summarise_line
from dubio.bayes.mixture import Mixture
from dubio.bayes.prior import Prior
from dubio.bayes.proposals import resample
from dubio.bayes.weighting import weighted
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks, survey
from dubio.model.independent import Independent
from dubio.model.status import downgrade, nan_unless_converged
from dubio.model.terms import standardise
from dubio.numerics.batching import each_row
from dubio.numerics.precision import Array

Summary = dict[str, Any]
_AT_ONCE = 16
_ANCHORS = 8
_MASS_TOLERANCE = 1e-4


class _Laws(NamedTuple):
    """The members' densities, stacked in steps, and the logarithm of each one's factor."""

    densities: Any
    log_factors: Array

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        def add(total: Array, part: _Laws) -> tuple[Array, None]:
            own = jax.vmap(lambda density: density.log_at(anchor, offset)[0])(part.densities)
            own = jax.nn.logsumexp(own + part.log_factors[:, None, None], 0)
            return jnp.logaddexp(total, own), None

        total = lax.scan(jax.checkpoint(add), jnp.full_like(offset, -jnp.inf), self)[0]
        return total, total[None][:0]


def pooled(members: Summary, log_weights: Array) -> tuple[Summary, Array]:
    """Return the moments of one row from its members', which come first, and their weights."""
    log_evidence = jax.nn.logsumexp(log_weights + members["log_evidence"])
    weights = jnp.exp(log_weights + members["log_evidence"] - log_evidence)
    counts = log_weights > -jnp.inf  # however unlikely, a member with no variance leaves none

    def average(x: Array) -> Array:
        own, is_counted = (jnp.expand_dims(y, range(1, x.ndim)) for y in (weights, counts))
        is_finite = jnp.isfinite(x)
        lost = jnp.where(is_counted & ~is_finite, lax.stop_gradient(x), 0.0).sum(0)
        return (own * jnp.where(is_finite, x, 0.0)).sum(0) + lost

    def finite(x: Array) -> Array:
        return jnp.where(jnp.isfinite(x), x, 0.0)

    mean, has_variance = average(members["mean"]), jnp.isfinite(average(members["std"]))
    squares = finite(members["std"]) ** 2 + (finite(members["mean"]) - finite(mean)) ** 2
    status = jnp.where(members["status"] == Status.IMPRECISE, 0, members["status"]).max()
    is_precise = average((members["status"] == Status.IMPRECISE) * 1.0) < 0.5
    sampled = {name: average(members[name]) for name in members.keys() & {"inflation_error"}}
    return sampled | {
        "mean": mean,
        "std": jnp.where(has_variance, jnp.sqrt(average(squares)), jnp.inf),
        "log_evidence": log_evidence,
        "error_inflation": jax.tree.map(average, members["error_inflation"]),
        "monte_carlo_error": average(members["monte_carlo_error"]),
        "status": downgrade(status, is_precise, Status.IMPRECISE),
    }, weights


def finished(summary: Summary, quantiles: Array, status: Array) -> tuple[Summary, list[Array]]:
    """Blank a failure, whether it is the members' or that of the `status` of the quantiles."""
    own = summary.pop("status")
    status = jnp.where((own == Status.CONVERGED) | (own == Status.IMPRECISE), status, own)
    summary, ends = nan_unless_converged(status, (summary, list(quantiles)))
    return summary | {"status": downgrade(status, own == Status.CONVERGED, Status.IMPRECISE)}, ends


@each_row
def summarise_laws(
    family: Independent,
    members: Summary,
    log_weights: Array,
    levels: list[Array],
    shared: Prior | None = None,
) -> tuple[Summary, list[Array]]:
    """Summarise one dataset, under all of its laws."""
    summary, weights = pooled(members, log_weights)
    weights, count = lax.stop_gradient(weights), len(weights)
    likeliest = standardise(jax.tree.map(lambda x: x[jnp.argmax(weights)], family))
    best, landmarks = survey(likeliest)
    line = line_of(likeliest, best, landmarks)[0]

    def member(model: Independent) -> tuple[Any, Array]:
        density, scaling = density_of(standardise(model), line.mode, landmarks.anchors)
        return density, scaling.log_height

    def in_steps(x: Array, mode: str = "edge", **filler: Any) -> Array:
        width = min(count, _AT_ONCE)
        x = jnp.pad(x, [(0, -count % width)] + [(0, 0)] * (x.ndim - 1), mode, **filler)
        return x.reshape(-1, width, *x.shape[1:])

    densities, log_heights = jax.vmap(member)(family)
    log_height = lax.stop_gradient((log_weights + log_heights).max())
    nothing = -(float(jnp.finfo(weights.dtype).max) ** 0.5)
    log_factors = jnp.maximum(log_weights + log_heights - log_height, nothing)
    laws = _Laws(
        jax.tree.map(in_steps, densities),
        in_steps(log_factors, "constant", constant_values=nothing),
    )
    # Other members may have their peaks elsewhere.
    chosen = resample(jnp.log(weights) / 2, _ANCHORS)
    places, widths = (lax.stop_gradient(members[x][chosen]) / line.unit for x in ("mean", "std"))
    places = jnp.where(jnp.isfinite(widths), places, line.mode)
    anchors = jnp.concatenate([landmarks.anchors, places])
    widths = jnp.concatenate([landmarks.widths, jnp.fmin(widths, landmarks.widths.min())])
    order, doubt = jnp.argsort(anchors), 2 * family.eoe.epsilon_squared
    exponents = jnp.sum((1 + 1 / jnp.maximum(doubt, 1e-30)) * family.mask, 1)
    line = line._replace(
        density=laws,
        log_height=log_height,
        landmarks=Landmarks(anchors[order], widths[order]),
        exponents=jnp.full(2, jnp.min(exponents, where=log_weights > -jnp.inf, initial=1e30)),
    )
    found = summarise_line(weighted(line, shared), jnp.stack(levels), [])
    tolerance = jnp.maximum(_MASS_TOLERANCE, 10 * line.tolerance)
    is_whole = jnp.abs(found.log_evidence - summary["log_evidence"]) < tolerance
    return finished(summary, found.quantiles, downgrade(found.status, is_whole, Status.STEP_LIMIT))


@each_row
def summarise_draws(
    mixtures: Mixture,
    flat_evidences: Array,
    members: Summary,
    log_weights: Array,
    levels: list[Array],
    shared: Prior | None = None,
) -> tuple[Summary, list[Array]]:
    """Do as `summarise_laws`, from each member's draws under the flat prior."""
    summary, probabilities = pooled(members, log_weights)[0], jnp.stack(levels)
    weights = jax.nn.softmax(log_weights + flat_evidences)[:, None] * mixtures.weights
    mixture = Mixture(weights.ravel(), *(x.reshape(1, -1) for x in mixtures[1:]))
    is_level = (probabilities > 0) & (probabilities < 1)
    status = downgrade(jnp.int32(Status.CONVERGED), is_level.all(), Status.INVALID_INPUT)
    if shared is None:
        quantiles = mixture.quantiles(jnp.where(is_level, probabilities, 0.5))[0][:, 0]
        return finished(summary, quantiles, status)
    found = under_prior(mixture, jnp.inf, shared, probabilities, status, is_exact=False)[0]
    return finished(summary, found.quantiles, found.status)
