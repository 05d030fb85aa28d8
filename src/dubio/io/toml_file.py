"""Measurements from a TOML file, with their sources, correlations and parameters."""

import numpy as np

from dubio.errors import InputError
from dubio.io.contents import (
    ERROR_KINDS,
    Contents,
    Prediction,
    Quoted,
    QuotedSource,
    Sides,
    groups_of,
)
from dubio.io.correlations import Names, as_matrix, parse_correlation, parse_shifts
from dubio.io.files import Readable, opened
from dubio.io.schema import entries_for, entry_name, refuse_repeats, validated
from dubio.io.toml_format import Asymmetric, MeasurementEntry, MeasurementFile, SourceEntry
from dubio.model.correlated import MAX_CORRELATED, MAX_SOURCES
from dubio.model.independent import MAX_MEASUREMENTS


def read_toml(source: Readable) -> Contents:
    source = opened(source)
    entries, path = entries_for("combine", source), str(source)
    if "hepdata" in entries:
        from dubio.io.hepdata_file import HepdataFile, read_described_hepdata

        return read_described_hepdata(source, validated(HepdataFile, entries, path))
    file = validated(MeasurementFile, entries, path)
    stated = {kind: getattr(file, f"{kind}_correlation") for kind in ERROR_KINDS}
    stated = {kind: entry for kind, entry in stated.items() if entry != "none"}
    _require_within_limits(path, file, is_correlated=bool(file.source or stated))
    rows = [_quoted(path, i, entry, file) for i, entry in enumerate(file.measurement)]
    refuse_repeats(path, "measurement", [row.label for row in rows])
    refuse_repeats(path, "source", [entry.name for entry in file.source])
    refuse_repeats(path, "prediction", [entry.label for entry in file.prediction])
    names = Names({row.label: i for i, row in enumerate(rows)}, groups_of(rows))
    correlations = {}
    for kind, entry in stated.items():
        place = f'{path}: "{kind}_correlation"'
        if not any(kind in row.errors for row in rows):
            raise InputError(f'{place}: no measurement has "{kind}"; give it, or remove this key')
        correlations[kind] = as_matrix(parse_correlation(place, entry, names), names.size)
    parameters, design = _design(path, file, rows)
    if file.prediction and len(parameters) > 1:
        raise InputError(
            f"{path}: a prediction is for one parameter, but there are {len(parameters)}; "
            "remove the predictions"
        )
    return Contents(
        rows,
        file.epsilon,
        [_source(path, i, entry, names, file.epsilon) for i, entry in enumerate(file.source)],
        correlations,
        design,
        parameters,
        file.title,
        file.unit,
        file.caveats,
        [Prediction(x.label, x.value, x.error, x.epsilon) for x in file.prediction],
    )


def _require_within_limits(path: str, file: MeasurementFile, *, is_correlated: bool) -> None:
    size = len(file.measurement)
    if not size:
        raise InputError(f"{path}: no measurements; give at least one [[measurement]]")
    has_design = file.polynomial or any(entry.measures for entry in file.measurement)
    if (is_correlated or has_design) and size > MAX_CORRELATED:
        raise InputError(
            f"{path}: {size} measurements; with sources, correlations or parameters the limit is "
            f"{MAX_CORRELATED}"
        )
    if size > MAX_MEASUREMENTS:
        raise InputError(f"{path}: {size} measurements; the limit is {MAX_MEASUREMENTS}")
    if len(file.source) > MAX_SOURCES:
        raise InputError(f"{path}: {len(file.source)} sources; the limit is {MAX_SOURCES}")


def _quoted(path: str, index: int, entry: MeasurementEntry, file: MeasurementFile) -> Quoted:
    place = f"{path}: {entry_name('measurement', index, entry.label)}"
    errors = {
        kind: Sides(error.plus, abs(error.minus))
        if isinstance(error, Asymmetric)
        else Sides(error, error)
        for kind in ERROR_KINDS
        if (error := getattr(entry, kind)) is not None
    }
    if not file.source and list(errors) not in (["error"], ["stat", "syst"]):
        raise InputError(f'{place}: give "error", or both "stat" and "syst", of which one may be 0')
    epsilon = file.epsilon if entry.epsilon is None else entry.epsilon
    return Quoted(place, entry.label or str(index + 1), entry.value, errors, epsilon, entry.group)


def _source(
    path: str, index: int, entry: SourceEntry, names: Names, default_epsilon: float
) -> QuotedSource:
    place = f"{path}: {entry_name('source', index, entry.name)}"
    return QuotedSource(
        entry.name,
        parse_shifts(f'{place}: "shifts"', entry.shifts, names),
        parse_correlation(f'{place}: "correlation"', entry.correlation, names),
        default_epsilon if entry.epsilon is None else entry.epsilon,
        entry.per_measurement,
        entry.rank,
    )


def _design(
    path: str, file: MeasurementFile, rows: list[Quoted]
) -> tuple[list[str], np.ndarray | None]:
    """Return the parameters' names and the design matrix, or none for a plain average."""
    needs_measures = not file.polynomial and any(x.measures is not None for x in file.measurement)
    terms = [
        _terms(row.place, entry, file.polynomial, needs_measures)
        for row, entry in zip(rows, file.measurement, strict=True)
    ]
    parameters = list(dict.fromkeys(name for term in terms for name in term))
    if len(parameters) > len(rows):
        raise InputError(
            f"{path}: {len(rows)} measurements cannot fix {len(parameters)} parameters; "
            "add measurements, or remove parameters"
        )
    design = np.array([[term.get(name, 0.0) for name in parameters] for term in terms])
    is_plain_average = len(parameters) <= 1 and (design == 1).all()
    return ([], None) if is_plain_average else (parameters, design)


def _terms(
    place: str, entry: MeasurementEntry, degree: int | None, needs_measures: bool
) -> dict[str, float]:
    """Return the coefficient of each parameter in one measurement."""
    if degree:
        if entry.x is None or entry.measures is not None:
            raise InputError(f'{place}: the file has "polynomial", so give "x" and no "measures"')
        with np.errstate(over="ignore"):
            return {f"c{power}": np.float64(entry.x) ** power for power in range(degree + 1)}
    if entry.x is not None:
        raise InputError(f'{place}: "x" needs a degree at the top, such as polynomial = 1')
    if needs_measures and not entry.measures:
        raise InputError(f'{place}: "measures" is missing; give it for every measurement or none')
    return entry.measures or {}
