"""q(0) for Cowan's toys as one would compute it without dubio. None shares code with it."""

import functools

import jax
import jax.numpy as jnp
import numba
import numpy as np

compiled = functools.partial(numba.njit, fastmath=True, error_model="numpy")


@compiled
def inverse_likelihood(y, tightness, mu):
    """Return 1/L to the power 1/(k + ½): a product, so that ranking needs no logarithm."""
    result = 1.0
    for i in range(y.size):
        result *= 1.0 + tightness[i] * (y[i] - mu) * (y[i] - mu)
    return result


@compiled
def climb(y, tightness, mu):
    """Return the maximum above mu, by Newton's method with the curvature kept safely positive."""
    for _ in range(200):
        gradient, hessian, weights = 0.0, 0.0, 0.0
        for i in range(y.size):
            distance = y[i] - mu
            factor = 1.0 / (1.0 + tightness[i] * distance * distance)
            own = tightness[i] * factor
            weights += own
            gradient += own * distance
            hessian += own * (2.0 * factor - 1.0)
        move = gradient / max(hessian, 0.55 * weights)
        mu += move
        if weights * move * move < 1e-14:
            return mu
    return mu


@compiled(parallel=True)
def numba_ratios(errors, epsilon, count):
    """A parallel loop that climbs from every measurement of every toy."""
    shape, parts = 0.25 / epsilon**2, 64
    ratios = np.empty(count)
    for part in numba.prange(parts):
        y, tightness = np.empty_like(errors), np.empty_like(errors)
        for toy in range(count * part // parts, count * (part + 1) // parts):
            for i in range(errors.size):
                y[i] = errors[i] * np.random.standard_normal()
                tightness[i] = 0.5 / (errors[i] * errors[i] * np.random.standard_gamma(shape))
            least = 1e300
            for i in range(y.size):
                least = min(least, inverse_likelihood(y, tightness, climb(y, tightness, y[i])))
            ratios[toy] = (2 * shape + 1) * np.log(inverse_likelihood(y, tightness, 0.0) / least)
    return ratios


def iminuit_ratios(errors, epsilon, count):
    """One Migrad fit a toy, from the weighted mean, so it may stop at a local maximum."""
    from iminuit import Minuit

    shape, rng = 0.25 / epsilon**2, np.random.default_rng(0)

    def one():
        y, tightness = rng.normal(0, errors), 0.5 / (errors**2 * rng.gamma(shape, size=errors.size))

        def deviance(mu):
            return (2 * shape + 1) * np.log1p(tightness * (y - mu) ** 2).sum()

        minuit = Minuit(deviance, mu=np.average(y, weights=tightness))
        minuit.strategy, minuit.print_level = 0, -1
        return deviance(0.0) - minuit.migrad().fval

    return np.array([one() for _ in range(count)])


@functools.partial(jax.jit, static_argnums=2)
def vmap_ratios(errors, epsilon, count):
    """`jax.random.gamma`, and twenty reweighting steps from every measurement, under `vmap`."""
    shape = 0.25 / epsilon**2

    def one(key):
        first, second = jax.random.split(key)
        y = errors * jax.random.normal(first, errors.shape)
        tightness = 0.5 / (errors**2 * jax.random.gamma(second, shape, errors.shape))

        def deviance(mu):
            return (2 * shape + 1) * jnp.log1p(tightness * (y - mu) ** 2).sum()

        def reweight(_, mu):
            return jnp.average(y, weights=tightness / (1 + tightness * (y - mu) ** 2))

        ends = jax.vmap(lambda start: deviance(jax.lax.fori_loop(0, 20, reweight, start)))(y)
        return deviance(0.0) - ends.min()

    return jax.vmap(one)(jax.random.split(jax.random.key(0), count))
