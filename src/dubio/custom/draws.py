"""The kernels of a curve's random results: a block of toys, and the posterior's chains."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from dubio.bayes.prior import Prior
from dubio.custom.curve import Curve
from dubio.custom.experiments import CurveExperiments
from dubio.custom.maxima import explore, scattered
from dubio.custom.problem import problem_of
from dubio.fitting.scales import TOYS
from dubio.model.status import nan_unless_converged
from dubio.model.system import System
from dubio.numerics.matrices import diagonal
from dubio.numerics.precision import Array
from dubio.sampling.posteriors import Chains, Settings, sample_from, without_derivative
from dubio.sampling.targets import Parameters
from dubio.toys.ensembles import drawable

_SCATTERED = 24


@jax.default_matmul_precision("highest")
def ratio_block(
    system: System,
    ordered: Array,
    words: Array,
    start: Array,
    curve: Curve,
    order: Array,
    starts: Array,
    toys: int,
    ensemble: str,
    tested: int,
) -> Array:
    """Return q for one block of toys. The true parameters come in their `order`."""
    system, curve, ordered = without_derivative((system, curve, ordered))
    truth = jnp.zeros_like(ordered).at[order].set(ordered)
    problem, status = problem_of(system.with_rows(values=curve(truth)[:, None]), curve)
    rivals = len(starts) if len(starts) > 1 else 0
    experiments = CurveExperiments(problem, order, tested, TOYS, starts.T, rivals)
    variates = experiments.variates(words, start + jnp.arange(toys, dtype=jnp.uint32))
    truth = jnp.concatenate([truth[:, None], experiments.linear.quoted])
    ratios = experiments.fit(experiments.drawn(truth, variates, ensemble)).ratios
    return nan_unless_converged(drawable(status, problem.system.rows.doubt / 2), ratios)


@jax.default_matmul_precision("highest")
def sample_curve(
    system: System,
    curve: Curve,
    starts: Array,
    words: Array,
    prior: Prior | None,
    settings: Settings,
) -> Chains:
    """Sample from the likelihood's maxima, the user's starts, and their mirror images."""
    system, curve, starts, prior = without_derivative((system, curve, starts, prior))
    problem, status = problem_of(system, curve)
    count, rows = problem.parameter_count, problem.system.rows
    ends = explore(problem, starts.T)[0].move
    best, log_scales = ends[:count, :1], ends[count:, :1]
    widths = diagonal(problem.at(ends[:, :1]).information) ** -0.5
    # A maximum on a plateau would be a poor origin, and have no width.
    sizes = jnp.where(starts[0] == 0, 1.0, jnp.abs(starts[0]))[:, None]
    is_plain = widths < 1e6 * sizes
    origin, widths = (
        jnp.where(is_plain, best, starts[0][:, None]),
        jnp.where(is_plain, widths, sizes),
    )
    mirrors = jnp.asarray(np.hstack([1 - 2 * np.eye(count), -np.ones((count, 1))]), best.dtype)
    others = jnp.concatenate([starts.T, best * mirrors, scattered(best, widths, _SCATTERED)], 1)
    others = jnp.concatenate([others, jnp.tile(log_scales, (1, others.shape[1]))])
    points = jnp.concatenate([ends, others], 1)
    parameters = Parameters(
        origin[:, 0],
        jnp.diag(widths[:, 0]),
        jnp.diag(1 / widths[:, 0]),
        lambda _, mu: jnp.where(rows.mask[:, 0], rows.values[:, 0] - curve(mu), 0.0),
        prior and _of_flat(prior, curve, best[:, 0]),
        (count,),
    )
    points = points.at[:count].set((points[:count] - origin) / widths)
    return sample_from(problem.system, parameters, points, status, words, settings, False)


def _of_flat(prior: Prior, curve: Curve, flat: Array) -> Prior:
    """A density takes the pytree if it can, and otherwise the flat vector."""
    density: Any = prior.log_density
    if density is None:
        return prior

    def of_tree(flat: Array) -> Array:
        return sum(jnp.sum(x) for x in jax.tree.leaves(density(curve.layout.tree(flat))))

    try:
        jax.eval_shape(of_tree, flat)
    except (TypeError, ValueError, KeyError):
        return prior
    return Prior(Partial(of_tree), prior.lower, prior.upper)
