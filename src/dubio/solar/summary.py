"""From draws to the plain numbers of a report, with notes on what should worry its reader."""

from typing import Any

import jax
import numpy as np

from dubio.errors import Status
from dubio.sampling.chains import Samples
from dubio.solar.forward import predict, sensitivity
from dubio.solar.inputs import Inputs
from dubio.solar.likelihood import error_model
from dubio.solar.series import SLOW_RANGE, survival

PRIOR = "prior"
BAND_LEVELS = (0.6827, 0.9545)
_BAND_ENERGIES = np.geomspace(0.1, SLOW_RANGE, 240)
_DENSITY_EDGES = np.linspace(0, 1, 51)
_MOST_BAND_DRAWS = 48_000
_LARGEST_PULL = 4.0


def summary_of(
    inputs: Inputs, samples: dict[str, Samples], energies: list[float], cl: float
) -> dict[str, Any]:
    """Summarise the draws of each conversion, and of the `PRIOR`."""
    shares = {
        experiment: {name: x.total for name, x in sources.items()}
        for experiment, sources in sensitivity(inputs).items()
    }
    errors = error_model(inputs, None).total_errors[: len(inputs.values)]
    results, notes = {}, list(inputs.notes)
    for case, found in samples.items():
        found = jax.tree.map(np.asarray, found)
        result = results[case] = _of_survival(found, cl)
        if found.status == Status.IMPRECISE:
            notes.append(f"The {case} chains fell short of their targets; raise the draws.")
        if case != PRIOR:
            result |= _of_the_fit(inputs, case, found.mu, cl)
            notes += _warnings(inputs, case, result, errors)
    columns = inputs.values.tolist(), errors.tolist(), np.asarray(predict(inputs)).tolist()
    return {
        "title": inputs.title,
        "cl": cl,
        "energies": energies,
        "results": results,
        "band_energies": _BAND_ENERGIES.tolist(),
        "density_edges": _DENSITY_EDGES.tolist(),
        "measurements": [
            dict(zip(("label", "value", "error", "without_loss"), row, strict=True))
            for row in zip(inputs.labels, *columns, strict=True)
        ],
        "capture_rates": len(inputs.targets),
        "sensitivity": shares,
        "notes": notes,
    }


def _central(draws: np.ndarray, cl: float) -> dict[str, Any]:
    found = np.quantile(draws, [0.5, (1 - cl) / 2, (1 + cl) / 2], axis=0)
    return dict(zip(("value", "lower", "upper"), found.tolist(), strict=True))


def _thinned(draws: np.ndarray) -> np.ndarray:
    return draws[:: -(-len(draws) // _MOST_BAND_DRAWS)]


def _of_survival(found: Samples, cl: float) -> dict[str, Any]:
    draws = found.mu["survival"]
    curves = np.sort(survival(_BAND_ENERGIES, _thinned(found.mu["coefficients"])).T).T
    return _central(draws, cl) | {
        "mean": draws.mean(0).tolist(),
        "std": draws.std(0).tolist(),
        "density": [np.histogram(x, _DENSITY_EDGES, density=True)[0].tolist() for x in draws.T],
        "bands": [{"cl": level} | _central(curves, level) for level in BAND_LEVELS],
        "draws": len(draws),
        "r_hat": float(np.hstack(jax.tree.leaves(found.r_hat)).max()),
        "effective_sample_size": float(
            np.hstack(jax.tree.leaves(found.effective_sample_size)).min()
        ),
        "divergences": int(found.divergences),
        "status": Status(int(found.status)).name.lower(),
    }


def _of_the_fit(inputs: Inputs, case: str, mu: dict[str, Any], cl: float) -> dict[str, Any]:
    ones = np.ones(len(mu["coefficients"]))
    fluxes = {name: mu["fluxes"].get(name, ones) for name in inputs.sources}
    ratios = _thinned(np.column_stack(list(fluxes.values())))
    rates = predict(inputs, _thinned(mu["coefficients"]), conversion=case, fluxes=ratios)
    doubted = [source.name for source in error_model(inputs, None).sources]
    return {
        "fluxes": {name: _central(x, cl) for name, x in fluxes.items()},
        "error_ratios": {
            name: _central(mu["error_ratios"][name], cl) for name in doubted if mu["error_ratios"]
        },
        "predicted": _central(rates, cl),
    }


def _warnings(inputs: Inputs, case: str, result: dict[str, Any], errors: np.ndarray) -> list[str]:
    """Name the measurement or flux that is farthest from the fit, if it is far."""
    fluxes, flux_errors = result["fluxes"], np.linalg.norm(inputs.flux_factor, axis=1)
    pulls = np.abs(inputs.values - result["predicted"]["value"]) / errors
    count, detector = len(inputs.targets), inputs.recoil.name
    names = inputs.labels[:count] + [f"{detector}'s bin of {x}" for x in inputs.labels[count:]]
    distances = list(zip(pulls, names, strict=True)) + [
        (abs(x["value"] - 1) / error, f"the predicted {name} flux")
        for (name, x), error in zip(fluxes.items(), flux_errors, strict=True)
        if error > 0
    ]
    pull, name = max(distances)
    meaning = "ε allows that" if result["error_ratios"] else "check the inputs and their units"
    note = f"With {case} conversion, {name} lies {pull:.1f} quoted errors from the fit; {meaning}."
    return [note] if pull > _LARGEST_PULL else []
