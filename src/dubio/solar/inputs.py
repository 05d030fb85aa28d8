"""The analysis's inputs, once read. Energies are in MeV, and cross sections in 10⁻⁴⁶ cm²."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SOLAR_MODEL = "solar model"  # the name of the fluxes' error


class Spectrum(NamedTuple):
    """Point masses that sum to 1: a source's lines, or the midpoints of its continuum."""

    energies: np.ndarray
    shares: np.ndarray
    step: float  # between the midpoints, and 0 for lines


class Emitter(NamedTuple):
    flux: float  # in cm⁻² s⁻¹
    spectrum: Spectrum


class Recoil(NamedTuple):
    """A detector of scattered electrons."""

    name: str
    low: np.ndarray  # the bins' edges, in the electron's measured total energy
    high: np.ndarray
    resolution: list[float]  # a, b, c of the width a + b √W + c W


class Systematic(NamedTuple):
    shifts: np.ndarray  # for all N measurements
    correlation: str  # "none" or "full"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inputs:
    """Get these from `read_inputs`. The N measurements are the capture rates, then the bins."""

    title: str
    notes: list[str]
    sources: dict[str, Emitter]
    flux_factor: np.ndarray  # (J, J): flux over its prediction = 1 + this × standard normals
    cross_sections: dict[str, Callable[[np.ndarray], np.ndarray]]  # by target
    targets: list[str]  # of each capture rate
    recoil: Recoil
    labels: list[str]
    values: np.ndarray
    stat: np.ndarray
    systematics: dict[str, Systematic]
