"""The predicted rates, Eq. (16), which are linear in the fluxes and affine in the coefficients."""

from typing import Any, NamedTuple

import numpy as np

from dubio.errors import InputError
from dubio.model.checks import common_shape, require_choice
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.solar.inputs import Inputs
from dubio.solar.physics import scattering
from dubio.solar.series import ALWAYS_ONE, TERMS, basis, checked_coefficients

CONVERSIONS = ("sterile", "active")
_SNU = 1e-10  # in the units of flux × cross section


class Sensitivity(NamedTuple):
    """One source's share of an experiment's rate at p = 1: per MeV, or whole for each line."""

    energies: np.ndarray
    shares: np.ndarray
    is_line: bool
    total: float


def predict(
    inputs: Inputs,
    coefficients: Any = ALWAYS_ONE,
    *,
    conversion: str = "sterile",
    fluxes: Any = None,
) -> Array:
    """Return the capture rates in SNU, then each bin's ratio to the solar model, as (..., N).

    By default p = 1. `fluxes`, of shape (..., J), are ratios to the solar model's.
    """
    coefficients, count = checked_coefficients(coefficients), len(inputs.sources)
    fluxes = np.ones(count) if fluxes is None else as_floats("fluxes", fluxes)
    if fluxes.shape[-1:] != (count,):
        raise InputError(
            f"fluxes has shape {fluxes.shape}; give {count} a row, one for each source"
        )
    batch = common_shape(coefficients=coefficients.shape[:-1], fluxes=fluxes.shape[:-1])
    xp = namespace(coefficients, fluxes)
    extended = xp.concatenate([coefficients, xp.ones_like(coefficients[..., :1])], -1)
    extended, fluxes = (xp.broadcast_to(x, (*batch, x.shape[-1])) for x in (extended, fluxes))
    return xp.tensordot(
        fluxes[..., None] * extended[..., None, :], response(inputs, conversion), ((-2, -1), (1, 2))
    )


def response(inputs: Inputs, conversion: str) -> np.ndarray:
    """Return (N, J, 13): each source's part of each rate, for each term and then at p = 0."""
    require_choice("conversion", conversion, CONVERSIONS)
    captures, bins, expected = [], [], np.zeros(len(inputs.recoil.low))
    for flux, (energies, shares, _) in inputs.sources.values():
        terms = flux * shares[:, None] * np.column_stack([basis(energies), np.ones_like(energies)])
        sections = np.array([inputs.cross_sections[x](energies) for x in inputs.targets])
        electron, other = (x @ terms for x in scattering(inputs.recoil, energies))
        other *= conversion == "active"
        captures.append(np.pad(_SNU * sections @ terms[:, :TERMS], [(0, 0), (0, 1)]))
        bins.append(np.column_stack([(electron - other)[:, :TERMS], other[:, TERMS]]))
        expected += electron[:, TERMS]
    return np.concatenate([np.stack(captures, 1), np.stack(bins, 1) / expected[:, None, None]])


def sensitivity(inputs: Inputs) -> dict[str, dict[str, Sensitivity]]:
    """Return cross section × spectrum (Prosper's Figure 4), by experiment and then by source."""
    sections = {name: inputs.cross_sections[name] for name in inputs.targets}
    sections[inputs.recoil.name] = lambda x: scattering(inputs.recoil, x)[0].sum(0)
    found: dict[str, dict[str, Sensitivity]] = {}
    for experiment, section in sections.items():
        rates = [flux * x.shares * section(x.energies) for flux, x in inputs.sources.values()]
        whole, found[experiment] = sum(x.sum() for x in rates), {}
        for (name, (_, spectrum)), own in zip(inputs.sources.items(), rates, strict=True):
            shares, step = own / whole, spectrum.step
            found[experiment][name] = Sensitivity(
                spectrum.energies, shares / (step or 1), step == 0, float(shares.sum())
            )
    return found
