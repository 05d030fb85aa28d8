"""Asymmetric errors, each taken at the fitted point by the Particle Data Group's rule."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dubio.errors import InputError
from dubio.fitting.averages import upper_fraction
from dubio.fitting.fit import fit
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model, predicted, require_model
from dubio.model.sources import Source
from dubio.model.variations import rebuilt
from dubio.numerics.precision import Array, is_traced

_MAX_STEPS = 300
_TOLERANCE = 1e-10


def at_fitted_errors(upper: Model, lower: Model) -> Any:
    """Return the model whose errors are the working ones at its own best fit.

    The two models differ only in their errors. A total error runs linearly from the lower to the
    upper one as the fit crosses the error bar, so ε = 0 gives the mean of `pdg_average`.
    """
    return derived_at_fitted_errors(upper, lower, lambda model: model)


def derived_at_fitted_errors(upper: Model, lower: Model, derive: Callable[[Any], Model]) -> Any:
    """Do as `at_fitted_errors`, and fit the model that `derive` makes of the working errors.

    A total covariance no longer shows its sources' sides, so it is formed after they are mixed.
    """
    require_model(upper)
    require_model(lower)
    if is_traced(upper, lower):
        raise InputError("asymmetric errors are resolved on concrete arrays; do so outside jit")
    upper, lower = jax.tree.map(np.asarray, (upper, lower))
    is_alike = len({jax.tree.structure(_without_notes(x)) for x in (upper, lower)}) == 1
    if not is_alike or not np.array_equal(upper.values, lower.values, equal_nan=True):
        raise InputError("the upper and lower models must have the same values and sources")
    up, down = upper.total_errors, lower.total_errors

    def model_at(fraction: Array) -> Model:
        # Variances mix in the proportion that makes the total error linear in the fraction.
        share = fraction * (2 * down + fraction * (up - down)) / (up + down)
        return derive(_mixed(upper, lower, share))

    fraction, last = np.full(upper.values.shape, 0.5), np.zeros(upper.values.shape)
    damping = np.ones((*upper.batch_shape, 1))
    with np.errstate(invalid="ignore", divide="ignore"):  # masked and invalid entries
        for _ in range(_MAX_STEPS):
            fitted = predicted(upper, np.asarray(fit(model_at(fraction)).mu))
            step = np.nan_to_num(upper_fraction(fitted - upper.values, up, down) - fraction)
            # Where the fit jumps between two modes, ever shorter steps close in on the jump.
            is_swinging = (step * last).sum(-1) < -0.25 * (last**2).sum(-1)
            damping, last = np.where(is_swinging[..., None], damping / 2, damping), step
            fraction = fraction + damping * step
            if np.abs(damping * step).max() < _TOLERANCE:
                break
        return model_at(fraction)


def _without_notes(model: Model) -> Model:
    return dataclasses.replace(model, notes=()) if isinstance(model, Correlated) else model


def _mixed(upper: Any, lower: Any, share: Array) -> Model:
    def mix(up: Array, down: Array) -> Array:
        size = np.hypot(np.sqrt(share) * up, np.sqrt(np.maximum(1 - share, 0)) * down)
        return up if np.array_equal(up, down) else np.copysign(size, np.where(up != 0, up, down))

    def either(up: Array, down: Array) -> Array:
        return np.where(up != 0, up, down)

    def source(up: Source, down: Source) -> Source:
        shifts, matrix = mix(up.shifts, down.shifts), up.correlation
        if not np.array_equal(matrix, down.correlation):  # mix what they share
            parts = [
                x.shifts[..., None] * x.shifts[..., None, :] * x.correlation for x in (up, down)
            ]
            weight = (share[..., None] + share[..., None, :]) / 2
            matrix = (
                (weight * parts[0] + (1 - weight) * parts[1])
                / shifts[..., None]
                / shifts[..., None, :]
            )
            matrix = np.where(np.eye(upper.size), 1.0, np.nan_to_num(matrix).clip(-1, 1))
        return dataclasses.replace(up, shifts=shifts, correlation=matrix)

    if isinstance(upper, Independent):
        errors, stat = jax.tree.map(mix, (upper.errors, upper.stat), (lower.errors, lower.stat))
        return dataclasses.replace(upper, errors=errors, stat=stat)
    known = upper.known_covariance
    if known is not None and not np.array_equal(known, lower.known_covariance):
        both = np.stack(np.broadcast_arrays(known, lower.known_covariance))
        errors = np.sqrt(both.diagonal(0, -2, -1))
        correlation = either(*np.nan_to_num(both / errors[..., None] / errors[..., None, :]))
        mixed = mix(*errors)
        known = correlation * mixed[..., None] * mixed[..., None, :]
    pairs = zip(upper.sources, lower.sources, strict=True)
    sources = [source(up.as_source(), down.as_source()) for up, down in pairs]
    return rebuilt(upper, sources, known_covariance=known)
