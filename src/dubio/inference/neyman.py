"""Neyman's construction on a grid, for any model of one parameter and one observed number."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError
from dubio.model.checks import require, require_choice, require_probability
from dubio.numerics.batching import over_batch, rows_within
from dubio.numerics.precision import Array, as_floats, float64_scope
from dubio.numerics.roots import bisect

ORDERINGS = ("feldman-cousins", "central", "upper")
MAX_CELLS = 50_000_000
_WORST_LOG_RATIO = -750.0


class Bounds(NamedTuple):
    """The ends of intervals. Both are NaN where an interval is empty."""

    lower: Array
    upper: Array

    @property
    def is_empty(self) -> Array:
        return self.lower != self.lower


@dataclasses.dataclass(frozen=True, eq=False)
class Belt:
    """Which of the K `outcomes` each of the P `parameters` accepts."""

    parameters: np.ndarray
    outcomes: np.ndarray
    accepted: np.ndarray  # (P, K)
    probability: np.ndarray  # of each parameter's accepted outcomes
    bounds: tuple[float, float]
    is_density: bool
    is_cut: np.ndarray  # (2, P): whether the grid ends too soon below, or above, to rank outcomes

    def interval(self, observed: Any) -> Bounds:
        """Return the hull of the accepting parameters, out to the next grid points or bounds."""
        observed = as_floats("observed", observed)
        middles = (self.outcomes[1:] + self.outcomes[:-1]) / 2
        index = np.searchsorted(middles, observed)
        is_known = self.outcomes[index] == observed
        if self.is_density:
            is_known = (observed >= self.outcomes[0]) & (observed <= self.outcomes[-1])
        require("observed", observed.ravel(), is_known.ravel(), "it is not among the outcomes")
        low, high = self.bounds
        below = np.append(low, np.where(self.is_cut[0], low, self.parameters))
        above = np.append(np.where(self.is_cut[1], high, self.parameters), high)
        ends = below[self.accepted.argmax(0)], above[-1 - self.accepted[::-1].argmax(0)]
        return Bounds(*(np.where(self.accepted.any(0), x, np.nan)[index] for x in ends))


def belt(
    log_likelihood: Callable[[Array, Array], Array],
    parameters: Any,
    outcomes: Any,
    *,
    cl: float = 0.9,
    ordering: str = "feldman-cousins",
    density: bool = False,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Belt:
    """Return the confidence belt of `log_likelihood(parameter, outcome)`, which must broadcast.

    It is a normalised log probability, or with `density` a log density. `bounds` are the physical
    ones of the parameter. "central" and "upper" take the outcome to grow with the parameter, and
    "feldman-cousins" ranks by the ratio to the likeliest parameter on the grid. An interval's end
    becomes the bound unless the grid reaches the best fits of the outcomes accepted there.

    >>> from scipy.stats import binom
    >>> chance = lambda p, k: binom.logpmf(k, 10, p)
    >>> made = belt(chance, np.linspace(0, 1, 1001), range(11), ordering="central", bounds=(0, 1))
    >>> np.round(made.interval(3), 3)
    array([0.087, 0.607])
    """
    require_choice("ordering", ordering, ORDERINGS)
    level = as_floats("cl", cl)
    if level.ndim:
        raise InputError("cl has several entries; a belt takes one level")
    require_probability("cl", level)
    parameters, outcomes = _grid("parameters", parameters), _grid("outcomes", outcomes)
    shape = len(parameters), len(outcomes)
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(f"the grid is {shape[0]} by {shape[1]}; the limit is {MAX_CELLS} cells")
    limits = as_floats("bounds", bounds)
    if limits.shape != (2,) or np.isnan(limits).any():
        raise InputError(f"bounds is {bounds!r}; give two numbers, such as (0, np.inf)")
    low, high = limits.tolist()
    if not low <= parameters[0] <= parameters[-1] <= high:
        raise InputError(f"the parameters reach beyond the bounds {bounds}")
    with float64_scope():
        table = log_likelihood(*np.broadcast_arrays(parameters[:, None], outcomes[None]))
    table = as_floats("log_likelihood", table)
    if table.shape != shape:
        raise InputError(f"log_likelihood gave shape {table.shape} for arguments of shape {shape}")
    masses = np.exp(table) * (np.gradient(outcomes) if density else 1.0)
    totals = masses.sum(1)
    is_whole = np.abs(totals - 1) < 1e-3 * min(level, 1 - level)
    if not is_whole.all():
        row = np.argmin(is_whole)
        raise InputError(
            f"at the parameter {parameters[row]:g} the outcomes have a probability of "
            f"{totals[row]:.9g}; give all outcomes, finely enough, and a normalised likelihood"
        )
    with np.errstate(invalid="ignore"):
        ratios = np.where(masses > 0, table - table.max(0), -np.inf)
    accepted = np.asarray(
        over_batch(
            _accepted,
            shape[:1],
            (masses, ratios, np.full(shape[0], level)),
            block=min(rows_within(2**15, shape[1]), 256),
            blocks_per_call=4,
            ordering=ordering,
        )
    )
    # An outcome that fits best beyond the grid ranks too high, and crowds out the others.
    is_open = np.abs(limits - parameters[[0, -1]]) > 1.5 * np.diff(parameters)[[0, -1]]
    fits_beyond = (table.argmax(0) == np.array([[0], [shape[0] - 1]])) & is_open[:, None]
    is_cut = (fits_beyond @ accepted.T) & (ordering == "feldman-cousins")
    probability = masses.sum(1, where=accepted)
    return Belt(parameters, outcomes, accepted, probability, (low, high), density, is_cut)


def _grid(name: str, numbers: Any) -> np.ndarray:
    grid = as_floats(name, numbers)
    if grid.ndim != 1 or len(grid) < 2 or not np.isfinite(grid).all() or np.diff(grid).min() <= 0:
        raise InputError(f"{name} must be a list of at least two finite numbers, ascending")
    return grid


def _accepted(masses: Array, ratios: Array, cl: Array, *, ordering: str) -> Array:
    if ordering == "feldman-cousins":

        def is_enough(least: Array) -> Array:
            return jnp.sum(masses, 1, where=ratios >= least[:, None]) >= cl

        least = bisect(is_enough, jnp.full_like(cl, _WORST_LOG_RATIO), jnp.ones_like(cl))
        return ratios >= least[:, None]
    up_to = jnp.cumsum(masses, 1)
    spare = up_to[:, -1:] - cl[:, None]
    if ordering == "upper":
        return up_to > spare
    return (up_to > spare / 2) & (up_to[:, -1:] - up_to + masses > spare / 2)
