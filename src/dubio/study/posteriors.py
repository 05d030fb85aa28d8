"""The posterior's median and central intervals, without the inflations that a study ignores."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dubio.bayes.integrated import line_of
from dubio.bayes.line import summarise_line
from dubio.bayes.posterior import summarise
from dubio.fitting.landmarks import survey
from dubio.model.independent import Independent, Model
from dubio.model.status import nan_unless_converged
from dubio.model.terms import standardise
from dubio.numerics.batching import each_row, on_cpu, over_batch, rows_within
from dubio.numerics.precision import Array

_DRAWS = 2048


def posterior_intervals(models: Model, levels: np.ndarray, key: Any) -> tuple[Array, ...]:
    probabilities = np.concatenate([[0.5], (1 - levels) / 2, (1 + levels) / 2])
    if isinstance(models, Independent):
        cost = models.size * max(models.size, 8) * (1 if models.stat is None else 32)
        block = rows_within(2**12 if on_cpu() else 2**19, cost)
        found, status = over_batch(
            _quantiles, models.batch_shape, (models,), shared=probabilities, block=block
        )
        quantiles = np.asarray(found).T
    else:
        summary, found = summarise(models, *probabilities, key=key, draws=_DRAWS)
        quantiles, status = np.array(found), summary["status"]
    return quantiles[0], *np.split(quantiles[1:], 2), status


class _Bare(NamedTuple):
    """A density with no further functions to average."""

    density: Any

    def log_at(self, anchor: Array, offset: Array) -> tuple[Array, Array]:
        logarithm = self.density.log_at(anchor, offset)[0]
        return logarithm, jnp.zeros((0, *logarithm.shape))


@each_row
def _quantiles(model: Independent, shared: Array) -> tuple[Array, Array]:
    standard = standardise(model)
    line, _ = line_of(standard, *survey(standard))
    found = summarise_line(line._replace(density=_Bare(line.density)), shared, [])
    return nan_unless_converged(found.status, found.quantiles), found.status
