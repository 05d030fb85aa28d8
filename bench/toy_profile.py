"""Where a toy's time goes at N = 10 and ε = 0.3, on one core, against that core's arithmetic."""

# ruff: noqa: E402
import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library counts the cores

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import design, print_header, print_row, warm_seconds

import dubio
from dubio.fitting.search import polish, race
from dubio.model.likelihood import product_deviance
from dubio.numerics.batching import tuned_jit
from dubio.toys.ensembles import block_size, draw_block

BLOCKS = 200


def main() -> None:
    model = jax.tree.map(jnp.asarray, design(10, 0.3))
    size, words = block_size(model), jnp.array([1, 2], jnp.uint32)

    def drawn(start):
        experiments, toys, *_ = draw_block(model, jnp.zeros(1), words, start, size, "cowan", 1)
        return experiments.prepared(toys)

    def ratios(terms, best):
        return product_deviance(terms, jnp.stack([0 * best, best]))

    def whole(start, depth):
        terms = drawn(start)
        if depth == 0:
            return terms.values.sum(0) + terms.precision.sum(0)
        best = race(terms) if depth == 1 else polish(terms, race(terms))[0]
        return ratios(terms, best) if depth == 3 else best

    starts = size * jnp.arange(BLOCKS, dtype=jnp.uint32)
    programs = [tuned_jit(partial(jax.lax.map, partial(whole, depth=x))) for x in range(4)]
    square = np.ones((1500, 1500))
    calls = {depth: partial(x, starts) for depth, x in enumerate(programs)}
    calls["all"] = partial(dubio.toy_likelihood_ratios, 1, model, 0.0, BLOCKS * size)
    times = warm_seconds(calls | {"product": lambda: square @ square})
    print_header("stage", "ns a toy")
    parts = np.diff([0, *(times[x] for x in range(4))]) / BLOCKS / size * 1e9
    for name, time in zip(("draw", "race", "polish", "q"), parts, strict=True):
        print_row(name, f"{time:.0f}")
    print_row("toy_likelihood_ratios", f"{times['all'] / BLOCKS / size * 1e9:.0f}")
    peak = 2 * len(square) ** 3 / times["product"] / 1e9
    print(f"\nA float64 matrix product does {peak:.0f} operations a ns.")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
