"""From a file and options to the report of `dubio combine`."""

import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from dubio.cli import cache
from dubio.errors import InputError
from dubio.inference import combination
from dubio.io.measurements import Measurements, read_measurements
from dubio.model.checks import require_choice
from dubio.model.correlated import MAX_CORRELATED, Correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, Model, as_correlated
from dubio.model.variations import separated, with_correlation, with_measurement

MAX_COMPARED_GROUPS = 6
MAX_SCAN_POINTS = 50


def report_of(
    file: str,
    epsilon: float | None,
    cl: float,
    doubt: str | None,
    seed: int,
    toys: int | None,
    epsilons: str | None,
    correlations: str | None,
    hierarchical: bool = False,
) -> dict[str, Any]:
    if toys is None:
        cache.favour_compiling()
    data = read_measurements(file, epsilon=epsilon, doubt=doubt)
    by_correlation, scan_notes = _correlation_scan(data, correlations)
    scan = [
        ({"epsilon": x}, read_measurements(file, epsilon=x, doubt=doubt))
        for x in numbers_of("--scan-epsilon", epsilons)
    ] + by_correlation
    cache.enable()
    model = data.model()
    if hierarchical and (model.parameter_shape or model.size < 2):
        raise InputError("--hierarchical needs two or more measurements of a single quantity")
    pairs, apart, notes = _comparisons(data, model)
    if data.lower is not None:
        notes.append(
            "Asymmetric errors are taken at the best fit by the PDG's rule. The table, the checks "
            "and the other methods use those sizes."
        )
    sides = data.upper.total_errors, (data.lower or data.upper).total_errors
    variations = [varied.model() for _, varied in scan]
    found = combination.combine(model, sides, apart, variations, cl, seed, toys, cache.stored)
    return {
        "methods": found.methods
        | (_hierarchical(model, cl, seed, toys, notes) if hierarchical else {}),
        "goodness_of_fit": found.goodness_of_fit,
        "tensions": [{"between": pair} | x for pair, x in zip(pairs, found.tensions, strict=True)],
        "scan": [point | x for (point, _), x in zip(scan, found.variations, strict=True)],
        "source": file,
        "title": data.title,
        "unit": data.unit,
        "parameters": data.parameters,
        "epsilon": data.epsilon,
        "doubt": data.doubt,
        "cl": cl,
        "seed": seed,
        "notes": [*getattr(model, "notes", ()), *notes, *scan_notes],
        "caveats": data.caveats,
        "sources": _sources(model, found.breakdown),
        "measurements": _measurements(data, model, found.breakdown),
    }


def _hierarchical(
    model: Model, cl: float, seed: int, toys: int | None, notes: list[str]
) -> dict[str, Any]:
    from dubio.hierarchy.methods import METHODS

    notes.append(
        "The hierarchical methods ignore the stated ε. Two learn it among 0, 0.1, …, 1; two trust "
        "the errors and add one variance to all. Their frequentist intervals cover at least as "
        "claimed where the quoted errors are fixed and the true ones vary."
    )
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda x: jax.device_get(x.apply(model, cl, seed, toys)), METHODS.values())
    return {
        x: combination.finished(x, result, model) for x, result in zip(METHODS, found, strict=True)
    }


def numbers_of(option: str, text: str | None, most: int = MAX_SCAN_POINTS) -> list[float]:
    try:
        numbers = [] if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} is {text!r}; give numbers with commas, as in 0,0.2,0.5"
        ) from None
    if len(numbers) > most:
        raise InputError(f"{option} has {len(numbers)} points; the limit is {most}")
    return numbers


def _correlation_scan(
    data: Measurements, text: str | None
) -> tuple[list[tuple[dict[str, Any], Measurements]], list[str]]:
    """Return each point with its measurements, and a note if the source's scales become one."""
    if text is None:
        return [], []
    name, _, listed = text.rpartition("=")
    if not name:
        raise InputError(f"--scan-correlation is {text!r}; name the source, as in syst=0,0.5,1")
    sources = {source.name: source for source in as_correlated(data.upper).sources}
    require_choice("the source of --scan-correlation", name, sources)
    least, points = -1 / max(int(np.count_nonzero(sources[name].shifts)) - 1, 1), []
    for x in numbers_of("--scan-correlation", listed):
        try:
            if not least <= x <= 1:
                raise InputError(f"this source's coefficient must lie from {least:.3g} to 1")
            upper = with_correlation(data.upper, name, x)
            lower = data.lower and with_correlation(data.lower, name, x)
        except InputError as problem:
            raise InputError(f"--scan-correlation at {x:g}: {problem}") from None
        varied = dataclasses.replace(data, upper=upper, lower=lower)
        points.append(({"source": name, "correlation": x}, varied))
    note = (
        f"In the scan, {name!r} has one scale for all measurements, where the headline gives each "
        "its own. It then resists no outlier, and differs from the headline even at ρ = 0."
    )
    return points, [note] * (sources[name].per_measurement and sources[name].is_doubted)


def _comparisons(
    data: Measurements, model: Model
) -> tuple[list[list[str]], list[Correlated], list[str]]:
    """Return the names of the pairs to compare, their models in batches, and what was left out."""
    pairs: list[list[str]] = []
    apart, size = [], model.size
    groups = {} if data.parameters else data.groups
    if (len(groups) > 1 or data.predictions) and size >= MAX_CORRELATED:
        return [], [], [f"Tensions are tested among fewer than {MAX_CORRELATED} measurements only."]
    notes = []
    if len(groups) > MAX_COMPARED_GROUPS:
        notes.append(f"Groups are compared only where there are {MAX_COMPARED_GROUPS} at most.")
    elif len(groups) > 1:
        pairs += map(list, itertools.combinations(groups, 2))
        members = np.array([[np.isin(range(size), groups[name]) for name in x] for x in pairs])
        apart.append(separated(model, members[:, 0], members[:, 1], 0))
    if data.predictions:
        pairs += [["the result", x.label] for x in data.predictions]
        value, error, epsilon = np.array(
            [(x.value, x.error, x.epsilon) for x in data.predictions]
        ).T
        law = ErrorOnError.from_epsilon(np.where(error > 0, epsilon, 0.0)[:, None])
        error = np.where(error > 0, error, 1e-5 * model.total_errors.min())  # as good as exact
        is_last = np.arange(size + 1) == size
        apart.append(
            separated(
                with_measurement(model.broadcast_to(value.shape), value, error, law, np.ones(1)),
                ~is_last,
                is_last,
                0,
            )
        )
    return pairs, apart, notes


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
