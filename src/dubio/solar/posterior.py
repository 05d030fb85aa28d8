"""Draws of the survival probability, Eq. (20). The prior is uniform where 0 ≤ p ≤ 1, Eq. (18)."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dubio.bayes.scale_law import finite_shape
from dubio.errors import InputError, Status
from dubio.model.gamma import ErrorOnError
from dubio.numerics.precision import Array, deliver, evaluate
from dubio.sampling.chains import WARMUP, Samples, assembled
from dubio.sampling.posteriors import Chains
from dubio.solar import series
from dubio.solar.billiards import WINDOW, Density, Point, Walls, windows
from dubio.solar.inputs import Inputs
from dubio.solar.likelihood import error_model, evaluated, likelihood_of
from dubio.toys.variates import MAX_EPSILON, key_words

ENERGIES = (0.3, 0.6, 0.86, 1.0, 1.5, 3.0, 5.0, 8.0, 11.0, 13.0, 15.0)
CHAINS = 24
_DRAWS = (1000, 2000, 4000, 8000)  # for each chain, tried in turn
_FEWEST_DRAWS, _MOST_DRAWS = 20, 10_000
MAX_ENERGIES = 100
_LEAST_IN_TAIL = 30  # draws beyond each end of an interval
_HOPELESS = 1.3  # an R-hat that longer chains would not mend
_LEAST_PHYSICAL = 0.2  # the share of the draws with no negative flux
_NO_DOUBT = 1e-10  # a smaller ε moves the errors by little more than their rounding


class _Window(NamedTuple):
    """Each array has shape (draws, ..., chains)."""

    numbers: np.ndarray  # the coefficients, then the fluxes and the error ratios
    log_density: np.ndarray
    is_divergent: np.ndarray
    has_negative_flux: np.ndarray


def sample(
    key: Any,
    inputs: Inputs,
    *,
    conversion: str,
    epsilon: float = 0.0,
    energies: Any = ENERGIES,
    draws: int | None = None,
) -> Samples:
    """Return draws from the posterior, for "sterile" or "active" conversion.

    `epsilon` is the error on the fluxes' errors and on each systematic error. Each chain makes
    `draws` draws, or by default goes on until R-hat is below 1.01. The result's `mu` is a dict:

        survival        p at the `energies`
        coefficients    the twelve a
        fluxes          by source, each uncertain flux over its prediction
        error_ratios    by doubted error, the true one over the quoted one
    """
    require_epsilon(epsilon)
    model = error_model(inputs, ErrorOnError.from_epsilon(epsilon) if epsilon > _NO_DOUBT else None)
    likelihood = likelihood_of(inputs, conversion, model)
    shapes = np.asarray(evaluate(finite_shape, likelihood.system.rows.doubt[:, 0]))
    is_uncertain = np.abs(inputs.flux_factor).max(1) > 0
    names = {
        "fluxes": [name for name, x in zip(inputs.sources, is_uncertain, strict=True) if x],
        "error_ratios": [source.name for source in model.doubted],
    }

    def others(found: Point, rng: np.random.Generator) -> np.ndarray:
        mean, covariance = found.extras
        factors = np.linalg.cholesky(np.moveaxis(covariance, -1, 1))
        z = mean + np.einsum("dcij,djc->dic", factors, rng.standard_normal(mean.shape))
        fluxes = 1 + inputs.flux_factor[is_uncertain] @ z
        return np.concatenate([fluxes, np.exp(found.position[:, series.TERMS :] / 2)], 1)

    run = _run(key, evaluated, likelihood, np.minimum(1 / shapes, 1.0), others)
    return _collected(run, energies, draws, names)


def sample_prior(key: Any, *, energies: Any = ENERGIES, draws: int | None = None) -> Samples:
    """Do as `sample` with no data, to show how much of a band the series and its bound make."""
    run = _run(key, _flat, None, np.zeros(0), lambda found, _: found.position[:, :0])
    return _collected(run, energies, draws, {})


def require_epsilon(epsilon: Any, name: str = "epsilon") -> None:
    if not isinstance(epsilon, int | float | np.number) or not 0 <= epsilon <= MAX_EPSILON:
        raise InputError(f"{name} is {epsilon!r}; give one number from 0 to {MAX_EPSILON:g}")


def require_tails(cl: float, draws: int | None) -> None:
    """Refuse a level whose interval would only be the range of the draws."""
    _require_draws(draws)
    needed = round(2 * _LEAST_IN_TAIL / (CHAINS * (1 - cl)))
    if needed > (draws or _DRAWS[0]):
        remedy = f", or give {needed} draws or more" * (needed <= _MOST_DRAWS)
        raise InputError(f"too few draws would lie outside the level {cl:.12g}; lower it{remedy}")


def _require_draws(draws: Any) -> None:
    if draws is not None and not (
        isinstance(draws, int | np.integer) and _FEWEST_DRAWS <= draws <= _MOST_DRAWS
    ):
        raise InputError(
            f"draws is {draws!r}; give a whole number from {_FEWEST_DRAWS} to {_MOST_DRAWS:,}"
        )


def _flat(_: None, position: Array) -> Point:
    return Point(position, jnp.zeros_like(position[0]), jnp.zeros_like(position), ())


def _run(
    key: Any,
    density: Density,
    data: Any,
    scale_variances: np.ndarray,
    others: Callable[[Point, np.random.Generator], np.ndarray],
) -> Iterator[_Window]:
    """Run the chains. `others` gives the fluxes and error ratios that go with their points."""
    rng, rows = np.random.default_rng(key_words(key)), series.walls()
    covariance = np.diag(np.pad(scale_variances, (series.TERMS, 0)))
    covariance[: series.TERMS, : series.TERMS] = np.linalg.inv(rows.T @ rows)
    # The chains start far apart, so that any that cannot mix will disagree.
    starts = np.linalg.cholesky(covariance) @ rng.standard_normal((len(covariance), CHAINS))
    coefficients = starts[: series.TERMS]
    coefficients *= 0.2 / np.abs(rows @ coefficients).max(0)
    coefficients += series.ALWAYS_ONE[:, None] * np.linspace(0.25, 0.75, CHAINS)
    walls = Walls(rows, series.MARGIN, 1 - series.MARGIN)
    for found, is_divergent in windows(density, data, walls, starts, covariance, WARMUP, rng):
        ratios = others(found, rng)
        numbers = np.concatenate([found.position[:, : series.TERMS], ratios], 1)
        yield _Window(numbers, found.log_density, is_divergent, ratios.min(1, initial=0) < 0)


def _collected(
    run: Iterator[_Window],
    energies: Any,
    draws: int | None,
    names: dict[str, list[str]],
) -> Samples:
    terms = series.basis(series.checked_energies(energies).reshape(-1))
    if len(terms) > MAX_ENERGIES:
        raise InputError(f"there are {len(terms)} energies; the limit is {MAX_ENERGIES}")
    _require_draws(draws)

    def shaped(x: np.ndarray) -> dict[str, Any]:
        survival, coefficients, rest = np.split(x, np.cumsum(terms.shape), -1)
        columns = iter(np.moveaxis(rest, -1, 0))
        named = {kind: {name: next(columns) for name in own} for kind, own in names.items()}
        return {"survival": survival, "coefficients": coefficients, **named}

    made = [next(run)]
    for count in _DRAWS if draws is None else (draws,):
        numbers, log_density, is_divergent = _physical(run, made, count)
        numbers = np.concatenate([np.tensordot(terms, numbers[: series.TERMS], 1), numbers])
        status = Status.CONVERGED if np.isfinite(log_density).all() else Status.NOT_FINITE
        # The prior's density is constant and has no R-hat, so a coefficient stands in for it.
        watched = log_density if log_density.any() else numbers[-1]
        samples = assembled(Chains(numbers, watched, is_divergent, np.int32(status)), shaped)
        is_hopeless = np.max(samples.r_hat["coefficients"]) > _HOPELESS
        if is_hopeless or samples.status not in (Status.IMPRECISE, Status.STEP_LIMIT):
            break
    return dataclasses.replace(samples, log_density=deliver(log_density))


def _physical(run: Iterator[_Window], made: list[_Window], count: int) -> list[np.ndarray]:
    """Extend `made`, and return the first draws (..., chains, count) with no negative flux.

    Dropping the others cuts the prior at zero exactly. Only wide or doubted errors reach that far.
    """
    kept = sum(np.sum(~x.has_negative_flux, 0) for x in made)
    while np.min(kept) < count:
        if len(made) * WINDOW * _LEAST_PHYSICAL > count + 8 * WINDOW:
            raise InputError(
                "most draws have a negative flux; check the measurements and the flux errors"
            )
        made.append(next(run))
        kept += np.sum(~made[-1].has_negative_flux, 0)
    *arrays, is_dropped = (np.moveaxis(np.concatenate(x), 0, -1) for x in zip(*made, strict=True))
    chosen = np.argsort(is_dropped, kind="stable")[:, :count]
    return [x[..., np.arange(CHAINS)[:, None], chosen] for x in arrays]
