"""The kernels that sample one dataset: choose its target and its starts, and run the chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.bayes.prior import Prior
from dubio.errors import InputError, Status
from dubio.fitting.scales import THOROUGH, starting_points
from dubio.model.solution import solve_at
from dubio.model.status import downgrade
from dubio.model.system import System, centre
from dubio.numerics.precision import Array
from dubio.sampling.moves import run_chains
from dubio.sampling.residuals import is_separable, terms_of
from dubio.sampling.survey import charts_for, find_modes, probed, with_shelves
from dubio.sampling.targets import Parameters, collapsed, joint, marginal

_STARTS = THOROUGH._replace(suspects=16, mixtures=64)
_MOST_VALUES = 48  # that serve as starts
_PRIOR_STARTS = 24
_MOST_NEAR_SINGULAR = 2e-3  # a share of the draws, which foretells what lies beyond their reach


class Settings(NamedTuple):
    chains: int
    warmup: int
    draws: int
    has_known: bool  # whether any error is known exactly
    shape: tuple[int, ...]  # of the μ that the prior takes


class Chains(NamedTuple):
    mu: Array  # (P, chains, draws)
    log_density: Array  # (chains, draws)
    is_divergent: Array
    status: Array


@jax.custom_jvp
def without_derivative(arguments: Any) -> Any:
    return arguments


@without_derivative.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise InputError("Markov chains and a custom model's toy ratios have no derivative")


@jax.default_matmul_precision("highest")
def sample_linear(system: System, words: Array, prior: Prior | None, settings: Settings) -> Chains:
    """Sample a system of one row, whose prediction is its design times μ."""
    system, prior = without_derivative((system, prior))
    centred = centre(system)
    system, rows = centred.system, centred.system.rows
    parameters = Parameters(
        centred.offset[:, 0],
        centred.basis[..., 0],
        centred.inverse_basis[..., 0],
        lambda beta, _: rows.values[:, 0] - rows.design[..., 0] @ beta,
        prior,
        settings.shape,
    )
    if is_separable(system) and rows.design.shape[1] == 1:
        starts = _at_values(system)
    else:
        log_scales = starting_points(system, _STARTS, None)[0][..., 0].T
        starts = jnp.concatenate([solve_at(system, log_scales).beta, log_scales])
    return sample_from(system, parameters, starts, centred.status[0], words, settings, True)


def _at_values(system: System) -> Array:
    """Return starts at the measurements, or at an even choice of many, and between them."""
    values, design = system.rows.values[:, 0], system.rows.design[:, 0, 0]
    exact = jnp.sort(jnp.where(design != 0, values / design, 0.0))
    exact = exact[np.linspace(0, len(exact) - 1, min(len(exact), _MOST_VALUES)).round().astype(int)]
    return jnp.concatenate([exact, (exact[1:] + exact[:-1]) / 2, jnp.zeros(1)])[None]


def sample_from(
    system: System,
    parameters: Parameters,
    starts: Array,
    status: Array,
    words: Array,
    settings: Settings,
    is_linear: bool,
) -> Chains:
    """Sample a cleaned system, whose modes are uphill from the `starts` (P + K, J)."""
    count, is_plain = len(parameters.offset), is_linear and parameters.prior is None
    if parameters.prior is not None:
        starts = jnp.concatenate([starts, _far_and_wide(starts[:, :1], count)], 1)
        starts = starts.at[:count].set(parameters.inside(starts[:count]))
    doubt = system.rows.doubt[:, 0]
    if is_separable(system):
        target, starts = marginal(terms_of(system, settings.has_known), parameters), starts[:count]
        freedom = jnp.sum(1 + 1 / doubt, where=system.rows.mask[:, 0]) - count
    elif is_plain:
        target, starts = collapsed(system, parameters), starts.at[:count].set(0.0)
        freedom = jnp.array(jnp.inf)
    else:
        target, freedom = joint(system, parameters), 8 / doubt.max(initial=0.0)
    target, skips_plateaus = jax.jit(target), parameters.is_open & (not is_linear)

    modes, is_proper = find_modes(target, starts, count, skips_plateaus), jnp.array(True)
    places = modes
    if not is_plain:
        modes, is_proper = probed(target, modes, is_linear)
        places = with_shelves(target, modes, skips_plateaus)
    found = run_chains(target, charts_for(places, freedom), words, *settings[:3])

    status = downgrade(status, is_proper | ~modes.exists[0], Status.IMPROPER)
    is_finite = jnp.isfinite(found.log_density).all() & jnp.isfinite(found.mu).all()
    status = downgrade(status, modes.exists[0] & is_finite, Status.NOT_FINITE)
    status = downgrade(status, modes.are_all, Status.TOO_MANY_MAXIMA)
    is_near_singular = found.conditioning * jnp.finfo(found.mu.dtype).eps > 1e-3
    status = downgrade(status, is_near_singular.mean() < _MOST_NEAR_SINGULAR, Status.UNRESOLVED)
    mu = jnp.moveaxis(found.mu, 0, -1)
    return Chains(mu, found.log_density.T, found.is_divergent.T, status)


def _far_and_wide(start: Array, count: int) -> Array:
    """Return starts in all directions and at all distances, for the prior's own peaks."""
    directions = np.random.default_rng(0).normal(size=(count, _PRIOR_STARTS // 2))
    steps = np.geomspace(2, 1e4, _PRIOR_STARTS // 2) * directions / np.abs(directions).max(0)
    steps = np.pad(np.concatenate([steps, -steps], 1), [(0, len(start) - count), (0, 0)])
    return start + jnp.asarray(steps, start.dtype)
