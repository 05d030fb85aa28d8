"""Totals over toys. They add up from shard to shard, and do not grow with the number of toys."""

import base64
import dataclasses
import math
import zlib
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from dubio.inference.tail import TailSums, tail_sums
from dubio.numerics.precision import Array
from dubio.study.methods import Outcome
from dubio.study.plan import Plan

TAIL = "tail"  # stands for a method among the failures
_BINS = 2**14
_RANGE = 16.0  # of asinh(estimate / scale), either side of zero
_LISTED_FAILURES = 10


@dataclasses.dataclass
class Tally:
    """One grid point's totals. Floating-point sums are exact only if added in one order."""

    toys: int
    scale: float
    failed: np.ndarray  # (methods, tested values)
    accepted: np.ndarray  # (methods, tested values, levels)
    histograms: Any  # (methods, bins) of the estimates, dense or sparse
    widths: np.ndarray  # (methods, levels, the leading toys)
    tails: np.ndarray  # (fields of TailSums, thresholds)
    # For each method, tested value and status but CONVERGED: the count, and the first toys.
    troubles: dict[tuple[str, float, int], tuple[int, list[int]]]

    @classmethod
    def empty(cls, plan: Plan, scale: float) -> Self:
        methods, tested, levels = len(plan.methods), len(plan.tested), len(plan.study.cl)
        return cls(
            0,
            scale,
            np.zeros((methods, tested), np.int64),
            np.zeros((methods, tested, levels)),
            np.zeros((methods, _BINS), np.int64),
            np.zeros((methods, levels, 0)),
            np.zeros((len(TailSums._fields), len(plan.study.tail or ()))),
            {},
        )

    def add_outcome(self, method: int, tested: int, outcome: Outcome) -> None:
        failed, accepted, histogram = jax.device_get(_totals(*outcome[:2], self.scale))
        if outcome.covered.dtype != bool:  # XLA's rounding would depend on the number of cores
            accepted = np.sum(outcome.covered, 1, where=np.isfinite(outcome.estimates))
        self.failed[method, tested] += failed
        self.accepted[method, tested] += accepted
        if tested == 0:
            self.histograms[method] += histogram

    def add_tail(self, ratios: Array, weights: Array, thresholds: list[float]) -> None:
        self.tails += np.array(jax.device_get(tail_sums(ratios, weights, np.array(thresholds))))

    def add_status(self, method: str, tested: float, status: Array, first: int) -> None:
        if status.any():
            status = np.asarray(status)
            for code in np.unique(status[status != 0]).tolist():
                toys = first + np.flatnonzero(status == code)
                self._note((method, tested, code), len(toys), toys[:_LISTED_FAILURES].tolist())

    def merge(self, later: Self) -> None:
        self.toys += later.toys
        self.failed += later.failed
        self.accepted += later.accepted
        self.histograms += later.histograms
        self.tails += later.tails
        if later.widths.size:
            self.widths = np.concatenate([self.widths, later.widths], -1)
        for kind, trouble in later.troubles.items():
            self._note(kind, *trouble)

    def _note(self, kind: tuple[str, float, int], count: int, toys: list[int]) -> None:
        before, listed = self.troubles.get(kind, (0, []))
        self.troubles[kind] = before + count, (listed + toys)[:_LISTED_FAILURES]

    def as_stored(self) -> dict[str, Any]:
        """Return the totals as JSON takes them, with each array compressed."""
        stored = {
            name: _packed(x) if isinstance(x, np.ndarray) else x for name, x in vars(self).items()
        }
        return stored | {"troubles": [[*kind, *rest] for kind, rest in self.troubles.items()]}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        fields: Any = {
            name: _unpacked(x) if isinstance(x, dict) else x for name, x in stored.items()
        }
        return cls(
            **fields | {"troubles": {tuple(x[:3]): tuple(x[3:]) for x in stored["troubles"]}}
        )

    def fraction(self, count: float) -> tuple[float, float]:
        """Return a share of the toys, and half of Wilson's interval, which is never zero."""
        share = float(count) / self.toys
        return share, math.sqrt(self.toys * share * (1 - share) + 0.25) / (self.toys + 1)

    def median_estimate(self, method: int) -> tuple[float, float]:
        """Return the median and its error. With heavy tails, an estimate may have no mean."""
        row = csr_array(self.histograms[method : method + 1]).sorted_indices()
        occupied, counts = row.indices, row.data
        if (count := int(counts.sum())) == 0:
            return math.nan, math.nan
        ranks = count / 2 + math.sqrt(count) / 2 * np.array([-1, 0, 1])
        bins = np.interp(ranks, np.cumsum(counts) - counts / 2, occupied + 0.5)
        low, middle, high = (self.scale * np.sinh(bins * (2 * _RANGE / _BINS) - _RANGE)).tolist()
        return middle, (high - low) / 2 if count > 1 else math.nan

    def median_width(self, method: int, level: int) -> float:
        widths = self.widths[method, level]
        found = widths[~np.isnan(widths)]
        return float(np.median(found)) if len(found) else math.nan


@jax.jit
def _totals(estimates: Array, covered: Array, scale: Array) -> tuple[Array, Array, Array]:
    """Reduce on the device that holds the outcome. A failed toy accepts nothing."""
    is_good = jnp.isfinite(estimates)
    size = jnp.abs(estimates / scale).astype(jnp.float32)  # whose logarithm is vectorised
    position = jnp.copysign(jnp.log(size + jnp.sqrt(size**2 + 1)), estimates.astype(jnp.float32))
    bins = jnp.clip(jnp.floor(position * (_BINS / 2 / _RANGE)) + _BINS // 2, 0, _BINS - 1)
    bins = jnp.where(is_good, bins, _BINS).astype(jnp.int32)
    histogram = jnp.zeros(_BINS + 1, jnp.int32).at[bins].add(1, mode="promise_in_bounds")
    return histogram[-1], jnp.where(is_good[None], covered, False).sum(1), histogram[:-1]


def _packed(array: np.ndarray) -> dict[str, Any]:
    """Keep only the entries that are not zero, since most bins of a histogram are empty."""
    places = np.flatnonzero(array)
    gaps, entries = np.diff(places, prepend=0), array.ravel()[places]
    kind = "<i8" if array.dtype.kind == "i" else "<f8"
    content = zlib.compress(gaps.astype("<i8").tobytes() + entries.astype(kind).tobytes(), 1)
    return {"shape": array.shape, "type": kind, "entries": base64.b64encode(content).decode()}


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    gaps, entries = np.frombuffer(
        zlib.decompress(base64.b64decode(stored["entries"])), "<i8"
    ).reshape(2, -1)
    array = np.zeros(stored["shape"], stored["type"])
    array.reshape(-1)[gaps.cumsum()] = entries.view(stored["type"])
    return array
