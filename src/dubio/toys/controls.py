"""Control variates: cheap statistics near a toy's q, each with `COPIES` that have the same law.

The first copy is the toy's own. Adding the copies' mean histogram and taking away the first's adds
no bias, and cancels most of the noise in the histogram of q.
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from dubio.model.likelihood import bias, derivatives, weight
from dubio.model.terms import Terms
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

COPIES = 16


def flipped_scores(terms: Terms) -> Array:
    """Return the score statistic at μ = 0, with the residuals' signs flipped in fixed patterns."""
    signs = 2 * np.random.RandomState(0).randint(2, size=(COPIES, len(terms.values))) - 1
    own = bias(terms, terms.values)
    scores = jnp.asarray(signs * signs[:1], own.dtype) @ (weight(terms, own) * own)
    _, curvature, total = derivatives(terms, jnp.zeros_like(own[0]))
    return scores**2 / jnp.maximum(curvature, total / 4)[None]


def shifted_parabolas(best: Array, curvature: Array, ideal: Array, error: Array) -> Array:
    """Return the parabola near q, with all of a toy's values shifted along the tested parameter.

    A shift only moves the likelihood. It is the error of the `ideal` estimate, which knows the true
    errors, and is independent of all else unless the toys are conditioned.
    """
    best, curvature, ideal, error = (
        x[None] for x in computed_once((best, curvature, ideal, error))
    )
    spread = (ndtr(ideal / error) + jnp.arange(COPIES)[:, None] / COPIES) % 1
    shifts = error * computed_once(ndtri(jnp.clip(spread, 1e-30, None)))
    return jnp.maximum(curvature, 0.0) * (best - ideal + shifts) ** 2
