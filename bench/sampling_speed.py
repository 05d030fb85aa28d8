"""Effective draws of μ a second: `dubio.sample` beside NUTS on the model with explicit ω.

Both are warm, in float64, and include their warm-up. NumPyro's whole run is one compiled call, with
its chains in turn or vectorised, whichever is faster. One estimator gives both sample sizes.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS
from timing import print_header, print_row, seconds

import dubio
from dubio.sampling.diagnostics import diagnose

CHAINS, WARMUP, DRAWS, SEEDS = 4, 500, 2000, 5


def plain_independent(model: dubio.Independent):
    centre, unit = np.median(model.values), model.errors.min()
    values, errors = (model.values - centre) / unit, model.errors / unit
    law = distributions.Gamma(model.eoe.shape[0], model.eoe.rate[0]).expand([model.size])

    def plain():
        mu = numpyro.sample("mu", flat())
        omega = numpyro.sample("omega", law)
        numpyro.sample("y", distributions.Normal(mu, errors / jnp.sqrt(omega)), obs=values)

    return plain


def plain_correlated(model: dubio.Correlated):
    doubted = np.stack([source.unit_covariance for source in model.doubted])
    known, values = model.covariance - doubted.sum(0), model.values - np.median(model.values)
    shapes = np.concatenate([source.eoe.shape for source in model.doubted])

    def plain():
        mu = numpyro.sample("mu", flat())
        omega = numpyro.sample("omega", distributions.Gamma(shapes, shapes))
        covariance = known + jnp.tensordot(1 / omega, doubted, 1)
        law = distributions.MultivariateNormal(jnp.full(model.size, mu), covariance)
        numpyro.sample("y", law, obs=values)

    return plain


def flat():
    return distributions.ImproperUniform(distributions.constraints.real, (), ())


def nuts(plain, over_chains):
    def chain(key):
        mcmc = MCMC(NUTS(plain), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()["mu"]

    @jax.jit
    def run(key):
        return over_chains(chain, jax.random.split(key, CHAINS))

    return lambda seed: run(jax.random.key(seed))


def vectorised(chain, keys):
    return jax.vmap(chain)(keys)


def rates(samplers: dict) -> dict:
    """Return the median of each. They take turns, so that a busy moment hits them all alike."""
    found = {name: [] for name in samplers}
    for seed in range(SEEDS + 1):
        for name, sampler in samplers.items():
            draws = []
            time = seconds(lambda: draws.append(sampler(seed)) or draws)  # noqa: B023
            found[name].append(diagnose(np.asarray(draws[0]))[1] / time)
    return {name: np.median(x[1:]) for name, x in found.items()}


def cases() -> dict:
    errors = np.geomspace(1, 4, 10)
    values = errors * np.random.default_rng(0).standard_t(2, 10)
    ten = dubio.independent(values, errors, dubio.ErrorOnError.from_epsilon(0.5))
    top = dubio.read("example:top-mass")
    return {
        "whole errors, N = 10, ε = 0.5": (ten, plain_independent(ten)),
        "top mass, eight sources": (top, plain_correlated(top)),
    }


def samplers_for(model, plain) -> dict:
    return {
        "dubio": lambda seed: dubio.sample(seed, model).by_chain["mu"],
        "in turn": nuts(plain, jax.lax.map),
        "vectorised": nuts(plain, vectorised),
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print_header("Model", "dubio", "NumPyro, in turn", "NumPyro, vectorised", "Ratio to the faster")
    for name, case in cases().items():
        ours, *theirs = rates(samplers_for(*case)).values()
        print_row(name, *(f"{x:,.0f}" for x in (ours, *theirs)), f"{ours / max(theirs):.1f}")
