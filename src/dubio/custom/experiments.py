"""A curve's pseudo-experiments, with the methods that the bootstrap needs.

`truth` holds the true parameters and then the true variances, with the toy on its last axis. Each
toy first gets the global search of the model that is linear at its truth, and climbs from there.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.custom.problem import Problem
from dubio.fitting.scales import Effort
from dubio.model.system import System
from dubio.numerics.precision import Array
from dubio.toys.experiments import CorrelatedExperiments, ToyFits, Variates
from dubio.toys.truths import true_variances

_TOLERANCE = 1e-4
_STEPS = 40
_UNSETTLED = 0.5  # a gain that a climb may have left when its steps run out


class Toys(NamedTuple):
    linear: System  # about the truth, with the tested parameters last
    parameters: Array  # the true ones
    values: Array


@dataclasses.dataclass(frozen=True, eq=False)
class CurveExperiments:
    problem: Problem
    order: Array  # of the parameters, with the tested ones last
    tested: int
    effort: Effort
    rivals: Array  # (P, M): further starts for every toy
    rival_count: Array | int
    is_exact = False

    @property
    def linear(self) -> CorrelatedExperiments:
        return CorrelatedExperiments(self.problem.system, self.tested, self.effort)

    @property
    def is_untested(self) -> Array:
        return self.problem.is_free.at[self.order[-self.tested :]].set(False)

    def rescaled(self, truth: Array) -> tuple["CurveExperiments", Array]:
        return self, truth

    def variates(self, words: Array, indices: Array) -> Variates:
        return self.linear.variates(words, indices)

    def drawn(self, truth: Array, variates: Variates, ensemble: str = "cowan") -> Toys:
        parameters, variances = jnp.split(truth, [self.problem.parameter_count])
        noise = self.linear.drawn(variances, variates, ensemble)
        values, design = self.problem.predicted(parameters)
        linear = noise.with_rows(design=design[:, self.order])
        return Toys(linear, parameters, values + noise.rows.values)

    def prepared(self, toys: Toys) -> Toys:
        return toys

    def fit(self, toys: Toys) -> ToyFits:
        """Return the linear model's estimate and curvature, on which the control variate rests.

        In place of ln τ come the whole points.
        """
        linear, lanes = self.linear.fit(toys.linear), toys.values.shape[-1]
        assert linear.log_scales is not None
        log_scales = jnp.nan_to_num(linear.log_scales)

        def climb(job: Array, state: Any) -> Any:
            """Even jobs hold the tested parameters, and odd ones free them."""
            points, objectives, gains = state
            side, problem = job % 2, self._problem(toys, job % 2 == 1)
            is_moved = problem.is_free & (job > 1)
            start = jnp.where(
                is_moved[:, None], self.rivals[:, job // 2 - 1, None], toys.parameters
            )
            start = jnp.broadcast_to(start, (problem.parameter_count, lanes))
            end = problem.climbed(jnp.concatenate([start, log_scales[side]]), _TOLERANCE, _STEPS)
            is_lower = end.deviance < objectives[side]
            return (
                points.at[side].set(jnp.where(is_lower[None], end.move, points[side])),
                objectives.at[side].min(end.deviance),
                gains.at[side].set(jnp.where(is_lower, end.gain, gains[side])),
            )

        far = jnp.full((2, lanes), jnp.inf, toys.values.dtype)
        nothing = jnp.zeros(
            (2, self.problem.parameter_count + log_scales.shape[1], lanes), far.dtype
        )
        points, (held, free), gains = lax.fori_loop(
            0, 2 + 2 * self.rival_count, climb, (nothing, far, far)
        )
        ratios = jnp.where((gains < _UNSETTLED).all(0), jnp.maximum(held - free, 0.0), jnp.nan)
        return linear._replace(ratios=ratios, log_scales=points)

    def estimate(self, toys: Toys, fits: ToyFits, is_free: bool) -> Array:
        assert fits.log_scales is not None
        return truth_at(self._problem(toys, is_free), fits.log_scales[int(is_free)], of_toy=True)

    def conditioned(self, truth: Array, variates: Variates) -> Array:
        """Condition the variances as the model that is linear at the truth does."""
        parameters, variances = jnp.split(truth, [self.problem.parameter_count])
        design = self.problem.predicted(parameters)[1][:, self.order]
        linear = dataclasses.replace(
            self.linear, system=self.problem.system.with_rows(design=design)
        )
        return _truth_of(parameters, linear.conditioned(variances, variates), variances)

    def controls(self, toys: Toys, fits: ToyFits, truth: Array) -> Array:
        found = self.linear.controls(toys.linear, fits, truth[self.problem.parameter_count :])
        return jnp.where((toys.linear.rows.design[:, -1] != 0).any(0)[None], found, jnp.nan)

    def _problem(self, toys: Toys, is_free: Array | bool) -> Problem:
        system = toys.linear.with_rows(values=toys.values)
        return Problem(system, self.problem.curve, self.is_untested | is_free)


def truth_at(problem: Problem, points: Array, of_toy: bool = False) -> Array:
    """Return the truth that a fit suggests: its parameters, and D'Agostini's variances."""
    parameters, log_scales = jnp.split(points, [problem.parameter_count])
    variances = true_variances(problem.linearised(points), log_scales, of_toy=of_toy)
    return _truth_of(parameters, variances, jnp.exp(log_scales) * problem.system.rows.quoted)


def _truth_of(parameters: Array, variances: Array, otherwise: Array) -> Array:
    """Return a truth. A singular design leaves no variances, and the others stand in."""
    is_sound = jnp.isfinite(variances).all(0, keepdims=True)
    return jnp.concatenate([parameters, jnp.where(is_sound, variances, otherwise)])
