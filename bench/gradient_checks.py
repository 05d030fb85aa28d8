"""Every verb's derivatives, and both gradients of an expectation, beside finite differences."""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from timing import print_header, print_row

import dubio

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gradient_reference import CASES, discrepancies, ends, fits, summaries, toys

KINDS = ("whole", "stat + syst", "correlated")
KEYS, TOYS = 16, 10_000


def verbs(kinds) -> None:
    print_header("model", "verb", "cases", "forward", "reverse", "second")
    for kind in kinds:
        # A sampled posterior adapts its draws, so tests compare it with the quadrature instead.
        for verb in (fits, ends, toys, *([] if kind == "correlated" else [summaries])):
            cases = [x for x in CASES if kind != "whole" or "zero" not in x]
            cases = [x for x in cases if verb is not toys or "ε" not in x]
            worst = np.max(list(discrepancies(kind, verb, cases).values()), 0)
            print_row(kind, verb.__name__, len(cases), *(f"{x:.0e}" for x in worst))


def mean_square(epsilon, key, kind, ensemble, gradient="score", n=TOYS):
    law, errors, zeros = dubio.ErrorOnError.from_epsilon(epsilon), [0.7, 1, 2], np.zeros(3)
    if kind == "correlated":
        own = dubio.Source("own", errors, "none", law, per_measurement=True)
        shared = dubio.Source("shared", [1, 0.2, 0.5], "full", law)
        model = dubio.correlated(zeros, 0.09 * np.eye(3), [own, shared])
    else:
        model = dubio.independent(zeros, errors, law, stat=None if kind == "whole" else 0.3)

    def square(toys):
        return dubio.fit(toys).mu.clip(-3, 3) ** 2

    return dubio.expectation(key, square, model, 0.0, n, ensemble, gradient=gradient).mean


def expectations(kinds) -> None:
    print_header("d E[min(fit², 9)]/dε at 0.5", "ensemble", "differences", "score", "pathwise")
    for kind in kinds:
        for ensemble in ("cowan", "dagostini"):
            mean = partial(mean_square, kind=kind, ensemble=ensemble)
            keys = range(KEYS, 2 * KEYS)
            columns = [
                [(mean(0.53, x, n=4 * TOYS) - mean(0.47, x, n=4 * TOYS)) / 0.06 for x in keys]
            ]
            for gradient in ("score", "pathwise"):
                slope = jax.jit(jax.grad(partial(mean, gradient=gradient)))
                columns.append([slope(0.5, key) for key in range(KEYS)])
            errors = np.std(columns, 1, ddof=1) / KEYS**0.5
            cells = (f"{x:.2f} ± {y:.2f}" for x, y in zip(np.mean(columns, 1), errors, strict=True))
            print_row(kind, ensemble, *cells)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for check in (verbs, expectations):
        if sys.argv[1:2] in ([], [check.__name__]):
            check(sys.argv[2:] or KINDS)
