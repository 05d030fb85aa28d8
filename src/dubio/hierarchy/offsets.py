"""The kernels of the added variance: y ~ Normal(μ, V + τ²), in the eigenvectors of V.

Given τ everything is Gaussian, so each kernel works on a grid of τ².
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.gaussians import under_prior
from dubio.bayes.mixture import Mixture
from dubio.bayes.prior import Prior
from dubio.bayes.tails import has_moment
from dubio.errors import Status
from dubio.model.status import downgrade, nan_unless_converged
from dubio.numerics.batching import each_row
from dubio.numerics.elementary import log
from dubio.numerics.precision import Array
from dubio.numerics.roots import implicit_root, solve
from dubio.toys.variates import draw

_FIT_NODES, _TOY_NODES, _PROBES = 2048, 256, 7
_BELOW, _ABOVE = 25.0, 40.0  # the posterior's range in ln τ², beyond the variances and the spread


class Rotated(NamedTuple):
    """One dataset, with μ = offset + unit × x. The arrays have shape (N,)."""

    values: Array
    design: Array
    variances: Array
    quoted: Array  # the diagonal of V
    mask: Array  # the measurements that count come first in the three arrays above
    offset: Array
    unit: Array
    status: Array

    @property
    def count(self) -> Array:
        return self.mask.sum()

    def grid(self, below: Any, above: Any, nodes: int, is_quoted: bool = False) -> Array:
        """Return τ², evenly in the logarithm, from below the variances to above the scatter."""
        values, _, variances = lax.stop_gradient(self[:3])
        highest = variances.max() + (0.0 if is_quoted else (values**2).sum())
        return jnp.exp(jnp.linspace(log(variances.min()) - below, log(highest) + above, nodes))

    def gaussians(self, added: Array, toys: Array = None) -> "Gaussians":
        """Fit μ at each τ² of `added`, to the dataset's values or to toys of shape (toys, N)."""
        values: Array = self.values[None] if toys is None else toys
        is_used = (jnp.arange(len(self.mask)) < self.count)[:, None]
        totals = self.variances[:, None] + added[None]
        weights = jnp.where(is_used, 1 / totals, 0.0)
        information = (self.design**2 @ weights)[None]
        means = (values * self.design[None]) @ weights / information
        log_determinant = log(totals).sum(0, keepdims=True, where=is_used)
        return Gaussians(
            means, information, values**2 @ weights - information * means**2, log_determinant
        )


class Gaussians(NamedTuple):
    """Each array has shape (datasets or 1, τ²)."""

    means: Array
    information: Array
    chi_squared: Array
    log_determinant: Array

    def deviance(self, mu: Array | None = None) -> Array:
        """Return −2 ln L, without its constant, at `mu` or at each best fit."""
        least = self.chi_squared + self.log_determinant
        return least if mu is None else least + self.information * (self.means - mu) ** 2


def _fit_grid(data: Rotated, reach: Array, nodes: int, is_quoted: bool = False) -> Array:
    return data.grid(8.0, reach, nodes, is_quoted).at[0].set(0.0)


@jax.default_matmul_precision("highest")
def likeliest(data: Rotated, mu: Array | None) -> tuple[Array, Gaussians]:
    """Return the best τ², with μ free or fixed, and the fit there."""

    def slope(added: Array, problem: tuple[Rotated, Array | None]) -> Array:
        def deviance(added: Array) -> Array:
            return problem[0].gaussians(added).deviance(problem[1])[0]

        return jax.jvp(deviance, (added,), (added + 1,))[1]

    fixed: Any = lax.stop_gradient((data, mu))
    grid = _fit_grid(data, 2 + (0.0 if mu is None else jnp.log1p(fixed[1] ** 2)), _TOY_NODES)
    index = jnp.argmin(fixed[0].gaussians(grid).deviance(fixed[1])[0])
    below, start, above = grid[jnp.clip(index + jnp.arange(-1, 2), 0, len(grid) - 1), None]
    root = solve(lambda added: slope(added, fixed), below, above, start)
    is_zero = (index == 0) & (slope(grid[:1], fixed) >= 0)
    added = jnp.where(is_zero, 0.0, implicit_root(slope, root, (data, mu)))
    return added[0], jax.tree.map(lambda x: x[0, 0], data.gaussians(added))


@each_row
@jax.default_matmul_precision("highest")
def members(data: Rotated) -> tuple[Array, Array, Array]:
    """Return the best fit, its error and the log-likelihood at many τ², the likeliest first."""
    grid = _fit_grid(data, 2 + 40 / jnp.maximum(data.count, 2), _FIT_NODES)
    found = data.gaussians(jnp.concatenate([likeliest(data, None)[0][None], grid]))
    errors = data.unit * lax.rsqrt(found.information[0])
    return data.offset + data.unit * found.means[0], errors, -found.deviance()[0] / 2


@each_row
@jax.default_matmul_precision("highest")
def toy_ratios(data: Rotated, words: Array, count: int) -> Array:
    """Return q(0) of shape (toys, probes), for a true τ² from zero to far above every variance."""
    normal = draw(words, jnp.arange(count, dtype=jnp.uint32), len(data.mask), jnp.zeros(1))[0].T
    grid = _fit_grid(data, 13.0, _TOY_NODES, is_quoted=True)

    def at(truth: Array) -> Array:
        found = data.gaussians(grid, normal * jnp.sqrt(data.variances + truth)[None])
        return found.deviance(jnp.zeros(())).min(1) - found.deviance().min(1)

    probes = data.grid(1.0, 1.0, _PROBES - 2, is_quoted=True)
    return lax.map(at, jnp.concatenate([grid[:1], probes, 3e3 * probes[-1:]])).T


@jax.default_matmul_precision("highest")
def mixture_of(data: Rotated, alpha: Array) -> tuple[Mixture, Array, Array, Any]:
    """Return the posterior in standard units, its τ², its tail's freedom, and how to average.

    Beyond the last node everything is a power of τ, and its geometric series is summed.
    """
    nodes = 1024 * (1 + len(data.mask) // 200)
    grid, freedom = data.grid(_BELOW, _ABOVE, nodes), data.count + alpha - 3
    found, step = data.gaussians(grid), log(grid[1] / grid[0])
    log_weights = found.deviance() + alpha / data.count * found.log_determinant
    log_weights = log(grid) - (log_weights + log(found.information))[0] / 2
    weights = jnp.exp(log_weights - lax.stop_gradient(log_weights.max()))

    def extended(order: int) -> Array:
        decay = jnp.where(has_moment(freedom, order), freedom - order, 1.0)
        return weights.at[-1].divide(-jnp.expm1(-step * decay / 2))

    def average(numbers: Array, order: int) -> Array:
        return jnp.where(has_moment(freedom, order), numbers @ extended(order) / total, jnp.inf)

    total = extended(0).sum()
    return Mixture(extended(0) / total, found.means, 1 / found.information), grid, freedom, average


@each_row
def summarise_added(
    data: Rotated, alpha: Array, levels: list[Array], shared: Prior | None = None
) -> tuple[dict[str, Any], list[Array]]:
    summary, quantiles = summary_of(data, alpha, jnp.stack(levels), shared)
    return summary, list(quantiles)


def summary_of(
    data: Rotated, alpha: Array, probabilities: Array, prior: Prior | None
) -> tuple[dict[str, Any], Array]:
    mixture, grid, freedom, average = mixture_of(data, alpha)
    is_level = (probabilities > 0) & (probabilities < 1)
    status = downgrade(data.status, is_level.all() & (alpha >= 0), Status.INVALID_INPUT)
    status = downgrade(status, has_moment(freedom, 0), Status.IMPROPER)
    smallest_tail = jnp.minimum(probabilities, 1 - probabilities).min()
    status = downgrade(status, mixture.weights[-1] < 1e-3 * smallest_tail, Status.STEP_LIMIT)
    # The prior on τ² is improper, so there is no evidence.
    summary = {"log_evidence": jnp.nan * alpha, "monte_carlo_error": 0 * alpha}
    if prior is None:
        mean = average(mixture.means[0], 0)
        variance = average(mixture.variances[0] + (mixture.means[0] - mean) ** 2, 2)
        inflation = average(jnp.sqrt(1 + grid[None] / data.quoted[:, None]), 1)
        quantiles = mixture.quantiles(jnp.where(is_level, probabilities, 0.5))[0][:, 0]
        quantiles = data.offset + data.unit * quantiles
        summary |= {
            "mean": jnp.where(has_moment(freedom, 1), data.offset + data.unit * mean, jnp.nan),
            "std": data.unit * jnp.sqrt(variance),
            "error_inflation": jnp.where(data.mask, inflation, jnp.nan),
        }
    else:
        means, variances = data.offset + data.unit * mixture.means, data.unit**2 * mixture.variances
        mixture = Mixture(mixture.weights, means, variances)
        found = under_prior(mixture, freedom, prior, probabilities, status, is_exact=True)[0]
        summary |= {"mean": found.mean, "std": found.std, "error_inflation": None}
        quantiles, status = found.quantiles, found.status
    summary, ends = nan_unless_converged(status, (summary, quantiles))
    return summary | {"status": status}, ends
