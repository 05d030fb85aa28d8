"""On a GPU: agreement with the CPU, and the rates of toys, a study and the (k, λ) scan.

python bench/gpu.py [--quick]
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from timing import design, print_header, print_row, warm_seconds

import dubio
from dubio.study.config import Study
from dubio.study.run import run_study

SHAPES = np.geomspace(0.3, 30, 256)
TOLERANCE = 1e-6  # far above rounding, and far below a different maximum


def scan():
    toy = dubio.simulate(1, design(10, 0.3), 0.0, 1)
    return partial(dubio.scan, np.array(toy.values[0]), np.array(toy.errors[0]), SHAPES, SHAPES)


def wilks_study(toys: int) -> Study:
    errors = design(10, 0.3).errors.tolist()
    return Study(errors=errors, epsilon=0.3, methods="wilks", toys=toys, widths=0)


def results() -> dict:
    """Return the same numbers on any device."""
    plain, top = design(10, 0.3), dubio.read("example:top-mass")
    known = dubio.independent(np.zeros(10), plain.errors, dubio.ErrorOnError(1, 1), stat=1)
    checks = {
        "q, N = 10": lambda: dubio.toy_likelihood_ratios(1, plain, 0.0, 10**6),
        "q, stat + syst": lambda: dubio.toy_likelihood_ratios(1, known, 0.0, 10**5),
        "q, top mass": lambda: dubio.toy_likelihood_ratios(1, top, 172.5, 20_000),
        "ln p at 5σ": lambda: np.log(dubio.tail_probability(1, plain, 33.0).p_value),
        "a study's coverage": lambda: run_study(wilks_study(10**7)).results[0]["coverage"],
        "the scan's means and widths": lambda: (lambda x: [x.mean, x.std])(scan()()),
    }
    return {name: np.ravel(check()) for name, check in checks.items()}


def agreement() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        file, environment = Path(folder) / "cpu", os.environ | {"JAX_PLATFORMS": "cpu"}
        with subprocess.Popen([sys.executable, __file__, "--store", file], env=environment):
            ours = results()
        theirs = pickle.loads(file.read_bytes())
    print_header("against the CPU", "numbers", "median difference", "largest", "above 1e-6")
    are_equal = True
    for name, own in ours.items():
        differences = np.nan_to_num(np.abs(own - theirs[name]), nan=np.inf)
        apart = int((differences > TOLERANCE).sum())
        are_equal &= apart <= 1e-4 * len(own)
        print_row(
            name,
            f"{len(own):,}",
            f"{np.median(differences):.0e}",
            f"{differences.max():.0e}",
            apart,
        )
    return are_equal


def rates(is_quick: bool) -> None:
    print_header("float64, warm, median of five", "toys", "seconds", "millions a second")

    def row(name: str, count: int, call) -> None:
        (seconds,) = warm_seconds({name: call}).values()
        print_row(name, f"{count:,}", f"{seconds:.3g}", f"{count / seconds / 1e6:.3g}")

    cases = [(10, 0.3)] + ([] if is_quick else [(10, 0.5), (3, 0.5), (30, 0.5)])
    for size, epsilon in cases:
        count, model = 2**27 if size <= 10 else 2**24, design(size, epsilon)
        ratios = partial(dubio.toy_likelihood_ratios, 1, model, 0.0, count)
        row(f"toys, N = {size}, ε = {epsilon}", count, ratios)
    top = dubio.read("example:top-mass")
    row("top-mass toys", 2**19, partial(dubio.toy_likelihood_ratios, 1, top, 172.5, 2**19))

    def stored_study() -> None:
        with tempfile.TemporaryDirectory() as folder:
            run_study(wilks_study(2**28), folder)

    row("a study of Wilks coverage, with its shards", 2**28, stored_study)
    row("points of the (k, λ) scan, N = 10", len(SHAPES) ** 2, scan())
    peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    print(f"\nThe device's memory peaked at {peak / 1e9:.1f} GB.")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    if "--store" in sys.argv:
        Path(sys.argv[-1]).write_bytes(pickle.dumps(results()))
    elif jax.default_backend() == "cpu":
        sys.exit('JAX finds no GPU; pip install "dubio[cuda]"')
    else:
        are_equal = agreement()
        rates("--quick" in sys.argv)
        sys.exit(0 if are_equal else "The GPU and the CPU disagree.")
