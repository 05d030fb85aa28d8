"""A method's running totals, whose size does not depend on the number of experiments."""

import math

import numpy as np

from dubio.study.methods import Outcome

_BINS = 2**14
_RANGE = 16.0  # of asinh(estimate / scale), either side of zero


class Tally:
    def __init__(self, levels: int, scale: float) -> None:
        self.scale = scale
        self.failed = 0
        self.covered = np.zeros(levels)
        self.histogram = np.zeros(_BINS, np.int64)

    def add(self, outcome: Outcome) -> None:
        is_good = np.isfinite(outcome.estimates)
        self.failed += int((~is_good).sum())
        self.covered += outcome.covered.sum(1, where=is_good)
        position = (np.arcsinh(outcome.estimates[is_good] / self.scale) + _RANGE) * (
            _BINS / 2 / _RANGE
        )
        self.histogram += np.bincount(np.clip(position, 0, _BINS - 1).astype(int), minlength=_BINS)

    def summary(self, level: int) -> dict[str, float]:
        """Return the coverage and the bias. A failed experiment covers nothing.

        The bias is a median because, with heavy tails, an estimate may have no mean.
        """
        count = int(self.histogram.sum())
        toys = count + self.failed
        coverage = float(self.covered[level]) / toys
        # Half of Wilson's interval, which is not zero when every experiment agrees.
        coverage_error = math.sqrt(toys * coverage * (1 - coverage) + 0.25) / (toys + 1)
        low = middle = high = math.nan
        if count:
            ranks = count / 2 + math.sqrt(count) / 2 * np.array([-1, 0, 1])
            low, middle, high = self._estimates_at(ranks)
        return {
            "toys": toys,
            "failed": self.failed,
            "coverage": coverage,
            "coverage_error": coverage_error,
            "bias": middle,
            "bias_error": (high - low) / 2 if count > 1 else math.nan,
        }

    def _estimates_at(self, ranks: np.ndarray) -> list[float]:
        occupied = np.flatnonzero(self.histogram)
        counts = self.histogram[occupied]
        bins = np.interp(ranks, np.cumsum(counts) - counts / 2, occupied + 0.5)
        return (self.scale * np.sinh(bins * (2 * _RANGE / _BINS) - _RANGE)).tolist()
