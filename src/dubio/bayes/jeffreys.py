"""Jeffreys' prior √det F for a user's likelihood, by automatic differentiation.

The Fisher information F is the expected square of the score, summed over a quadrature of the
outcomes. Their probabilities must add up to 1, which catches both a likelihood that is not
normalised and a quadrature that misses it. See Prosper, "Bayesian Analysis", Eqs. (13) and (14).
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from dubio.errors import InputError
from dubio.model.checks import require_choice
from dubio.numerics.matrices import invert
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced

SUPPORTS = ("counts", "real", "positive")
MAX_NODES = 100_000
_LOCATION_REMEDY = "give as location a function that returns a centre and a width"
_TOLERANCE = 1e-5  # of the total probability, in float64


@dataclasses.dataclass(frozen=True, eq=False)
class JeffreysPrior:
    """An unnormalised prior; build it with `jeffreys_prior`."""

    log_likelihood: Callable[[Any, Array], Array]
    outcomes: str | np.ndarray
    location: Callable[[Any], tuple[Any, Any]] | None
    subspaces: tuple[tuple[str, ...], ...]
    reference: dict[str, Any]
    nodes: int

    def information(self, parameters: Any) -> Array:
        """Return F, of shape (P, P). A dictionary's entries are in the order of their names."""
        return self._checked(_information, parameters)

    def log_density(self, parameters: Any) -> Array:
        """Return the prior's logarithm at one point, up to a constant; −∞ where F is singular."""
        return self._checked(_log_density, parameters)

    def sample(self, supports: Mapping[str, Any], name: str = "jeffreys") -> dict[str, Array]:
        """Declare parameters with this prior in a NumPyro model, and return them by name.

        `supports` gives each one's constraint. They are scalars, or shaped like the reference.
        """
        import numpyro
        from numpyro.distributions import ImproperUniform

        shapes = {key: np.shape(self.reference.get(key, 0.0)) for key in supports}
        parameters = {
            key: numpyro.sample(key, ImproperUniform(support, (), shapes[key]))
            for key, support in supports.items()
        }
        numpyro.factor(name, self._evaluated(_log_density, parameters)[0])
        return parameters

    def _evaluated(self, kernel: Any, parameters: Any) -> tuple[Array, Array]:
        try:
            return evaluate(functools.partial(kernel, self), parameters)
        except jax.errors.JAXTypeError as problem:
            raise InputError(
                "JAX cannot trace the likelihood or the location; write them with jax.numpy and "
                "jax.scipy, and with jnp.where in place of an if"
            ) from problem

    def _checked(self, kernel: Any, parameters: Any) -> Array:
        if isinstance(parameters, Mapping):
            parameters = {name: as_floats(name, x) for name, x in parameters.items()}
        else:
            parameters = as_floats("parameters", parameters)
        result, total = self._evaluated(kernel, parameters)
        if not is_traced(result) and np.isnan(result).any():
            if abs(total - 1) < _TOLERANCE:
                raise InputError("the score is not finite here; is a parameter on its bound?")
            raise InputError(
                f"the outcomes' probabilities add up to {float(total):.9g}; check that the "
                "parameters are allowed and the likelihood is normalised, then the location, or "
                "give more nodes"
            )
        return result


def jeffreys_prior(
    log_likelihood: Callable[[Any, Array], Array],
    outcomes: Any,
    *,
    location: Callable[[Any], tuple[Any, Any]] | None = None,
    subspaces: Sequence[str | Sequence[str]] = (),
    reference: Mapping[str, Any] | None = None,
    nodes: int = 512,
) -> JeffreysPrior:
    """Return Jeffreys' prior for `log_likelihood(parameters, x)`, a normalised JAX function.

    The parameters are an array, or a dictionary of arrays. The function returns one term for each
    independent observation, and x is one number or has an entry for each. `outcomes` lists what x
    can be, or is "counts", "real" or "positive". For those, `location(parameters)` gives each
    observation's rough centre and width. The outcomes must not depend on the parameters.

    With `subspaces`, each group of names gets its own prior while the others stay at their
    `reference` values, and the priors multiply. That is Prosper's Principle 4.

    >>> from jax.scipy.stats import poisson
    >>> prior = jeffreys_prior(
    ...     lambda mu, n: poisson.logpmf(n, mu), "counts", location=lambda mu: (mu, mu**0.5)
    ... )
    >>> round(float(np.exp(prior.log_density(4.0))), 12)
    0.5
    """
    if isinstance(outcomes, str):
        require_choice("outcomes", outcomes, SUPPORTS)
        if not callable(location):
            raise InputError(f"outcomes is {outcomes!r}, so {_LOCATION_REMEDY}")
    else:
        outcomes = as_floats("outcomes", outcomes)
        if outcomes.ndim != 1 or not 2 <= len(outcomes) <= MAX_NODES:
            raise InputError(f"outcomes must list from 2 to {MAX_NODES} numbers")
    if not isinstance(nodes, int) or not 16 <= nodes <= MAX_NODES:
        raise InputError(f"nodes is {nodes!r}; give a whole number from 16 to {MAX_NODES}")
    groups = tuple((x,) if isinstance(x, str) else tuple(x) for x in subspaces)
    held = {name: as_floats(name, x) for name, x in (reference or {}).items()}
    if groups and (sorted(sum(groups, ())) != sorted(held) or not all(groups)):
        raise InputError(
            f"subspaces has {sorted(sum(groups, ()))} and reference has {sorted(held)}; put each "
            "parameter in one subspace, and give each a reference value"
        )
    return JeffreysPrior(log_likelihood, outcomes, location, groups, held, nodes)


@functools.partial(jax.jit, static_argnums=0)
def _information(prior: JeffreysPrior, parameters: Any) -> tuple[Array, Array]:
    return _fisher(prior, parameters, lambda free: free)


@functools.partial(jax.jit, static_argnums=0)
def _log_density(prior: JeffreysPrior, parameters: Any) -> tuple[Array, Array]:
    if not prior.subspaces:
        matrix, total = _fisher(prior, parameters, lambda free: free)
        return _log_root(matrix), total
    if not isinstance(parameters, dict) or parameters.keys() != prior.reference.keys():
        raise InputError(f"give the parameters as a dictionary of {', '.join(prior.reference)}")
    held = jax.tree.map(jnp.asarray, prior.reference)
    blocks = [
        _fisher(prior, {name: parameters[name] for name in names}, lambda free: held | free)
        for names in prior.subspaces
    ]
    return sum(_log_root(x) for x, _ in blocks), _worst(jnp.stack([x for _, x in blocks]))


def _fisher(
    prior: JeffreysPrior, free: Any, completed: Callable[[Any], Any]
) -> tuple[Array, Array]:
    """Return the information on the free parameters, and the total probability farthest from 1."""
    flat, unravel = ravel_pytree(free)
    fixed = lax.stop_gradient(flat)

    def terms(flat: Array, points: Array) -> Array:
        parameters = completed(unravel(flat))
        return jax.vmap(lambda x: jnp.asarray(prior.log_likelihood(parameters, x)))(points)

    points, weights = _quadrature(prior, completed(unravel(fixed)), flat.dtype)
    logs = terms(fixed, points)
    if points.ndim > 1 and logs.shape != points.shape:
        raise InputError(
            f"log_likelihood gave shape {logs.shape[1:]} for x of shape {points.shape[1:]}; "
            "return a term for each observation, not their sum"
        )
    points, weights = (
        lax.broadcast_in_dim(x, logs.shape, range(x.ndim)) for x in (points, weights)
    )
    # An outcome that cannot occur would give 0 × ∞, so the likeliest one stands in for it.
    masses = weights * jnp.exp(logs)
    matters = masses > 0
    likeliest = jnp.take_along_axis(points, jnp.where(matters, masses, 0).argmax(0)[None], 0)
    points = jnp.where(matters, points, likeliest)
    masses = jnp.where(matters, weights, 0.0) * jnp.exp(terms(flat, points))
    scores = jax.jacfwd(terms)(flat, points).reshape(-1, len(flat))
    totals = masses.sum(0, keepdims=True)
    matrix = scores.T @ ((masses / totals).reshape(-1, 1) * scores)
    total = _worst(totals)
    is_whole = jnp.abs(total - 1) < (_TOLERANCE if flat.dtype == jnp.float64 else 1e-2)
    return jnp.where(is_whole, matrix, jnp.nan), total


def _worst(totals: Array) -> Array:
    return totals.ravel()[jnp.abs(totals - 1).argmax()]


def _quadrature(prior: JeffreysPrior, parameters: Any, dtype: Any) -> tuple[Array, Array]:
    """Return outcomes and their weights, with the nodes on the first axis."""
    if not isinstance(prior.outcomes, str) or prior.location is None:
        return jnp.asarray(prior.outcomes, dtype), jnp.ones(len(prior.outcomes), dtype)
    found = prior.location(parameters)
    if (len(found) if isinstance(found, tuple | list) else np.shape(found)[:1]) not in (2, (2,)):
        raise InputError(f"the location is not a pair; {_LOCATION_REMEDY}")
    place = jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in found))
    centre, width = (x[None] for x in place)
    index = jnp.arange(prior.nodes, dtype=dtype).reshape(-1, *[1] * place[0].ndim)
    if prior.outcomes == "counts":  # a wide law is smooth, so every so many counts stand for all
        first = jnp.floor(jnp.maximum(centre - 12 * width, 0))
        stride = jnp.ceil((centre + 24 * width + 30 - first) / prior.nodes)
        return first + stride * index, stride + 0 * index
    relative = jnp.minimum(width / centre, 1.0)
    reach = 24.0 if prior.outcomes == "real" else jnp.arcsinh(80 / relative)
    step = 2 * reach / (prior.nodes - 1)
    t = index * step - reach
    if prior.outcomes == "real":
        return centre + width * jnp.sinh(t), width * jnp.cosh(t) * step
    points = centre * jnp.exp(relative * jnp.sinh(t))
    return points, points * relative * jnp.cosh(t) * step


def _log_root(matrix: Array) -> Array:
    """Return ½ ln det F, after scaling F so that rounding can be told from information."""
    diagonal = jnp.diagonal(matrix)
    scales = jnp.sqrt(diagonal)
    inverse, logarithm = invert((matrix / scales[:, None] / scales[None])[..., None])
    inflation = jnp.diagonal(inverse[..., 0])
    is_regular = ((inflation > 0) & (inflation * jnp.finfo(matrix.dtype).eps < 1e-2)).all()
    found = jnp.where(is_regular, (logarithm[0] + jnp.log(diagonal).sum()) / 2, -jnp.inf)
    return jnp.where(jnp.isfinite(matrix).all(), found, jnp.nan)
