"""From a folder with solar.toml and its tables to `Inputs`."""

import functools
from collections.abc import Callable
from importlib import resources
from os import PathLike
from pathlib import Path

import numpy as np

from dubio.errors import InputError
from dubio.io.schema import parse_toml, validated
from dubio.solar import physics
from dubio.solar.inputs import SOLAR_MODEL, Emitter, Inputs, Recoil, Spectrum, Systematic
from dubio.solar.settings import Settings, SourceSettings, TargetSettings
from dubio.solar.tables import PERCENT, Columns, read_bins, read_curve, read_rates

MAIN_FILE = "solar.toml"
_LONGEST_HOLD = 1.1  # how far above the threshold a cross section's table may begin
_LEAST_SCATTERING = 1e-12  # a bin's share of all the scattering


def read_inputs(source: str | PathLike[str] | None = None) -> Inputs:
    """Return the inputs in a folder or its TOML file, or by default the shipped ones.

    >>> read_inputs().labels[:4]
    ['Homestake', 'GALLEX', 'SAGE', '6.5 to 7 MeV']
    """
    path = _shipped() if source is None else Path(source)
    path = path / MAIN_FILE if path.is_dir() else path
    if path.suffix.lower() == ".csv":
        raise InputError(f"{path}: this is one table; give the folder with its {MAIN_FILE}")
    settings, folder = validated(Settings, parse_toml(path), path), path.parent
    sources = {x.name: Emitter(x.flux, _spectrum(x, folder)) for x in settings.source}
    highest = max(x.spectrum.energies.max() for x in sources.values())
    sections = {x.name: _cross_section(x, folder, highest) for x in settings.target}
    rates = read_rates(folder / settings.rates, sections)
    bins, by_folded = read_bins(folder / settings.recoil.table), {x.casefold(): x for x in sections}
    recoil = Recoil(settings.recoil.name, bins["low"], bins["high"], settings.recoil.resolution)
    _require_reach(recoil, sources, bins, path)
    edges = zip(recoil.low, recoil.high, strict=True)
    return Inputs(
        settings.title,
        settings.notes,
        sources,
        _flux_factor(settings),
        sections,
        [by_folded[x.casefold()] for x in rates.texts("target")],
        recoil,
        rates.texts("label") + [f"{low:g} to {high:g} MeV" for low, high in edges],
        np.concatenate([rates["value"], bins["value"]]),
        np.concatenate([rates["stat"], bins["stat"]]),
        _systematics(rates, bins, recoil.name),
    )


def copy_inputs(folder: str | PathLike[str]) -> list[Path]:
    """Write the shipped inputs into a folder, to be edited, and return them. None is replaced."""
    shipped = sorted(x for x in _shipped().iterdir() if x.suffix in (".csv", ".toml"))
    copies = [Path(folder) / x.name for x in shipped]
    try:
        if present := [x for x in copies if x.exists()]:
            raise InputError(f"{present[0]} exists already; choose a new folder")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for original, copy in zip(shipped, copies, strict=True):
            copy.write_bytes(original.read_bytes())
    except OSError as problem:
        raise InputError(f"cannot write into {folder}: {problem.strerror}") from None
    return copies


def _shipped() -> Path:
    return Path(str(resources.files("dubio.examples") / "solar"))


def _spectrum(source: SourceSettings, folder: Path) -> Spectrum:
    if source.spectrum is not None:
        return physics.tabulated_spectrum(*read_curve(folder / source.spectrum, True))
    if source.endpoint is not None:
        return physics.beta_spectrum(source.endpoint, source.daughter_charge or 0)
    weights = np.array(source.weights or [1.0])
    return Spectrum(np.array(source.lines), weights / weights.sum(), 0.0)


def _cross_section(
    target: TargetSettings, folder: Path, highest: float
) -> Callable[[np.ndarray], np.ndarray]:
    path, threshold, joint = (
        folder / target.cross_section,
        target.threshold,
        target.ground_state_below,
    )
    knots, values = read_curve(path, False)
    if threshold >= highest:
        raise InputError(f'{path}: no source reaches the threshold of "{target.name}"; check it')
    if knots[-1] < highest:
        raise InputError(
            f"{path}: the table ends at {knots[-1]:g} MeV; extend it to {highest:.4g}, the highest "
            "energy of the sources"
        )
    if knots[0] > (_LONGEST_HOLD * threshold if joint is None else joint):
        raise InputError(
            f"{path}: the table begins at {knots[0]:g} MeV, far above the threshold of "
            f'{threshold:g}; add rows in MeV, or cover the gap with "ground_state_below"'
        )
    if knots[0] < threshold or (knots[0] == threshold and joint is not None):
        raise InputError(
            f"{path}: the table begins at {knots[0]:g} MeV; begin above {threshold:g} MeV"
        )
    return functools.partial(
        physics.capture,
        knots=knots,
        values=values,
        threshold=threshold,
        ground_state_below=joint,
        daughter_charge=target.daughter_charge,
    )


def _require_reach(recoil: Recoil, sources: dict[str, Emitter], bins: Columns, path: Path) -> None:
    if not (physics.resolution(recoil) > 0).all():
        raise InputError(
            f'{path}: "resolution" must give a positive width up to {physics.MAX_ENERGY:g} MeV'
        )
    events = sum(
        flux * physics.scattering(recoil, x.energies)[0] @ x.shares for flux, x in sources.values()
    )
    is_reached = events > _LEAST_SCATTERING * np.sum(events)
    bins.require("low", np.asarray(is_reached), "the sources put no electrons into this bin")


def _flux_factor(settings: Settings) -> np.ndarray:
    """Return a factor of the fluxes' covariance, which is too nearly singular to be formed.

    The correlations follow Fogli and Lisi, Astropart. Phys. 3 (1995) 185.
    """
    errors, sources = settings.model_errors, settings.source
    shared = np.array([[x.exponents.get(k, 0.0) * errors[k] for k in errors] for x in sources])
    shifts = np.hstack([shared, np.diag(~shared.any(1))])  # a source with none is independent
    shifts /= np.abs(shifts).max(1, keepdims=True)
    shifts *= (np.array([x.relative_error for x in sources]) / np.linalg.norm(shifts, axis=1))[
        :, None
    ]
    return np.linalg.qr(shifts.T).R.T


def _systematics(rates: Columns, bins: Columns, detector: str) -> dict[str, Systematic]:
    count, size = len(rates["value"]), len(rates["value"]) + len(bins["value"])
    found = {}
    for name, column in bins.numbers.items():
        if name.endswith(PERCENT):
            kind = name.removesuffix(PERCENT).replace("_", " ")
            shifts = np.pad(column / 100 * bins["value"], (count, 0))
            correlation = "none" if kind == "uncorrelated" else "full"
            found[f"{detector} {kind}"] = Systematic(shifts, correlation)
    labels = rates.texts("label")
    is_free = [x not in (*found, SOLAR_MODEL, "known") for x in labels]
    rates.require("label", is_free, "that names another error; choose a different label")
    own = rates["syst"][:, None] * np.eye(count, size)
    found = {x: Systematic(row, "full") for x, row in zip(labels, own, strict=True)} | found
    return {name: x for name, x in found.items() if x.shifts.any()}
