"""The two levels of toys behind the fast double bootstrap (Davidson and MacKinnon, 2007)."""

import jax.numpy as jnp
from jax import lax

from dubio.model.independent import Independent
from dubio.model.likelihood import weight
from dubio.model.terms import Terms, error_unit
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.ensembles import experiments, fit_toys, toy_terms
from dubio.toys.variates import draw


def true_errors(terms: Terms, mu: Array) -> Array:
    """Return the true errors as estimated at `mu`: σ² = (2λs² + (y − μ)²)/(2k + 1)."""
    own = weight(terms.values - mu, terms.precision, terms.doubt)
    return 1 / jnp.sqrt(jnp.where(terms.precision > 0, own, 1.0))


def bootstrap_ratios(
    model: Independent, errors: Array, words: Array, indices: Array, levels: int
) -> Array:
    """Return q for Cowan's toys with these true errors, of shape (levels, toys).

    The second level draws one toy from the errors that each first-level toy estimates. It borrows
    the variates of the next toy: they are independent of its own, and much of the noise cancels.
    """
    errors = jnp.where(model.mask, errors / error_unit(errors, model.mask), 1.0)[:, None]
    variates = computed_once(draw(words, indices, model.size, model.eoe.epsilon))
    terms = toy_terms(model, *experiments(model, errors, variates, "cowan"))
    if levels == 2:
        borrowed = jnp.roll(variates[0], 1, 1), jnp.roll(variates[1], 1, 1)
        estimated = true_errors(terms, jnp.zeros(()))
        second = toy_terms(model, *experiments(model, estimated, computed_once(borrowed), "cowan"))
        values, precision = (lax.concatenate([terms[i], second[i]], 1) for i in (0, 1))
        terms = computed_once(Terms(values, precision, terms.doubt))
    return fit_toys(terms)[1].reshape(levels, -1)
