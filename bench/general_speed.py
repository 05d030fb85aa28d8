"""The top mass beside gvm-combinations, and general toys beside Numba: warm, in one run."""

from functools import partial

import baselines
import jax
import numpy as np
from gvm import gvm_top_mass
from timing import (
    general_designs,
    many_sources,
    print_header,
    print_row,
    seconds,
    source_arrays,
    warm_seconds,
)

import dubio

FITS = 20_000


def top_mass() -> None:
    model = dubio.read("example:top-mass")
    peer = gvm_top_mass()
    toys = dubio.simulate(1, model, 172.5, FITS)
    ours = warm_seconds(
        {
            "batch": partial(dubio.fit, toys),
            "one": partial(dubio.fit, model),
            "toys": partial(dubio.toy_likelihood_ratios, 1, model, 172.5, FITS),
            "bartlett": partial(dubio.interval, model, method="bartlett"),
            "calibrated": partial(dubio.interval, model),
            "peer": lambda: peer.minimize().mu,
        },
        rounds=3,
    )
    peer_interval = seconds(peer.confidence_interval)
    print_header("top mass, eight sources", "dubio", "gvm-combinations", "ratio")
    for name, time, other in (
        ("a fit in a batch of toys", ours["batch"] / FITS, ours["peer"]),
        ("one fit", ours["one"], ours["peer"]),
        ("a toy's q: the draw and two fits", ours["toys"] / FITS, 2 * ours["peer"]),
        ("Bartlett interval", ours["bartlett"], peer_interval),
        ("calibrated interval, against its Bartlett one", ours["calibrated"], peer_interval),
    ):
        print_row(name, f"{1e3 * time:.3g} ms", f"{1e3 * other:.0f} ms", f"{other / time:.0f}×")


def known_errors() -> None:
    print_header("N", "ε", "dubio, millions a second", "Numba", "ratio", "mean q, dubio / Numba")
    for size, epsilon in ((10, 0.3), (10, 0.5), (3, 0.5), (30, 0.5)):
        stat, syst, count = np.ones(size), np.geomspace(0.5, 2, size), 2**22 // size // size * 8
        law = dubio.ErrorOnError.from_epsilon(epsilon)
        model = dubio.independent(np.zeros(size), syst, law, stat=stat)
        calls = {
            "dubio": partial(dubio.toy_likelihood_ratios, 1, model, 0.0, count),
            "numba": partial(baselines.numba_known_ratios, stat, syst, epsilon, count // 4),
        }
        times = warm_seconds(calls, rounds=3)
        ours, other = count / times["dubio"] / 1e6, count // 4 / times["numba"] / 1e6
        means = " / ".join(f"{np.mean(call()):.3f}" for call in calls.values())
        print_row(size, epsilon, f"{ours:.3g}", f"{other:.3g}", f"{ours / other:.1f}×", means)


def shared_sources() -> None:
    titles = "dubio, µs a toy", "Numba", "Numba, one start", "mean q of the three"
    print_header("design", *titles)
    one_source = "stat 1, one source with ρ = 0.5, N = 10"
    for name, model, count in (
        ("top mass, eight sources", dubio.read("example:top-mass"), 20_000),
        ("4 sources, N = 6", many_sources(6, 4, stat=0.2), 100_000),
        (one_source, general_designs()[one_source], 100_000),
        ("5 sources, N = 12", many_sources(12, 5, stat=1.0), 20_000),
    ):
        arrays = source_arrays(model)
        calls = {"dubio": partial(dubio.toy_likelihood_ratios, 1, model, 0.0, count)} | {
            inflated: partial(baselines.numba_correlated_ratios, *arrays, inflated, count)
            for inflated in (len(model.doubted), 0)
        }
        ours, *others = (1e6 * x / count for x in warm_seconds(calls, rounds=3).values())
        means = " / ".join(f"{np.mean(call()):.3f}" for call in calls.values())
        print_row(name, f"{ours:.3g}", *(f"{x:.3g} ({x / ours:.1f}×)" for x in others), means)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    known_errors()
    shared_sources()
    top_mass()
