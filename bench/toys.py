"""Toy fits a second, beside the baselines, all warm and in one run.

python bench/toys.py [--no-iminuit]
"""

import resource
import sys
from functools import partial

import jax
import numpy as np
from timing import design, print_header, print_row, warm_seconds

import dubio
from dubio.numerics.batching import core_count

CASES = [(3, 0.5), (10, 0.3), (10, 0.5), (30, 0.5), (7, 1.0), (100, 0.2)]


def compare(size: int, epsilon: float, with_iminuit: bool) -> None:
    import baselines

    model, key = design(size, epsilon), jax.random.key(1)
    errors = np.array(model.errors)
    scale = max(core_count() // 2, 1) if jax.default_backend() == "cpu" else 32
    count = int(2**23 / size / max(1, size / 20))
    inside = jax.jit(dubio.toy_likelihood_ratios, static_argnums=3)
    runs = {
        "dubio": (partial(dubio.toy_likelihood_ratios, key, model, 0.0), count * scale),
        "jit": (partial(inside, key, model, 0.0), count * scale),
        "numba": (partial(baselines.numba_ratios, errors, epsilon), count * core_count() // 4),
        "vmap": (partial(baselines.vmap_ratios, errors, epsilon), count * scale // 32),
    }
    if with_iminuit:
        runs["iminuit"] = (partial(baselines.iminuit_ratios, errors, epsilon), 1000)
    calls = {name: partial(run, toys) for name, (run, toys) in runs.items()}
    rates = {name: runs[name][1] / time / 1e6 for name, time in warm_seconds(calls).items()}
    cells = (f"{rates[x]:.3g} ({rates['dubio'] / rates[x]:.1f}×)" for x in list(runs)[2:])
    means = " / ".join(f"{np.mean(calls[name]()):.3f}" for name in ("dubio", "numba"))
    print_row(size, epsilon, f"{rates['dubio']:.3g}", f"{rates['jit']:.3g}", *cells, means)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    dubio.toy_likelihood_ratios(1, design(10, 0.5), 0.0, 10**7).block_until_ready()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes
    print(f"Ten million toys at N = 10: the process peaked at {peak:.0f} MB.")
    with_iminuit = "--no-iminuit" not in sys.argv
    print("Millions of toys a second; in brackets, how many times faster dubio is.")
    others = ["Numba", "plain vmap"] + ["iminuit, one core"] * with_iminuit
    print_header("N", "ε", "dubio", "inside jit", *others, "mean q, dubio / Numba")
    for size, epsilon in CASES:
        compare(size, epsilon, with_iminuit)


if __name__ == "__main__":
    main()
