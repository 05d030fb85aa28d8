"""The survival probability as two cosine series, Eq. (17), and the walls that keep it in [0, 1]."""

from typing import Any

import numpy as np
from scipy.special import expit

from dubio.errors import InputError
from dubio.model.checks import require
from dubio.numerics.precision import Array, as_floats

FAST_RANGE, SLOW_RANGE, SOFTNESS = 1.0, 15.0, 0.1  # L₁, L₂ and b, in MeV
FAST_TERMS, SLOW_TERMS = 8, 4
TERMS = FAST_TERMS + SLOW_TERMS
ALWAYS_ONE = np.eye(TERMS)[FAST_TERMS]  # the coefficients of p = 1
MARGIN = 1e-4  # above the error of the spline in `walls`
_KNOTS = ((0.0, 2.5, 0.01), (2.5, SLOW_RANGE, 0.25))  # from, to, step


def basis(energies: np.ndarray) -> np.ndarray:
    """Return each term at these energies, on a new last axis."""
    energies = energies[..., None]
    fast = np.cos(np.pi * np.arange(FAST_TERMS) * energies / FAST_RANGE)
    slow = np.cos(np.pi * np.arange(SLOW_TERMS) * energies / SLOW_RANGE)
    return np.concatenate([fast * expit((FAST_RANGE - energies) / SOFTNESS), slow], -1)


def survival(energies: Any, coefficients: Any) -> Array:
    """Return p(E | a) for a of shape (..., 12). The axes of the energies, in MeV, come last.

    >>> survival([0.3, 8.0], [0.2] + [0] * 7 + [0.4, 0, 0, 0]).round(2).tolist()
    [0.6, 0.4]
    """
    terms = basis(checked_energies(energies))
    return (checked_coefficients(coefficients) @ terms.reshape(-1, TERMS).T).reshape(
        np.shape(coefficients)[:-1] + terms.shape[:-1]
    )[()]


def walls() -> np.ndarray:
    """Return rows w such that MARGIN ≤ w·a ≤ 1 − MARGIN for all of them gives 0 ≤ p ≤ 1.

    They are the control points of a cubic B-spline that follows p. A spline stays between its
    control points, so the bound also holds between the knots, as one set on p itself would not.
    """
    rows = []
    for first, last, step in _KNOTS:
        terms = basis(np.arange(first - 2 * step, last + 2.5 * step, step))
        rows.append((8 * terms[1:-1] - terms[:-2] - terms[2:]) / 6)
    return np.concatenate(rows)


def checked_energies(energies: Any, name: str = "energies") -> np.ndarray:
    energies = as_floats(name, energies)
    flat = energies.ravel() if energies.ndim else energies
    remedy = f"give 0 to {SLOW_RANGE:g} MeV, beyond which the series only mirrors itself"
    require(name, flat, (flat >= 0) & (flat <= SLOW_RANGE), remedy)
    return energies


def checked_coefficients(coefficients: Any) -> Array:
    coefficients = as_floats("coefficients", coefficients)
    if coefficients.shape[-1:] != (TERMS,):
        raise InputError(f"coefficients has shape {coefficients.shape}; give {TERMS} a row")
    return coefficients
