"""The cost of a batched fit's gradient, over that of the fit: both under jit, warm, in one run."""

import sys
from functools import partial

import jax
import numpy as np
from timing import design, general_designs, print_header, print_row, warm_seconds

import dubio


def summed_fit(model):
    return dubio.fit(model).mu.sum()


def summed_gradient(model):
    """Return the fit, and its gradient by every value, error, shift, correlation and law."""
    leaves, structure = jax.tree.flatten(model)
    reals = {i: x for i, x in enumerate(leaves) if x.dtype.kind == "f"}

    def function(reals):
        return summed_fit(structure.unflatten(reals.get(i, x) for i, x in enumerate(leaves)))

    return jax.value_and_grad(function)(reals)


def main(names) -> None:
    designs = {"whole errors, N = 3": design(3, 0.5), "whole errors, N = 10": design(10, 0.5)}
    designs |= {name: x for name, x in general_designs().items() if x.size < 50 or names}
    print_header("model, ε = 0.5", "fits", "µs a fit", "µs with its gradient", "ratio")
    for name, model in designs.items():
        if names and not any(x in name for x in names):
            continue
        count = 20_000 if isinstance(model, dubio.Independent) else 400_000 // model.size**2
        toys = dubio.simulate(1, model, np.zeros(model.parameter_shape), count)
        toys = jax.device_put(toys)
        calls = {
            "fit": partial(jax.jit(summed_fit), toys),
            "gradient": partial(jax.jit(summed_gradient), toys),
        }
        fit, gradient = (1e6 * x / count for x in warm_seconds(calls, rounds=3).values())
        print_row(name, count, f"{fit:.3g}", f"{gradient:.3g}", f"{gradient / fit:.2f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(sys.argv[1:])
