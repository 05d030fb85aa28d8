"""Flat-prior posteriors of many independent datasets, from programs that know nothing of N.

`posterior` compiles its whole quadrature for each N, and pays for every masked entry. Here only one
measurement's density is compiled. The host places the panels, and sums over each dataset's own
measurements. So nothing here can be traced or differentiated.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.polynomial import legendre

from dubio.bayes.convolution import convolve, factors_of
from dubio.bayes.quadrature import NODES, ORDER, WEIGHTS
from dubio.errors import Status
from dubio.model.independent import Independent
from dubio.model.likelihood import term_deviance
from dubio.model.terms import make_terms
from dubio.numerics.batching import over_batch

_TO_SERIES = legendre.legvander(NODES, ORDER - 1) * np.outer(WEIGHTS, np.arange(ORDER) + 0.5)
_PARTS = 8  # panels to a stretch, whose nodes then fill one block of `convolve`
_FIRST_ENDS = np.array([1.4, 3.0, 7.0, np.inf])  # in t, on either side of an anchor
_APART = 3.0  # a measurement so many of its errors from the best fit is an anchor
_REACH = 2e9  # in extents of the data; beyond it the tails are pure powers
_TOLERANCE = 2e-4  # on a generous error bound: quantiles come out within 1e-4 of the width
_LOOSEST_TOLERANCE = 1e-3
_NEGLIGIBLE = 30.0  # a fall in the density's logarithm
_MAX_ROUNDS = 12
_MAX_SPLITS = 200  # for one dataset, in one round
_PAIRS = 2**14  # of a stretch and a measurement, evaluated at a time
_ROUNDING = float(np.finfo(float).eps)


class Summaries(NamedTuple):
    """Where they do not exist, the mean is NaN and `std` is infinite."""

    mean: np.ndarray
    std: np.ndarray
    quantiles: np.ndarray  # (probabilities, datasets)
    status: np.ndarray


class _Panels(NamedTuple):
    """Ranges of μ = anchor + width × sinh t, each in one dataset."""

    owner: np.ndarray
    anchor: np.ndarray
    width: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def take(self, index: Any) -> "_Panels":
        return _Panels(*(x[index] for x in self))

    def cut_at(self, ends: np.ndarray) -> "_Panels":
        """Return the stretches, each of `_PARTS` panels, with these ends in t."""
        parts = self.take(np.arange(len(ends)).repeat(_PARTS))
        return parts._replace(low=ends[:, :-1].ravel(), high=ends[:, 1:].ravel())

    def offsets(self, places: np.ndarray) -> np.ndarray:
        """Return μ − anchor at these places in [−1, 1], of shape (panels, places)."""
        t = self.low[:, None] + (self.high - self.low)[:, None] * (places + 1) / 2
        return self.width[:, None] * np.sinh(t)


def summarise_ragged(model: Independent, best: np.ndarray, probabilities: np.ndarray) -> Summaries:
    """Return the posterior of each row of a valid, concrete model, given its finite best fit."""
    with np.errstate(all="ignore"):  # an overflow ends in the status
        model, unit = _standardised(model, best)
        doubt = 2 * model.eoe.epsilon_squared
        exponent = np.sum(1 + 1 / np.maximum(doubt, _ROUNDING**2), 1, where=model.mask)
        decay = exponent - 1 - np.arange(3)[:, None]  # of the integrals of 1, x and x²
        exists = decay > 64 * _ROUNDING
        panels, edges = _first_panels(model)
        floor = np.minimum(probabilities, 1 - probabilities).min()
        panels, heights, status = _refined(model, panels, exists, floor)

        integrals = _integrands(panels, heights) @ WEIGHTS
        tails = _tails(panels, heights, edges, exponent) / np.where(exists, decay, np.inf)[:, None]
        totals = np.add.reduceat(integrals, _starts(panels.owner), 1) + tails.sum(1)
        mean, square = totals[1:] / totals[0]
        std = np.sqrt(square - mean**2)
        quantiles = _quantiles(panels, heights, tails[0], edges, decay[0], probabilities)
        is_finite = np.isfinite(quantiles).all(0) & (np.isfinite(std) | ~exists[2])
        status = np.where(is_finite, status, Status.NOT_FINITE)
        numbers = (
            np.where(exists[1], best + mean * unit, np.nan),
            np.where(exists[2], std * unit, np.inf),
            best + quantiles * unit,
        )
        mean, std, quantiles = (np.where(status == Status.CONVERGED, x, np.nan) for x in numbers)
    return Summaries(mean, std, quantiles, status)


def _standardised(model: Independent, best: np.ndarray) -> tuple[Independent, np.ndarray]:
    """Centre on the best fit, in units of the least error. An error that is all known is whole."""
    unit = np.min(model.total_errors, 1, where=model.mask, initial=np.inf)
    law = jax.tree.map(lambda x: np.broadcast_to(x, model.mask.shape), model.eoe)
    errors = model.errors * np.sqrt(law.variance_scale)
    stat = np.zeros_like(errors) if model.stat is None else model.stat
    is_doubted = (errors > 0) & (law.epsilon_squared > 0)
    errors, stat = np.where(is_doubted, errors, np.hypot(errors, stat)), stat * is_doubted
    values = np.where(model.mask, model.values - best[:, None], 0.0)
    values, errors, stat = (x / unit[:, None] for x in (values, errors, stat))
    law = law.from_epsilon_squared(np.where(is_doubted & model.mask, law.epsilon_squared, 0.0))
    return Independent(values, errors, law, model.mask, stat), unit


def _first_panels(model: Independent) -> tuple[_Panels, np.ndarray]:
    """Give each anchor a stretch, halfway to its neighbours. Also return the outer ends (2, G)."""
    doubt = 2 * model.eoe.epsilon_squared
    cores = np.asarray(model.stat) ** 2 + model.errors**2 / (1 + doubt)
    is_apart = model.mask & (model.values**2 > _APART**2 * cores)
    owner = np.concatenate([np.arange(len(cores)), np.nonzero(is_apart)[0]])
    anchor = np.concatenate([np.zeros(len(cores)), model.values[is_apart]])
    order = np.lexsort((anchor, owner))
    owner, anchor = owner[order], anchor[order]
    gaps = model.values[owner] - anchor[:, None]
    variances = cores[owner] + (doubt / (1 + doubt))[owner] * gaps**2
    width = np.sum(1 / variances, 1, where=model.mask[owner]) ** -0.5

    knee = np.max(model.total_errors / np.sqrt(doubt.clip(1e-3, 1)), 1, where=model.mask, initial=0)
    reach = _REACH * (np.ptp(model.values, axis=1) + knee)
    first = _starts(owner)
    last = np.append(first[1:], len(owner)) - 1
    left, right = np.diff(anchor, prepend=0) / 2, np.diff(anchor, append=0) / 2
    left[first], right[last] = reach, reach
    shares = np.arange(1, len(_FIRST_ENDS) + 1) / len(_FIRST_ENDS)
    below, above = (
        np.minimum(np.arcsinh(x / width)[:, None] * shares, _FIRST_ENDS) for x in (left, right)
    )
    ends = np.hstack([-below[:, ::-1], np.zeros((len(owner), 1)), above])
    panels = _Panels(owner, anchor, width, ends[:, 0], ends[:, -1]).cut_at(ends)
    return panels, np.array([anchor[first] - reach, anchor[last] + reach])


def _refined(
    model: Independent, panels: _Panels, exists: np.ndarray, floor: float
) -> tuple[_Panels, np.ndarray, np.ndarray]:
    """Return accurate panels in order, the log density at their nodes, and each status."""
    logs = _log_density(model, panels)
    for remaining in reversed(range(_MAX_ROUNDS)):
        owner, starts = panels.owner, _starts(panels.owner)
        top = np.maximum.reduceat(logs.max(1), starts)
        heights, noise = logs - top[owner, None], _ROUNDING * np.abs(top)
        series = _integrands(panels, heights) @ _TO_SERIES[:, [0, -2, -1]]
        sizes, errors = np.abs(series[..., 0]), np.abs(series[..., 1:]).sum(-1) / 2
        allowed = sizes + floor * np.add.reduceat(sizes, starts, 1)[:, owner]
        allowed *= np.clip(64 * noise, _TOLERANCE, _LOOSEST_TOLERANCE)[owner]
        is_bad = ((errors > allowed) & exists[:, owner]).any(0) | _may_hide_peak(heights)
        bad_count = np.add.reduceat(is_bad, starts)
        is_split = is_bad & ((bad_count <= _MAX_SPLITS) & (noise < _LOOSEST_TOLERANCE))[owner]
        if not (remaining and is_split.any()):
            break
        split = panels.take(is_split)
        parts = split.cut_at(np.linspace(split.low, split.high, _PARTS + 1, axis=1))
        index = np.arange(len(owner)).repeat(np.where(is_split, _PARTS, 1))
        panels, logs, is_new = panels.take(index), logs[index], is_split[index]
        panels.low[is_new], panels.high[is_new] = parts.low, parts.high
        logs[is_new] = _log_density(model, parts)
    status = np.where(bad_count > 0, Status.STEP_LIMIT, Status.CONVERGED)
    return panels, heights, np.where(noise < _LOOSEST_TOLERANCE, status, Status.UNRESOLVED)


def _may_hide_peak(heights: np.ndarray) -> np.ndarray:
    """A peak between two nodes may escape the integrals, but it shows in the logarithm."""
    padded = np.pad(heights, ((0, 0), (1, 1)), "edge")
    falls = heights - np.array([padded[:, :-2], padded[:, 2:]])
    steepest = falls.max(0)
    return ((falls.min(0) >= 0) & (steepest > 2) & (heights + steepest > -_NEGLIGIBLE)).any(1)


def _log_density(model: Independent, panels: _Panels) -> np.ndarray:
    """Return it at the nodes of whole stretches, up to a constant for each dataset."""
    stretches, offsets = panels.take(slice(None, None, _PARTS)), panels.offsets(NODES[None])
    offsets = offsets.reshape(len(stretches.owner), -1)
    logs, step = np.empty_like(offsets), max(_PAIRS // model.size, 1)
    for part in (slice(start, start + step) for start in range(0, len(logs), step)):
        stretch, column = np.nonzero(model.mask[stretches.owner[part]])
        entries = stretches.owner[part][stretch], column
        gaps = model.values[entries] - stretches.anchor[part][stretch]
        terms = gaps[:, None] - offsets[part][stretch]
        is_whole = np.asarray(model.stat)[entries] == 0
        for kernel, is_chosen in ((_student, is_whole), (_convolved, ~is_whole)):
            if (chosen := np.flatnonzero(is_chosen)).size:
                chosen = np.resize(chosen, max(chosen.size, 2))  # one alone would compile anew
                own = jax.tree.map(lambda x, at=entries, i=chosen: x[at][i], model)
                terms[chosen] = over_batch(kernel, chosen.shape, (own, terms[chosen]), block=128)
        logs[part] = np.add.reduceat(terms, _starts(stretch))
    return logs.reshape(-1, ORDER)


def _student(entries: Independent, residuals: Any) -> Any:
    terms = make_terms(dataclasses.replace(entries, stat=None))
    return -term_deviance(jax.tree.map(lambda x: x[:, None], terms), residuals) / 2


def _convolved(entries: Independent, residuals: Any) -> Any:
    return convolve(factors_of(make_terms(entries)), residuals)[0]


def _integrands(panels: _Panels, heights: np.ndarray) -> np.ndarray:
    """Return the density times 1, x and x², per unit of a panel's own coordinate in [−1, 1]."""
    offsets = panels.offsets(NODES[None])
    stretch = np.hypot(offsets, panels.width[:, None]) * (panels.high - panels.low)[:, None] / 2
    density, x = np.exp(heights) * stretch, panels.anchor[:, None] + offsets
    return np.array([density, density * x, density * x * x])


def _tails(
    panels: _Panels, heights: np.ndarray, edges: np.ndarray, exponent: np.ndarray
) -> np.ndarray:
    """Return |x| times the integrands at the outer ends, as (3, 2, G), from the outermost nodes."""
    first = _starts(panels.owner)
    outer, nodes = np.array([first, np.roll(first, -1) - 1]), np.array([[0], [-1]])
    places = (panels.anchor[:, None] + panels.offsets(NODES[None, [0, -1]]))[outer, nodes]
    density = np.exp(heights[outer, nodes] - exponent * np.log(edges / places))
    return np.array([density * np.abs(edges) * edges**power for power in range(3)])


def _quantiles(
    panels: _Panels,
    heights: np.ndarray,
    tails: np.ndarray,
    edges: np.ndarray,
    decay: np.ndarray,
    probabilities: np.ndarray,
) -> np.ndarray:
    """Find each quantile's panel, and bisect the integral of its series, or solve in the tail."""
    series = _integrands(panels, heights)[0] @ _TO_SERIES
    owner, starts, masses = panels.owner, _starts(panels.owner), 2 * series[:, 0]
    total = np.add.reduceat(masses, starts) + tails.sum(0)
    position = np.arange(len(owner)) - starts[owner]
    table = np.zeros((len(total), position.max() + 2))
    table[:, 0], table[owner, position + 1] = tails[0], masses
    before = table.cumsum(1)[owner, position]
    found = []
    for probability in probabilities:
        target = probability * total
        index = starts + np.maximum(np.add.reduceat(before < target[owner], starts) - 1, 0)
        integral, place = legendre.legint(series[index].T, lbnd=-1), np.zeros(len(total))
        for step in 0.5 ** np.arange(1, 45):
            shortfall = target - before[index] - legendre.legval(place, integral, tensor=False)
            place += step * np.sign(shortfall)
        inside = panels.anchor[index] + panels.take(index).offsets(place[:, None])[:, 0]
        growth = tails / (total * np.array([[probability], [1 - probability]]))
        found.append(np.select(list(growth > 1), list(edges * growth ** (1 / decay)), inside))
    return np.array(found)


def _starts(owners: np.ndarray) -> np.ndarray:
    """Return where each run of equal owners begins."""
    return np.flatnonzero(np.diff(owners, prepend=-1))
