"""Cowan's line for a curve. A point holds the P parameters, and then the K values of ln τ."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.scale_law import finite_shape
from dubio.custom.curve import Curve
from dubio.model.solution import Solution
from dubio.model.system import System, centre
from dubio.numerics.derivatives import custom_jvp
from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import diagonal, inner, invert, times, with_diagonal_added
from dubio.numerics.precision import Array
from dubio.sampling.climbing import Step, climb, damped_inverse
from dubio.sampling.residuals import log_scale_prior, solve_residuals


class Local(NamedTuple):
    """The likelihood around some points, which are on the last axis."""

    solution: Solution
    weighted: Array  # (N, P): V⁻¹J, for the prediction's derivatives J
    information: Array  # JᵀV⁻¹J
    score: Array  # Jᵀα
    objective: Array  # −2 ln L before the scales are profiled, up to a constant
    gradient: Array  # (P + K,)


class Problem(NamedTuple):
    system: System  # cleaned, and with the values as they were measured
    curve: Curve
    is_free: Array  # (P,)

    @property
    def parameter_count(self) -> int:
        return len(self.is_free)

    @property
    def scale_information(self) -> Array:
        return finite_shape(self.system.rows.doubt) + self.system.rows.rank / 2

    def predicted(self, points: Array) -> tuple[Array, Array]:
        """Return the prediction (N, L), and its derivatives (N, P, L) by the free parameters."""

        def one(flat: Array) -> tuple[Array, Array]:
            return jax.jacfwd(lambda x: (self.curve(x),) * 2, has_aux=True)(flat)

        slopes, values = jax.vmap(one, -1, -1)(points[: self.parameter_count])
        mask = self.system.rows.mask
        is_used = mask[:, None] & self.is_free[None, :, None] & jnp.isfinite(slopes)
        return computed_once((jnp.where(mask, values, 0.0), jnp.where(is_used, slopes, 0.0)))

    def linearised(self, points: Array) -> System:
        """Return the linear model of a step from the points."""
        values, design = self.predicted(points)
        return self.system.with_rows(values=self.system.rows.values - values, design=design)

    def at(self, points: Array) -> Local:
        rows, log_scales = self.linearised(points).rows, points[self.parameter_count :]
        solution = solve_residuals(self.system, rows.values, log_scales)
        weighted = computed_once(times(solution.inverse, rows.design))
        score = inner(rows.design, solution.alpha)
        prior, slopes = log_scale_prior(rows, log_scales)
        objective = solution.chi_squared + (rows.rank * log_scales).sum(0) - 2 * prior
        slopes = rows.rank - 2 * slopes - solution.shares(solution.alpha, solution.alpha)
        is_sound = solution.conditioning * jnp.finfo(points.dtype).eps < 1e-2
        return Local(
            solution,
            weighted,
            inner(rows.design, weighted),
            score,
            jnp.where(is_sound & (solution.chi_squared > -1), objective, jnp.inf),
            jnp.concatenate([-2 * score, slopes]),
        )

    def is_blocked(self, points: Array) -> Array:
        """Return where a climb may have stalled, because just uphill there is no prediction."""
        local = self.at(points)
        move = times(damped_inverse(local.information, 1e-8), local.score)
        length = jnp.sqrt(jnp.abs(move * local.score).sum(0))  # in errors
        ahead = points[: self.parameter_count] + move * jnp.minimum(1e-3 / length, 1.0)[None]
        return ~jnp.isfinite(self.predicted(ahead)[0]).all(0)

    def climbed(self, starts: Array, tolerance: float, steps: int) -> Step:
        """Take Gauss-Newton steps, and update the scales for the residuals that each foresees."""

        def step_at(points: Array, damping: Array) -> Step:
            local = self.at(points)
            move = computed_once(times(damped_inverse(local.information, damping), local.score))
            alpha = computed_once(local.solution.alpha - (local.weighted * move[None]).sum(1))
            shift = (
                local.solution._replace(alpha=alpha).next_log_scales
                - points[self.parameter_count :]
            )
            gain = (move * local.score).sum(0) + (self.scale_information * shift**2).sum(0)
            return Step(local.objective, jnp.concatenate([move, shift]), jnp.abs(gain))

        return climb(step_at, starts, tolerance, steps)


def problem_of(system: System, curve: Curve) -> tuple[Problem, Array]:
    """Return the problem of a system with one row and every parameter free, and its status."""
    centred = centre(system.with_rows(design=jnp.ones_like(system.rows.values)[:, None]))
    values = jnp.where(centred.system.rows.mask, system.rows.values, 0.0)
    is_free = jnp.ones(len(curve.layout.names), bool)
    return Problem(centred.system.with_rows(values=values), curve, is_free), centred.status[0]


def equations(problem: Problem, held: Array, point: Array) -> Array:
    """Return what is zero at a maximum (P + K, 1), where the parameters not free are `held`."""
    local, count = problem.at(point), problem.parameter_count
    own = jnp.where(problem.is_free[:, None], -local.score, point[:count] - held)
    return jnp.concatenate([own, point[count:] - local.solution.next_log_scales])


def newton(problem: Problem, held: Array, point: Array) -> tuple[Array, Array, Array]:
    """Return the equations, the inverse of their Jacobian, and its diagonal."""
    values, slope = jax.linearize(lambda moved: equations(problem, held, moved), point)
    transposed = lax.map(slope, jnp.eye(len(point), dtype=point.dtype)[..., None])
    own = diagonal(transposed)
    return values, invert(with_diagonal_added(transposed, (own == 0) * 1.0), False)[0], own


@custom_jvp
def stationary(problem: Problem, held: Array, point: Array) -> Array:
    """Give derivatives to a maximum, of shape (P + K, 1)."""
    return point


@stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = stationary(*primals)
    _, push = jax.jvp(lambda *moved: equations(moved[0], moved[1], root), primals[:2], tangents[:2])
    return root, -inner(newton(primals[0], primals[1], root)[1], push)
