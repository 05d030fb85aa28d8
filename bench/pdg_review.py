"""The whole Review of Particle Physics: how many stored averages are reproduced, and how fast.

With --baseline, the same numbers come from `posterior` on padded batches, and are compared.
"""

import sys
import time

import jax
import numpy as np
from timing import print_header, print_row

import dubio
from dubio.bayes.posterior import summarise
from dubio.combining import ranking
from dubio.io.grouped import read_grouped

CL = 0.6827
compilations = []


def timed(name: str, call):
    began, used, count = time.perf_counter(), time.process_time(), len(compilations)
    result = call()
    times = time.perf_counter() - began, time.process_time() - used
    print_row(name, *(f"{x:.1f}" for x in times), len(compilations) - count)
    return result


def padded_posteriors(rows) -> dict[str, np.ndarray]:
    """Use the general verbs, with each average padded to the next of a few sizes."""
    law, found = dubio.ErrorOnError.from_epsilon(0.5), {}
    for least, size in ((1, 4), (5, 10), (11, 33)):
        groups = {name: x for name, x in rows.groups.items() if least <= len(x) <= size}
        index = np.array([np.resize(x, size) for x in groups.values()])
        mask = np.array([np.arange(size) < len(x) for x in groups.values()])
        sides = (
            dubio.independent(rows.values[index], doubted[index], law, stat=stat[index], mask=mask)
            for doubted, stat in zip(rows.error + rows.syst, rows.stat, strict=True)
        )
        model = dubio.at_fitted_errors(*sides)
        quantiles = summarise(model, 0.5, (1 - CL) / 2, (1 + CL) / 2)[1]
        found |= dict(zip(groups, np.transpose([dubio.fit(model).mu, *quantiles]), strict=True))
    return found


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: (
            event.endswith("backend_compile_duration") and compilations.append(1)
        )
    )
    print_header("step", "seconds", "CPU seconds", "compilations")
    loaded = timed("load", lambda: read_grouped("pdg"))
    columns = timed("every average, first", lambda: ranking.ranked(loaded)).columns
    timed("every average, again", lambda: ranking.ranked(loaded))
    if "--baseline" in sys.argv:
        usual = timed("padded batches, first", lambda: padded_posteriors(loaded))
        usual = np.transpose([usual[name] for name in columns["group"]])
        names = ("cowan_value", "bayesian_value", "bayesian_lower", "bayesian_upper")
        gaps = np.abs(usual - [columns[name] for name in names]) / ((usual[3] - usual[2]) / 2)
        gaps[0, np.isfinite(columns["cowan_tied_value"])] = 0
        print(f"\nLargest gap, in half-widths: fit {gaps[0].max():.0e}, rest {gaps[1:].max():.0e}")
    is_missed = ~columns["stored_is_reproduced"]
    rescaled = sum("Rescaled" in x for x in columns["caveats"][is_missed])
    failed = np.sum([columns[f"{x}_status"] != "converged" for x in ("cowan", "bayesian", "pdg")])
    print(f"\nReproduced: {np.sum(~is_missed)} of {len(is_missed)} stored averages.")
    print(f"Of the other {is_missed.sum()}, {rescaled} have rescaled inputs.")
    print(f"Failed: {failed}. Tied maxima: {np.isfinite(columns['cowan_tied_value']).sum()}.")


if __name__ == "__main__":
    main()
