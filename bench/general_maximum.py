"""How often a batched fit or a toy misses the minimum, for known errors and correlated sources.

The reference for correlated models descends from 100 random scales. For stat + syst it descends
from twelve points in every gap between the measurements.

python bench/general_maximum.py [DESIGN ...]
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import general_designs, print_header, print_row

import dubio
from dubio.fitting import descents
from dubio.fitting.search import descend
from dubio.model.likelihood import deviance
from dubio.model.system import centre, over_systems, system_of
from dubio.model.terms import standardise
from dubio.numerics.batching import over_batch

STARTS = 100
TOYS = 2000


def random_starts(system):
    system = centre(system).system
    shape = (STARTS, *system.rows.rank.shape)
    chance, size, coin = jax.random.uniform(jax.random.key(0), (3, *shape))
    starts = jnp.where(coin < chance[:, :1], 12 * size, 0.0) * (system.rows.doubt > 0)
    return descents.descend(system, starts, jnp.ones(shape[::2], bool), 1e-4).deviances.min(0)


def every_gap(model):
    terms = standardise(model).terms
    values = jnp.sort(terms.values, 0)
    starts = values[:-1] + jnp.diff(values, axis=0) * jnp.linspace(0, 1, 12)[:, None, None]
    return deviance(terms, descend(terms, starts.reshape(-1, values.shape[1]), 1e-6)[0]).min(0)


def least_deviance(models):
    if isinstance(models, dubio.Independent):
        return over_batch(every_gap, models.batch_shape, (models,), block=16, blocks_per_call=8)
    return over_systems(random_starts, system_of(models), models.batch_shape, block=16)


def misses(model, ensemble, count):
    """Return the misses of `fit`, of the toys' q, and of `fit` with every residual tripled."""
    zero = np.zeros(model.parameter_shape)
    toys = dubio.simulate(1, model, zero, count, ensemble)
    least, found = least_deviance(toys), dubio.fit(toys)
    ratios = dubio.toy_likelihood_ratios(1, model, zero, count, ensemble)
    exact = dubio.likelihood_ratio(toys, zero) + np.maximum(found.deviance - least, 0)
    tripled = dataclasses.replace(toys, values=3 * toys.values)
    gaps = (
        found.deviance - least,
        abs(ratios - exact),
        dubio.fit(tripled).deviance - least_deviance(tripled),
    )
    return np.array([np.sum(~(gap < 1e-3)) for gap in gaps])


def main():
    jax.config.update("jax_enable_x64", True)
    epsilons = (0.3, 0.5, 1.0)
    print("Misses by over 0.001, and failures: `fit` / toys / `fit` with tripled residuals.")
    print_header("design", "toys a cell", *(f"ε = {x:g}" for x in epsilons))
    for name, model in general_designs().items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        count = (
            TOYS
            * (10 if isinstance(model, dubio.Independent) else 1)
            // (100 if model.size > 30 else 1)
        )
        cells = [
            sum(
                misses(dubio.with_epsilon(model, x), ensemble, count)
                for ensemble in ("cowan", "dagostini")
            )
            for x in epsilons
        ]
        print_row(name, f"{2 * count:,}", *(" / ".join(map(str, cell)) for cell in cells))


if __name__ == "__main__":
    main()
