"""Thousands of separate averages, of any sizes, from a handful of compiled programs."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from dubio.bayes.ragged import summarise_ragged
from dubio.errors import Status
from dubio.fitting.asymmetric import at_fitted_errors
from dubio.fitting.averages import pdg_average
from dubio.fitting.fit import fit
from dubio.inference.interval import MAX_CALIBRATED_SIZE, interval
from dubio.inference.ties import tied_fit
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, independent
from dubio.numerics.batching import core_count

MAX_GROUP_SIZE = MAX_CALIBRATED_SIZE
# The sizes that groups are padded to, and how many groups go into one call.
_FITTED_TOGETHER = {8: 1024, 40: 128, 150: 1, MAX_GROUP_SIZE: 1}
_AVERAGED_TOGETHER = {40: 4096, MAX_GROUP_SIZE: 256}
_CALIBRATED_ALONE = dict.fromkeys((10, 20, 40, 80, 200, MAX_GROUP_SIZE), 1)

Columns = dict[str, np.ndarray]  # one entry for each group


class Averages(NamedTuple):
    columns: Columns  # one entry for each average, the most changed first
    epsilon: float | None  # None where the rows have their own
    doubt: str
    caveats: list[str]  # those that hold for all


class Groups(NamedTuple):
    """R measurements, group after group. Errors have shape (2, R), upper then lower."""

    sizes: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # the doubted ones
    stat: np.ndarray | None
    epsilon: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @property
    def is_asymmetric(self) -> np.ndarray:
        parts = [self.errors] if self.stat is None else [self.errors, self.stat]
        return np.logical_or.reduceat(np.any([x[0] != x[1] for x in parts], 0), self.starts)


class _Batch(NamedTuple):
    """Some groups at one size, with their upper errors and with their lower ones."""

    upper: Independent
    lower: Independent
    is_asymmetric: np.ndarray

    def model(self) -> Independent:
        if not self.is_asymmetric.any():
            return self.upper
        with np.errstate(over="ignore"):  # it ends in that group's status
            fitted = at_fitted_errors(self.upper, self.lower)
        return jax.tree.map(
            lambda *x: np.where(self.is_asymmetric[:, None], *x), fitted, self.upper
        )


def average_all(groups: Groups, cl: float) -> dict[str, Columns]:
    """Return each group's best fit, posterior and PDG average, under the names of `combine`."""
    everything = np.arange(len(groups.sizes))
    with ThreadPoolExecutor(core_count() + 2) as pool:  # some wait for another's compiling
        usual = _submit(pool, lambda x: _usual(x, cl), groups, everything, _AVERAGED_TOGETHER)
        doubted = _submit(pool, lambda x: _doubted(x, cl), groups, everything, _FITTED_TOGETHER)
        return doubted() | usual()


def calibrate_some(groups: Groups, chosen: np.ndarray, cl: float, seed: int) -> Columns:
    """Return the intervals calibrated by toys, for the chosen groups in ascending order."""

    def calibrated(batch: _Batch) -> Columns:
        found = interval(batch.model(), cl, key=seed)
        pieces = np.isfinite(found.pieces[..., 0]).sum(-1)
        columns = {"lower": found.lower, "upper": found.upper, "piece_count": pieces}
        return columns | {"monte_carlo_error": found.monte_carlo_error, "status": found.status}

    with ThreadPoolExecutor(core_count()) as pool:
        return _submit(pool, calibrated, groups, chosen, _CALIBRATED_ALONE)()


def _submit(
    pool: ThreadPoolExecutor,
    job: Callable[[_Batch], Any],
    groups: Groups,
    chosen: np.ndarray,
    together: dict[int, int],
) -> Callable[[], Any]:
    """Start a job on each batch. Return a function that waits, and joins the results in order."""
    starts, is_asymmetric = groups.starts, groups.is_asymmetric

    def run(members: np.ndarray, size: int) -> Any:
        upper, lower = _padded(groups, starts[members], groups.sizes[members], size)
        return jax.device_get(job(_Batch(upper, lower, is_asymmetric[members])))

    # Asymmetric errors take many fits, so such groups go together, and first.
    chosen = chosen[np.argsort(~is_asymmetric[chosen], kind="stable")]
    batches = sorted(_batches(chosen, groups.sizes, together), key=lambda x: x[0])
    futures = [pool.submit(run, members, size) for _, members, size in batches]
    order = np.argsort(np.concatenate([members for _, members, _ in batches]))
    return lambda: jax.tree.map(
        lambda *parts: np.concatenate(parts)[order], *(x.result() for x in futures)
    )


def _batches(
    chosen: np.ndarray, sizes: np.ndarray, together: dict[int, int]
) -> Iterator[tuple[int, np.ndarray, int]]:
    """Yield each batch's turn among those of its size, its members, and that size."""
    kinds = np.searchsorted(list(together), sizes[chosen])
    for kind, (size, most) in enumerate(together.items()):
        if (members := chosen[kinds == kind]).size:
            for turn, part in enumerate(np.array_split(members, math.ceil(members.size / most))):
                yield turn, part, size


def _padded(
    groups: Groups, starts: np.ndarray, sizes: np.ndarray, size: int
) -> Sequence[Independent]:
    mask = np.arange(size) < sizes[:, None]
    rows = starts[:, None] + np.arange(size) * mask
    law = ErrorOnError.from_epsilon(groups.epsilon[rows])
    return [
        independent(
            groups.values[rows],
            groups.errors[side, rows],
            law,
            stat=None if groups.stat is None else groups.stat[side, rows],
            mask=mask,
        )
        for side in (0, 1)
    ]


def _doubted(batch: _Batch, cl: float) -> dict[str, Columns]:
    model = batch.model()
    best = jax.device_get(fit(model))
    numbers, status = np.full((5, len(best.mu)), np.nan), best.status.copy()
    if (is_fitted := best.status == Status.CONVERGED).any():
        found = summarise_ragged(
            jax.tree.map(lambda x: x[is_fitted], model),
            best.mu[is_fitted],
            np.array([0.5, (1 - cl) / 2, (1 + cl) / 2]),
        )
        numbers[:, is_fitted] = *found.quantiles, found.mean, found.std
        status[is_fitted] = found.status
    posterior = dict(zip(("value", "lower", "upper", "mean", "std"), numbers, strict=True))
    return {
        "cowan": {"value": best.mu, "tied_value": tied_fit(model, best.mu), "status": best.status},
        "bayesian": posterior | {"status": status},
    }


def _usual(batch: _Batch, cl: float) -> dict[str, Columns]:
    sides = batch.upper.total_errors, batch.lower.total_errors
    found = jax.device_get(pdg_average(batch.upper.values, *sides, mask=batch.upper.mask))
    sigmas = ndtri((1 + cl) / 2)
    return {
        "pdg": {
            "value": found.mean,
            "lower": found.mean - sigmas * found.lower_error,
            "upper": found.mean + sigmas * found.upper_error,
            "upper_error": found.upper_error,
            "lower_error": found.lower_error,
            "scale_factor": found.scale_factor,
            "status": found.status,
        }
    }
