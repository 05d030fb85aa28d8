"""Spectra and cross sections. Energies are in MeV, and cross sections in 10⁻⁴⁶ cm²."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator
from scipy.special import exprel, ndtr

from dubio.solar.inputs import Recoil, Spectrum

MAX_ENERGY = 25.0
_ELECTRON = 0.511
_FINE_STRUCTURE = 1 / 137.036
_WEAK_MIXING = 0.2317  # sin²θ
_SCATTERING_UNIT = 88.06  # 2 G² m² / π
_MIDPOINTS = 2000
_RECOILS = np.linspace(0, MAX_ENERGY, 12_501)  # kinetic energies


def beta_spectrum(endpoint: float, daughter_charge: int) -> Spectrum:
    """Return the neutrinos of an allowed β⁺ decay."""
    energies = _midpoints(endpoint)
    return _continuum(energies, energies**2 * _phase_space(endpoint - energies, -daughter_charge))


def tabulated_spectrum(knots: np.ndarray, values: np.ndarray) -> Spectrum:
    """Return cubics through ln φ that never overshoot, with φ ∝ E² below the table and 0 above.

    A last value of zero marks the endpoint, to which φ falls in a straight line.
    """
    energies, is_positive = _midpoints(knots[-1]), values > 0
    logs = PchipInterpolator(knots[is_positive], np.log(values[is_positive]))
    inside = np.exp(logs(np.clip(energies, knots[0], knots[is_positive][-1])))
    inside *= np.interp(energies, knots, is_positive)
    return _continuum(energies, inside * np.minimum(energies / knots[0], 1) ** 2)


def capture(
    energies: np.ndarray,
    knots: np.ndarray,
    values: np.ndarray,
    threshold: float,
    ground_state_below: float | None,
    daughter_charge: int | None,
) -> np.ndarray:
    """Return a capture cross section, with ln σ linear in ln E between the rows of its table."""
    is_open = energies > threshold
    energies = np.where(is_open, energies, knots[-1])
    found = np.exp(np.interp(np.log(energies), np.log(knots), np.log(values)))
    if ground_state_below is not None and daughter_charge is not None:
        shape, first = (_phase_space(x - threshold, daughter_charge) for x in (energies, knots[0]))
        found = np.where(energies < ground_state_below, values[0] * shape / first, found)
    return np.where(is_open, found, 0.0)


def scattering(recoil: Recoil, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cross sections (bins, energies) of ν_e and of ν_μ or ν_τ to fill each bin.

    At tree level (Bahcall, Kamionkowski and Sirlin, Phys. Rev. D 51 (1995) 6146),

        dσ/dT ∝ g_L² + g_R² (1 − T/E)² − g_L g_R m T / E²,    T ≤ 2E² / (m + 2E).

    That is quadratic in T, so three running moments of each bin's acceptance serve every E.
    """
    total, width = _RECOILS + _ELECTRON, resolution(recoil)
    acceptance = ndtr((total - recoil.low[:, None]) / width)
    acceptance -= ndtr((total - recoil.high[:, None]) / width)
    highest = 2 * energies**2 / (_ELECTRON + 2 * energies)

    def moment(power: int) -> np.ndarray:
        running = cumulative_trapezoid(acceptance * _RECOILS**power, _RECOILS, initial=0)
        return np.array([np.interp(highest, _RECOILS, row) for row in running]) / energies**power

    zeroth, first, second = map(moment, range(3))
    right = _WEAK_MIXING
    electron, other = (
        left**2 * zeroth
        + right**2 * (zeroth - 2 * first + second)
        - left * right * _ELECTRON * first / energies
        for left in (right + 0.5, right - 0.5)
    )
    return _SCATTERING_UNIT / _ELECTRON * electron, _SCATTERING_UNIT / _ELECTRON * other


def resolution(recoil: Recoil) -> np.ndarray:
    """Return the width of the measured energy, over the whole range of true ones."""
    total, (constant, root, linear) = _RECOILS + _ELECTRON, recoil.resolution
    return constant + root * np.sqrt(total) + linear * total


def _phase_space(kinetic: np.ndarray, attraction: int) -> np.ndarray:
    """Return W k F for an electron or positron, where F is Fermi's non-relativistic function."""
    total, momentum = kinetic + _ELECTRON, np.sqrt(kinetic * (kinetic + 2 * _ELECTRON))
    return total * momentum / exprel(-2 * np.pi * _FINE_STRUCTURE * attraction * total / momentum)


def _midpoints(end: float) -> np.ndarray:
    return (np.arange(_MIDPOINTS) + 0.5) * end / _MIDPOINTS


def _continuum(energies: np.ndarray, density: np.ndarray) -> Spectrum:
    return Spectrum(energies, density / density.sum(), float(energies[1] - energies[0]))
