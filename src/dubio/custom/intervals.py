"""The kernels of a curve's profile intervals: a threshold on q, and then the ends that it sets."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.custom.curve import Curve
from dubio.custom.experiments import CurveExperiments, truth_at
from dubio.custom.maxima import KEPT, Maxima
from dubio.custom.problem import Problem, problem_of
from dubio.custom.profile import WALL, Table, ends_of, holding
from dubio.errors import Status
from dubio.fitting.landmarks import Landmarks
from dubio.fitting.scales import ROUGH
from dubio.inference.calibration import Calibration, calibrate
from dubio.inference.dataset import Dataset
from dubio.inference.interval import (
    Interval,
    analytic_threshold,
    is_calibratable,
    not_differentiable,
)
from dubio.inference.thresholds import correlated_bartlett
from dubio.model.solution import solve_at
from dubio.model.status import downgrade, result_of
from dubio.model.system import System, diagonal_of
from dubio.numerics.precision import Array
from dubio.toys.budgets import Budget
from dubio.toys.ensembles import drawable

_RIVALRY = 20.0  # the rise of the deviance up to which a maximum is a start for every toy


class Threshold(NamedTuple):
    knots: Array
    levels: Array
    error: Array  # that its own Monte Carlo error gives an end
    is_precise: Array
    status: Array


def _last(index: Array, count: int) -> Array:
    """Return an order of the parameters that ends with `index`."""
    return (jnp.arange(count) + index + 1) % count


class _CurveDataset(Dataset):
    """Its profile is a table, and it is in the user's own units."""

    def truth_at(self, point: Array) -> Array:
        table: Any = self.profile
        experiments: Any = self.experiments
        distances = jnp.abs(table.nodes - point)
        nearest = jnp.argmin(jnp.where(table.ratios < WALL, distances, jnp.inf))
        held = holding(experiments.problem, experiments.order[-1])
        return truth_at(held, table.points[:, nearest, None])


def _dataset(system: System, curve: Curve, maxima: Maxima, index: Array, table: Table) -> Dataset:
    """Bartlett's corrections are those of the model that is linear at the fit."""
    problem, best = problem_of(system, curve)[0], maxima.points[:, :1]
    rows, count = problem.system.rows, problem.parameter_count
    order, linear = _last(index, count), problem.linearised(best)
    linear = linear.with_rows(design=linear.rows.design[:, order])
    factor, excess = correlated_bartlett(solve_at(linear, best[count:]), 1)
    freedom = jnp.maximum(rows.mask.sum() - count, 0)
    own: dict[str, Any] = {  # each has what `calibrate` reads of a linear model's
        "profile": table,
        "modes": maxima,
        "experiments": CurveExperiments(problem, order, 1, ROUGH, *_rivals(problem, maxima)),
    }
    return _CurveDataset(
        **own,
        landmarks=Landmarks(*jax.lax.sort(maxima.along(index))),
        spare_mode=None,
        best=best[index],
        least=maxima.deviance,
        bartlett_factor=factor[0],
        freedom=freedom,
        expected_least=freedom + excess[0],
        offset=jnp.zeros(1),
        basis=jnp.eye(1),
        epsilon_squared=rows.doubt / 2,
        ranks=rows.rank,
        status=maxima.status,
    )


def constant_threshold(
    system: System,
    curve: Curve,
    maxima: Maxima,
    index: Array,
    table: Table,
    cl: Array,
    is_corrected: Array,
) -> Threshold:
    level, status = analytic_threshold(
        _dataset(system, curve, maxima, index, table), cl, is_corrected
    )
    return Threshold(
        jnp.arange(2, dtype=cl.dtype), level.repeat(2), 0 * cl, jnp.array(True), status
    )


@jax.default_matmul_precision("highest")
def calibrated_threshold(
    system: System,
    curve: Curve,
    maxima: Maxima,
    index: Array,
    table: Table,
    cl: Array,
    precision: Array,
    words: Array,
    levels: int,
    budget: Budget,
) -> Threshold:
    system, curve, maxima, cl = not_differentiable((system, curve, maxima, cl))
    dataset = _dataset(system, curve, maxima, index, table)
    are_valid = is_calibratable(cl) & (precision >= 0.001) & (precision <= 0.2)
    status = downgrade(dataset.status, are_valid, Status.INVALID_INPUT)
    status = drawable(status, dataset.epsilon_squared)

    # A curve's q levels off far from the fit, and toys there would be many, slow and of no use.
    limit = dataset.ceiling(cl) / 2
    walled: Any = table._replace(ratios=jnp.where(table.ratios < limit, table.ratios, WALL))

    @jax.jit
    def calibrated() -> Calibration:
        near = dataset._replace(profile=walled)
        return calibrate(near, cl, words, precision, levels, budget)

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(calibrated))
    found = jax.lax.cond(status == Status.CONVERGED, calibrated, lambda: nothing)
    thresholds = jnp.interp(table.nodes, found.knots, found.thresholds)
    is_inside = walled.ratios <= thresholds
    # Deep inside, a threshold is only a loose bound. At the wall, it would have set the end.
    is_wall = jnp.pad(walled.ratios == WALL, 1)
    is_cut = is_inside & (is_wall[:-2] | is_wall[2:]) & (thresholds > limit)
    status = downgrade(status, ~is_cut.any(), Status.UNRESOLVED)
    # An open end makes the interval long, and so would excuse any error of the others.
    is_open = is_inside[0] | is_inside[-1]
    is_precise = ~is_open | (found.error <= 2 * precision * maxima.widths[index, 0])
    thresholds = jnp.minimum(found.thresholds, limit)
    return Threshold(found.knots, thresholds, found.error, is_precise & found.is_precise, status)


def _rivals(problem: Problem, maxima: Maxima) -> tuple[Array, Array]:
    """Return first the high maxima that no linear model can find from each other, and how many."""
    points, rows = maxima.points[:, :KEPT], problem.system.rows
    values, design = problem.predicted(points)
    parameters, log_scales = jnp.split(points, [problem.parameter_count])
    bends = values - values[:, :1] - design[..., 0] @ (parameters - parameters[:, :1])
    variances = diagonal_of(problem.system, rows.quoted * jnp.exp(log_scales))
    is_rival = ((bends**2 / variances).sum(0) > 4) & (maxima.rises[:KEPT] < _RIVALRY)
    is_rival &= (maxima.widths[:, :KEPT] < 100 * maxima.widths[:, :1]).all(0)  # no plateau
    is_rival = is_rival.at[0].set(is_rival.any())
    return parameters[:, jnp.argsort(~is_rival)], is_rival.sum()


@jax.default_matmul_precision("highest")
def interval_below(
    system: System, curve: Curve, maxima: Maxima, index: Array, table: Table, threshold: Threshold
) -> Interval:
    knots, levels, error, is_precise, status = threshold
    ends, count = ends_of(
        problem_of(system, curve)[0], table, index, knots, levels, maxima.deviance
    )
    status = downgrade(status, (count > 0) & jnp.isfinite(levels).all(), Status.NOT_FINITE)
    status = downgrade(status, table.has_best_fit & ~jnp.isnan(ends).any(), Status.STEP_LIMIT)
    is_spare_out = maxima.rises[KEPT] > jnp.interp(maxima.points[index, KEPT], knots, levels)
    status = downgrade(status, is_spare_out & (count <= len(ends)), Status.TOO_MANY_MAXIMA)
    pieces = jnp.where(np.arange(len(ends)) < count, ends, jnp.nan).reshape(-1, 2)
    found = result_of(Interval, status, maxima.points[index, 0], ends[0], ends[-1], pieces, error)
    return dataclasses.replace(found, status=downgrade(status, is_precise, Status.IMPRECISE))
