"""The posterior density of each parameter at given points, for one dataset and a flat prior."""

import functools

import jax.numpy as jnp
import numpy as np

from dubio.bayes.integrated import line_of
from dubio.bayes.sampled import sample_scales
from dubio.fitting.landmarks import survey
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model, with_arguments
from dubio.model.terms import standardise
from dubio.numerics.batching import each_row, over_batch
from dubio.numerics.precision import Array


def marginal_density(
    model: Model, points: np.ndarray, parameter: int, log_evidence: float, seed: int
) -> np.ndarray:
    """`log_evidence` normalises an independent model; `seed` draws a correlated one's scales."""
    if not isinstance(model, Correlated):
        rows = (*with_arguments(model), points)
        logarithm = over_batch(_log_integrated_likelihood, (), rows, block=1)
        return np.exp(np.asarray(logarithm) - log_evidence)
    weights, means, variances = _mixture(model, seed)
    means, widths = means[parameter], np.sqrt(variances[parameter])
    heights = weights / (np.sqrt(2 * np.pi) * widths)
    return np.array([np.sum(heights * np.exp(-(((x - means) / widths) ** 2) / 2)) for x in points])


@functools.lru_cache(maxsize=1)  # one set of draws serves every parameter
def _mixture(model: Correlated, seed: int) -> list[np.ndarray]:
    model, level = with_arguments(model, level=0.5)
    mixture = sample_scales(model, [level], seed, None, keeps_draws=True).mixture
    assert mixture is not None
    return [np.asarray(x) for x in mixture]


@each_row
def _log_integrated_likelihood(model: Independent, points: Array) -> Array:
    standard = standardise(model)
    line = line_of(standard, *survey(standard))[0]
    anchors = (points / line.unit)[None]
    return line.log_height + line.density.log_at(anchors, jnp.zeros_like(anchors))[0][0]
