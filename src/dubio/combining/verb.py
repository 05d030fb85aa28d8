"""From measurements and settings to the whole combination."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dubio.combining.comparisons import comparisons, correlation_scan
from dubio.combining.result import Combination
from dubio.combining.sources import Reading, reading_of
from dubio.errors import InputError
from dubio.inference import combination
from dubio.inference.ties import tied_fit
from dubio.io.measurements import Measurements
from dubio.io.outputs import PathName
from dubio.model.independent import Independent, Model
from dubio.numerics.batching import tuned_jit
from dubio.numerics.precision import as_floats, float64_scope
from dubio.report.rounding import number_with_power
from dubio.toys.ensembles import checked_count

MAX_SCAN_POINTS = 50


@dataclasses.dataclass(frozen=True)
class Settings:
    epsilon: float | None
    cl: float
    doubt: str | None
    seed: int
    toys: int | None
    scan_epsilon: Sequence[float]
    scan_correlation: dict[str, Sequence[float]]
    hierarchical: bool

    def read(self, source: PathName | Model) -> Reading:
        return reading_of(source, [self.epsilon, *self.scan_epsilon], self.doubt)


def combine(
    source: PathName | Model,
    *,
    epsilon: float | None = None,
    cl: float = 0.6827,
    doubt: str | None = None,
    seed: int = 0,
    toys: int | None = None,
    scan_epsilon: Sequence[float] = (),
    scan_correlation: dict[str, Sequence[float]] | None = None,
    hierarchical: bool = False,
    labels: Sequence[str] | None = None,
    unit: str | None = None,
) -> Combination:
    """Return what `dubio combine` gives, for anything that it reads or for a model of one dataset.

    The settings are the command's. `scan_correlation` holds coefficients by the source's name.
    `labels` and `unit` replace the file's.
    """
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed!r}; give a whole number from 0")
    if not isinstance(scan_correlation or {}, dict):
        raise InputError('give scan_correlation by the name of a source, as in {"syst": [0, 1]}')
    if as_floats("cl", cl).ndim:
        raise InputError(f"cl is {cl!r}; give one level")
    settings = Settings(
        epsilon,
        float(cl),
        doubt,
        int(seed),
        None if toys is None else checked_count("toys", toys, 1),
        _points("scan_epsilon", scan_epsilon),
        {name: _points("scan_correlation", x) for name, x in (scan_correlation or {}).items()},
        hierarchical,
    )
    reading = settings.read(source)
    data, *by_epsilon = reading.measurements
    named = reading._replace(measurements=[_named(data, labels, unit), *by_epsilon])
    return combination_of(named, settings, _jit)


def combination_of(reading: Reading, settings: Settings, jit: combination.Jit) -> Combination:
    cl, seed, toys, epsilons = settings.cl, settings.seed, settings.toys, settings.scan_epsilon
    data, *by_epsilon = reading.measurements
    scan = [({"epsilon": x}, varied) for x, varied in zip(epsilons, by_epsilon, strict=True)]
    model = data.model()
    if settings.hierarchical and (model.parameter_shape or model.size < 2):
        raise InputError("the hierarchical methods need two or more measurements of one quantity")
    pairs, apart, notes = comparisons(data, model)
    if data.lower is not None:
        notes.append(
            "Asymmetric errors are taken at the best fit by the PDG's rule. The table, the checks "
            "and the other methods use those sizes."
        )
    scan_notes: list[str] = []
    for name, coefficients in settings.scan_correlation.items():
        points, remarks = correlation_scan(data, name, coefficients)
        scan, scan_notes = scan + points, scan_notes + remarks
    sides = data.upper.total_errors, (data.lower or data.upper).total_errors
    variations = [varied.model() for _, varied in scan]
    found = combination.combine(model, sides, apart, variations, cl, seed, toys, jit)
    notes += _tie(model, found.methods["cowan"]["value"])
    report = {
        "methods": found.methods
        | (_hierarchical(model, cl, seed, toys, notes) if settings.hierarchical else {}),
        "goodness_of_fit": found.goodness_of_fit,
        "tensions": [{"between": pair} | x for pair, x in zip(pairs, found.tensions, strict=True)],
        "scan": [point | x for (point, _), x in zip(scan, found.variations, strict=True)],
        "source": reading.name,
        "title": data.title,
        "unit": data.unit,
        "parameters": data.parameters,
        "epsilon": data.epsilon,
        "doubt": data.doubt,
        "cl": cl,
        "seed": seed,
        "toys": toys,
        "notes": [*getattr(model, "notes", ()), *notes, *scan_notes],
        "caveats": data.caveats,
        "sources": _sources(model, found.breakdown),
        "measurements": _measurements(data, model, found.breakdown),
        "predictions": [dataclasses.asdict(x) for x in data.predictions],
    }
    return Combination(report, model, reading.files)


@functools.cache
def _jit(function: Callable[..., Any], is_brief: bool) -> Callable[..., Any]:
    return tuned_jit(function)


def _tie(model: Model, best: Any) -> list[str]:
    if model.parameter_shape or np.isnan(other := float(tied_fit(model, best))):
        return []
    shown = number_with_power(other, model.total_errors.min() / 4)
    return [f"{shown} fits as well as the best fit: the likelihood has two equal maxima."]


def _points(name: str, numbers: Any) -> list[float]:
    points = np.ravel(as_floats(name, numbers))
    if len(points) > MAX_SCAN_POINTS:
        raise InputError(f"{name} has {len(points)} numbers; the limit is {MAX_SCAN_POINTS}")
    return points.tolist()


def _named(data: Measurements, labels: Sequence[str] | None, unit: str | None) -> Measurements:
    names = data.labels if labels is None else [str(x) for x in labels]
    if len(names) != len(data.labels):
        raise InputError(f"there are {len(names)} labels for {len(data.labels)} measurements")
    return dataclasses.replace(data, labels=names, unit=data.unit if unit is None else str(unit))


def _hierarchical(
    model: Model, cl: float, seed: int, toys: int | None, notes: list[str]
) -> dict[str, Any]:
    from dubio.hierarchy.methods import METHODS

    notes.append(
        "The hierarchical methods ignore the stated ε. Two learn it among 0, 0.1, …, 1; two trust "
        "the errors and add one variance to all. Their frequentist intervals cover at least as "
        "claimed where the quoted errors are fixed and the true ones vary."
    )

    def run(method: Any) -> Any:
        with float64_scope():
            return jax.device_get(method.apply(model, cl, seed, toys))

    with ThreadPoolExecutor(2) as pool:
        found = pool.map(run, METHODS.values())
    return {
        x: combination.finished(x, result, model) for x, result in zip(METHODS, found, strict=True)
    }


def _measurements(data: Measurements, model: Model, parts: dict[str, Any]) -> list[dict[str, Any]]:
    columns: dict[str, Any] = {
        "label": data.labels,
        "value": model.values,
        "error": model.total_errors,
    }
    if isinstance(model, Independent):
        columns["epsilon"] = np.broadcast_to(
            model.eoe.epsilon if isinstance(data.epsilon, dict) else data.epsilon, model.size
        )
        if model.stat is not None:
            columns |= {"stat": model.stat, "syst": model.errors}
    if data.lower is not None:
        columns |= {"error_plus": data.upper.total_errors, "error_minus": data.lower.total_errors}
    columns |= {"weight": np.transpose(parts["weights"]), "pull": parts["pulls"]}
    columns["result_without"] = parts["leave_one_out"]
    lists = (x if isinstance(x, list) else x.tolist() for x in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def _sources(model: Model, parts: dict[str, Any]) -> list[dict[str, Any]]:
    details = {
        source.name: {
            "epsilon": source.eoe.epsilon.squeeze().tolist(),
            "rank": int(source.rank.sum()),
            "per_measurement": source.per_measurement,
        }
        for source in getattr(model, "sources", ())
    }
    return [
        {"name": name, "impact": impact, "fitted_inflation": parts["error_inflation"].get(name)}
        | details.get(name, {})
        for name, impact in parts["impacts"].items()
        if np.any(impact) or name != "stat"
    ]
