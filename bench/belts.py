"""Feldman-Cousins belts and coverage maps, beside vectorised SciPy and the usual loop."""

import numpy as np
from scipy import stats
from timing import print_header, print_row, seconds, warm_seconds

from dubio import counting

CL = 0.9
SIGNALS, BACKGROUNDS = np.arange(0, 50, 0.005), np.linspace(0, 10, 11)  # the paper's step
COUNTS = np.arange(100)  # just enough for the largest mean
SAMPLED = 100  # the loop takes one signal in so many, and its time is scaled up


def scipy_belt(background):
    """Return the probabilities (signals, counts), and which counts each signal accepts."""
    masses = stats.poisson.pmf(COUNTS, SIGNALS[:, None] + background)
    ratios = masses / stats.poisson.pmf(COUNTS, np.maximum(COUNTS, background))
    order = np.argsort(-ratios, 1, kind="stable")
    ranked = np.take_along_axis(masses, order, 1)
    accepted = np.empty(masses.shape, bool)
    np.put_along_axis(accepted, order, np.cumsum(ranked, 1) - ranked < CL, 1)
    return masses, accepted


def scipy_belts():
    accepted = np.array([scipy_belt(background)[1] for background in BACKGROUNDS])
    return accepted.argmax(2), COUNTS[-1] - accepted[..., ::-1].argmax(2)


def scipy_map():
    """Invert each belt, and sum the probabilities of the counts whose interval holds the signal."""
    rows = []
    for masses, accepted in map(scipy_belt, BACKGROUNDS):
        inside = np.maximum.accumulate(accepted) & np.maximum.accumulate(accepted[::-1])[::-1]
        rows.append(np.sum(masses, 1, where=inside))
    return np.array(rows)


def looped_belts():
    """Sort the counts for one signal at a time. A coverage map needs this, and more."""
    for background in BACKGROUNDS:
        best = stats.poisson.pmf(COUNTS, np.maximum(COUNTS, background))
        for signal in SIGNALS[::SAMPLED]:
            masses, accepted, total = stats.poisson.pmf(COUNTS, signal + background), [], 0.0
            for count in np.argsort(-masses / best):
                accepted.append(count)
                total += masses[count]
                if total >= CL:
                    break


def our_belts():
    return counting.poisson_belt(SIGNALS, BACKGROUNDS[:, None], cl=CL)


def our_map():
    def rule(counts):
        return counting.poisson_interval(counts, BACKGROUNDS[:, None], cl=CL, monotonic=False)

    return counting.exact_coverage(rule, SIGNALS, SIGNALS + BACKGROUNDS[:, None])


def main():
    differing = np.sum(np.array(our_belts()) != scipy_belts(), (0, 1))[1:].sum()
    gaps = np.abs(our_map() - scipy_map())[:, 1:]  # at no signal, SciPy's sort splits the ties
    loop = SAMPLED * seconds(looped_belts)
    print_header("Task", "dubio", "Vectorised SciPy", "Ratio", "Loop", "Ratio", "Agreement")
    for task, ours, theirs, agreement in (
        ("belts", our_belts, scipy_belts, f"{differing} edges differ"),
        ("coverage map", our_map, scipy_map, f"{np.mean(gaps < 1e-9):.2%} of points within 1e-9"),
    ):
        mine, other = warm_seconds({"ours": ours, "theirs": theirs}).values()
        print_row(
            f"{task}, {len(BACKGROUNDS)} × {len(SIGNALS)}",
            f"{1e3 * mine:.1f} ms",
            f"{1e3 * other:.0f} ms",
            f"{other / mine:.0f}",
            f"{loop:.1f} s",
            f"{loop / mine:.0f}",
            agreement,
        )


if __name__ == "__main__":
    main()
