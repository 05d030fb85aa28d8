"""Coverage of a non-linear model's intervals in Cowan's ensemble, by computing each interval.

Usage: custom_coverage.py [EXPERIMENTS [FIRST [DESIGN]]]. Each experiment has toys of its own, at a
precision of 0.1 and 2000 at most a point, so the errors of the ends average out.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import print_header, print_row

import dubio

TIMES = np.linspace(0, 4, 8)
ROUGH = {"precision": 0.1, "toys": 2000}
TRUTH = {"amplitude": 10.0, "lifetime": 1.5}


def decay(p):
    return p["amplitude"] * jnp.exp(-TIMES / p["lifetime"])


def designs() -> dict:
    law, zeros = dubio.ErrorOnError.from_epsilon(0.5), np.zeros(len(TIMES))
    sources = [dubio.Source("gain", 0.6 * np.exp(-TIMES / 4), 0.5, law)]
    sources += [dubio.Source("background", 0.4, "full", law)]
    return {
        "whole": dubio.independent(zeros, np.linspace(0.8, 0.4, len(TIMES)), law),
        "correlated": dubio.correlated(zeros, 0.3**2 * np.eye(len(TIMES)), sources),
    }


def main(count: int = 1000, first: int = 0, only: str | None = None) -> None:
    methods = ("toys", "bartlett", "wilks")
    print_header("Errors, ε = 0.5", "Experiments", *(f"{x}: covered, failed" for x in methods))
    for name, data in designs().items():
        if only not in (None, name):
            continue
        model = dubio.custom_model(decay, {"amplitude": 5.0, "lifetime": 1.0}, data)
        toys = dubio.simulate(1, model, TRUTH, count, first=first).data
        tally = np.zeros((len(methods), 2), int)
        for i in range(count):
            toy = model.with_data(row(toys, i))
            for j, method in enumerate(methods):
                found = dubio.interval(
                    toy, method=method, parameters="lifetime", key=1000 + first + i, **ROUGH
                )
                lower, upper = found.pieces.T
                covers = (lower <= TRUTH["lifetime"]) & (TRUTH["lifetime"] <= upper)
                tally[j] += covers.any(), np.isnan(found.lower)
        print_row(name, count, *(f"{x} ({x / count:.1%}), {failed}" for x, failed in tally))


def row(toys, index: int):
    """Return one toy. What the toys share has no axis for them."""
    count = len(toys.values)
    return jax.tree.map(lambda x: x[index] if x.ndim == 2 and len(x) == count else x, toys)


if __name__ == "__main__":
    main(*(int(x) if x.isdigit() else x for x in sys.argv[1:]))
