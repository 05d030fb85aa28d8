"""Agreement with gvm-combinations on random problems: the fit, and Bartlett's interval and test.

That package descends once, from the plain mean. Its results are compared where it has met no
singular matrix and has reached dubio's minimum, and its ends where its profile there is global.
"""

from typing import NamedTuple

import numpy as np
from gvm import gvm_combination
from timing import print_header, print_row

import dubio

SIZE, PROBLEMS, CL = 6, 35, 0.6827
SAME_DEVIANCE = 2e-3  # Minuit's own goal is 4e-4


class Comparison(NamedTuple):
    is_singular: bool
    gain: float = np.nan  # its least Q above dubio's
    mu: float = np.nan  # the differences, with lengths in half-widths
    ends: float = np.nan  # NaN where its profile is not the global one
    goodness: float = np.nan


def random_matrix(rng: np.random.Generator) -> np.ndarray:
    factors = rng.normal(size=(SIZE, 3 if rng.random() < 0.15 else SIZE + 3))  # some are singular
    covariance = factors @ factors.T
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def random_model(rng: np.random.Generator, outlier: float) -> dubio.Correlated:
    """Return four sources: one known, one with a scale for each measurement, and two shared."""

    def source(name: str, epsilon, per_measurement: bool = False) -> dubio.Source:
        shifts = rng.uniform(0.2, 1.2, SIZE) * rng.choice([-1, 0, 1], SIZE, p=[0.15, 0.1, 0.75])
        kinds = "none", "full", rng.uniform(0.1, 0.9), random_matrix(rng)
        correlation = "none" if per_measurement else kinds[rng.integers(4)]
        return dubio.Source(name, shifts, correlation, dubio.ErrorOnError.from_epsilon(epsilon))

    known = np.diag(rng.uniform(0.3, 1.0, SIZE) ** 2)
    sources = [source(name, rng.uniform(0.05, 0.5)) for name in ("first", "second")]
    sources += [source("certain", 0.0), source("own", rng.uniform(0.05, 0.5, SIZE), True)]
    quoted = dubio.correlated(np.zeros(SIZE), known, sources)
    values = np.linalg.cholesky(quoted.covariance) @ rng.normal(size=SIZE)
    values[0] += outlier * quoted.total_errors[0]
    return dubio.correlated(values, known, sources)


def compare(model: dubio.Correlated) -> Comparison:
    try:
        combination, is_padded = gvm_combination(model)
    except np.linalg.LinAlgError:
        return Comparison(True)
    # Rounding decides whether it pads a singular matrix, fails, or inverts it.
    if is_padded or any(np.linalg.cond(x) > 1e12 for x in combination.C_inv.values()):
        return Comparison(True)
    theirs, ours = combination.fit(), dubio.fit(model)
    interval = dubio.interval(model, CL, "bartlett")
    assert ours.converged
    assert interval.converged
    gain, width = 2 * theirs.nll - ours.deviance, (interval.upper - interval.lower) / 2
    if gain > SAME_DEVIANCE:
        return Comparison(False, gain)
    try:
        ends = np.array(combination.confidence_interval(width / 2, max_iter=30, cl_val=CL)[:2])
    except RuntimeError:  # its profile jumps across the threshold
        ends = np.full(2, np.nan)
    is_global = np.isfinite(ends).all() and all(
        combination.likelihood_ratio(end) < dubio.likelihood_ratio(model, end) + SAME_DEVIANCE
        for end in ends
    )
    piece = interval.pieces[np.argmax(interval.pieces[:, 1] > ours.mu)]  # it reports no others
    return Comparison(
        False,
        gain,
        abs(theirs.mu - ours.mu) / width,
        np.abs(ends - piece).max() / width if is_global else np.nan,
        abs(combination.goodness_of_fit() / dubio.goodness_of_fit(model, "bartlett").statistic - 1),
    )


def main() -> None:
    print(f"N = {SIZE}, four sources, ε from 0.05 to 0.5. Differences are the largest found.")
    print_header(
        "outlier",
        "problems",
        "singular matrix (gvm pads or fails)",
        "gvm's minimum worse (by ΔQ up to)",
        "dubio's worse",
        "compared",
        "Δμ / half-width",
        "gvm's profile not global",
        "Δend / half-width",
        "Δ goodness of fit, relative",
    )
    rng = np.random.default_rng(1)
    for outlier in (0, 5, 10):
        found = Comparison(
            *np.array([compare(random_model(rng, outlier)) for _ in range(PROBLEMS)]).T
        )
        compared, is_worse = np.isfinite(found.mu), found.gain > SAME_DEVIANCE
        print_row(
            f"{outlier}σ" if outlier else "none",
            PROBLEMS,
            int(found.is_singular.sum()),
            f"{is_worse.sum()} ({np.nanmax(found.gain):.2g})" if is_worse.any() else 0,
            np.sum(found.gain < -1e-8),
            compared.sum(),
            f"{np.nanmax(found.mu):.1g}",
            np.sum(compared & np.isnan(found.ends)),
            f"{np.nanmax(found.ends):.1g}",
            f"{np.nanmax(found.goodness):.1g}",
        )


if __name__ == "__main__":
    main()
