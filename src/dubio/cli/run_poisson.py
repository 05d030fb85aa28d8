"""From a count and options to the report of `dubio poisson`."""

import math
from typing import Any

import numpy as np

from dubio.cli import cache
from dubio.counting.belts import ends_of
from dubio.counting.covering import coverages
from dubio.counting.inputs import checked_events, checked_level
from dubio.counting.intervals import interval
from dubio.counting.model import Experiment, checked_epsilon, checked_measurement, experiment
from dubio.counting.rules import exact_coverage
from dubio.errors import InputError
from dubio.model.gamma import ErrorOnError

Report = dict[str, Any]
_APPROXIMATE = ("profile", "flat", "jeffreys")
_SUMMED_POINTS, _SIMULATED_POINTS = 401, 21


def report_of(
    count: str,
    typed: dict[str, tuple[str, str, float | None]],
    epsilon: float,
    cl: float,
    seed: int,
    toys: int | None,
) -> Report:
    """Return the report, with coverage if there are `toys`. `typed` has values, errors and ε."""
    observed = float(checked_events("the count", _number("the count", count)))
    checked_level("--cl", cl)
    checked_epsilon("--epsilon", epsilon)
    inputs = {name: _measurement(name, *given, epsilon) for name, given in typed.items()}
    values = {name: x["value"] for name, x in inputs.items()}
    errors = {f"{name}_error": x["error"] for name, x in inputs.items()}
    laws = {name: ErrorOnError.from_epsilon(x["epsilon"]) for name, x in inputs.items()}
    model, exact = (
        experiment(observed, **values, **errors, eoe=laws),
        experiment(observed, **values),
    )
    has_errors = bool(model.data.errors.any())
    cache.favour_compiling()
    cache.enable()

    methods = {"toys": _found(model, "toys", cl, seed)} if has_errors else {}
    unified = _found(exact, "toys", cl, seed) | {"ignores_errors": has_errors}
    rows = (np.asarray(x) for x in (observed, values["background"], cl))
    central = [float(x) / float(exact.exposure) for x in ends_of(*rows, ordering="central")]
    methods["feldman_cousins"] = unified | {"upper_limit": None, "limit_status": None}
    methods["central"] = unified | _interval(*central)
    methods |= {name: _found(model, name, cl, seed) for name in _APPROXIMATE}
    report = {"count": int(observed), **inputs, "cl": cl, "seed": seed}
    report |= {"headline": next(iter(methods)), "methods": methods}
    if toys is not None:
        report["coverage"] = _coverage(model, report, toys)
    return report


def _number(name: str, text: str, whole: float | None = None) -> float:
    """Read a number, which may be a percentage of a `whole`."""
    try:
        if whole is not None and text.strip().endswith("%"):
            return float(text.strip().removesuffix("%")) * whole / 100
        return float(text)
    except ValueError:
        raise InputError(f"{name} is {text!r}; give a number, such as 12, 0.5 or 1e6") from None


def _measurement(name: str, value: str, error: str, own: float | None, shared: float) -> Report:
    labels = f"--{name}", f"--{name}-error"
    number = _number(labels[0], value, 1.0 if name == "efficiency" else None)
    if name == "efficiency" and number > 1:
        raise InputError(
            f"--efficiency is {number:g}; give a fraction such as 0.8 or 80%, and put any other "
            "factor into --luminosity"
        )
    if name == "efficiency" and "%" in value and "%" in error and number != 1:
        raise InputError(
            f"--efficiency {value} with an error of {error} could mean percentage points or a "
            "relative error; give the error as an absolute fraction"
        )
    pair = checked_measurement(name, number, _number(labels[1], error, number), labels)
    epsilon = checked_epsilon(f"--{name}-epsilon", shared if own is None else own)
    return {"value": float(pair[0]), "error": float(pair[1]), "epsilon": float(epsilon)}


def _status(upper: float) -> str:
    return "empty" if math.isnan(upper) else "unbounded" if math.isinf(upper) else "bounded"


def _interval(lower: float, upper: float) -> Report:
    return {"lower": lower, "upper": upper, "interval_status": _status(upper)}


def _found(model: Experiment, method: str, cl: float, seed: int) -> Report:
    both, one = (
        interval(model, cl=cl, method=method, upper_limit=x, key=seed) for x in (False, True)
    )
    return {
        "value": float(both.value),
        **_interval(float(both.lower), float(both.upper)),
        "upper_limit": float(one.upper),
        "limit_status": _status(float(one.upper)),
        "toy_error": float(max(both.toy_error, one.toy_error)),
        "ignores_errors": False,
    }


def _coverage(model: Experiment, report: Report, toys: int) -> Report:
    """Return each method's coverage around the result, if the inputs are the truth."""
    is_exact, cl = report["headline"] != "toys", report["cl"]
    lower, upper = (report["methods"]["flat"][end] for end in ("lower", "upper"))
    exposure, background = float(model.exposure), report["background"]["value"]
    reach = max((upper - lower) / 2, 4 / exposure)
    top = min(upper + reach, (1.5e9 - background) / exposure)
    truths = np.linspace(
        max(lower - reach, 0), top, _SUMMED_POINTS if is_exact else _SIMULATED_POINTS
    )

    def both(method: str) -> Report:
        found = coverages(model, truths, cl, method, (False, True), toys, report["seed"])
        listed = ({"probability": x.probability.tolist(), "error": x.error.tolist()} for x in found)
        return dict(zip(("interval", "upper_limit"), listed, strict=True))

    curves = {name: both(name) for name in ("toys", *_APPROXIMATE)}
    if is_exact:

        def central(counts: np.ndarray) -> Any:
            return ends_of(*np.broadcast_arrays(counts * 1.0, background, cl), ordering="central")

        summed = exact_coverage(central, truths * exposure, truths * exposure + background)
        neyman = curves.pop("toys")
        classical = neyman["interval"] | {"probability": np.asarray(summed).tolist()}
        curves = {
            "feldman_cousins": {"interval": neyman["interval"]},
            "central": neyman | {"interval": classical},
        } | curves
    return {"truths": truths.tolist(), "toys": None if is_exact else toys, "methods": curves}
