"""Measurements from a HEPData table, alone or with a TOML file that says what is correlated."""

import collections
import dataclasses
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from dubio.errors import InputError
from dubio.io.contents import Contents, Quoted, QuotedSource, shortened
from dubio.io.correlations import Names, as_matrix, errors_and_correlation, parse_correlation
from dubio.io.double_counting import refuse_combined_parts, refuse_named_summaries
from dubio.io.files import File
from dubio.io.hepdata_table import HepdataTable, Point, hepdata_table, matrix_between
from dubio.io.kinds import Error, by_kind, is_shared, kinds_of
from dubio.io.schema import Schema, as_list, entry_name, refuse_repeats
from dubio.io.toml_format import Description
from dubio.io.yaml_documents import parse_yaml
from dubio.model.correlated import MAX_CORRELATED, MAX_SOURCES
from dubio.model.independent import MAX_MEASUREMENTS

TOTAL = "total"
_LARGEST_MISMATCH = 1.5  # between a covariance's errors and the table's; a wrong unit gives more
_Errors = dict[str, tuple[str, Error]]  # one row's errors by label, each with its kind


class ErrorEntry(Schema):
    label: str
    correlation: Any = None
    correlation_table: str | None = None
    covariance_table: str | None = None
    scale: Annotated[float, Field(gt=0)] | None = None
    epsilon: Annotated[float, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.correlation, self.correlation_table, self.covariance_table].count(None) != 2:
            raise ValueError(
                'give one of "correlation", "correlation_table" and "covariance_table"'
            )
        if self.scale and self.correlation is not None:
            raise ValueError('"scale" multiplies a table; remove it')
        return self


class HepdataFile(Description):
    hepdata: str
    column: Annotated[int, Field(ge=1)] | None = None
    rows: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)] | None = None
    error: Annotated[list[ErrorEntry], BeforeValidator(as_list), Field(max_length=MAX_SOURCES)] = (
        Field([])
    )


def read_hepdata(file: File, documents: list[Any]) -> Contents:
    return _contents(
        file, hepdata_table(file, documents), HepdataFile.model_validate({"hepdata": file.name})
    )


def read_described_hepdata(file: File, settings: HepdataFile) -> Contents:
    refuse_repeats(file, "error", [entry.label for entry in settings.error])
    if settings.error[1:] and any(entry.label == TOTAL for entry in settings.error):
        raise InputError(f'{file}: "{TOTAL}" stands for all errors, so give no other [[error]]')
    return _contents(file, _table(file, settings.hepdata, settings.column), settings)


def _table(file: File, name: str, column: int | None = None) -> HepdataTable:
    named = file.beside(name)
    return hepdata_table(named, parse_yaml(named), column)


def _contents(file: File, table: HepdataTable, settings: HepdataFile) -> Contents:
    missing = [point.label for point in table.points if point.value is None]
    table = table if settings.rows is None else _with_rows(file, table, settings.rows)
    points = [point for point in table.points if point.value is not None]
    errors = [_labelled_errors(point) for point in points]
    shared = _shared_labels(table, errors, settings)
    entries = [*settings.error, *(ErrorEntry(label=x, correlation="full") for x in shared)]
    most = MAX_CORRELATED if entries else MAX_MEASUREMENTS
    if not 1 <= len(points) <= most:
        remedy = (
            f", or if its errors are independent, {_stating(table, shared[0])}" if shared else ""
        )
        raise InputError(f"{table.file}: {len(points)} rows with values; give 1 to {most}{remedy}")
    if not settings.error and not any(point.variations for point in points):
        raise InputError(
            f'{table.file}: no value has "errors"; if they are in a table of covariances, or this '
            'is one, name it as a "covariance_table" in a TOML file'
        )
    if settings.rows is None:
        own_errors = [{x: row[x] for x in row if x not in shared} for row in errors]
        _refuse_double_counting(table, points, own_errors)
    caveats = settings.caveats + _caveats(missing, points, errors, entries, shared)
    names = Names({point.label: i for i, point in enumerate(points)}, {})
    if entries and names.size < len(points):
        names = Names({str(i + 1): i for i in range(len(points))}, {})
    sources, correlations, epsilon = [], {}, settings.epsilon
    for index, entry in enumerate(entries):
        place = f"{file}: {entry_name('error', index, entry.label)}"
        kind, sizes = _taken(place, entry, errors)
        correlation, sizes = _correlation(place, entry, sizes, file, table, names)
        if kind == "syst":
            signs = [_sign(point, entry.label) for point in points]
            upper, lower = sizes if entry.correlation is None else sizes * np.array(signs)
            own = epsilon if entry.epsilon is None else entry.epsilon
            sources.append(QuotedSource(entry.label, upper, correlation, own, lower_shifts=lower))
            continue
        if kind in correlations or any(x[0] == kind for row in errors for x in row.values()):
            raise InputError(
                f'{place}: the table has another "{kind}" error; use label = "{TOTAL}"'
            )
        if kind == "stat" and entry.epsilon:
            raise InputError(f'{place}: a statistical error is known exactly; remove "epsilon"')
        epsilon = epsilon if kind == "stat" or entry.epsilon is None else entry.epsilon
        correlations[kind] = as_matrix(correlation, len(points))
        for row, (plus, minus) in zip(errors, sizes.T.tolist(), strict=True):
            row[entry.label] = kind, Error(plus, minus)
    return Contents(
        [_quoted(x, row, epsilon) for x, row in zip(points, errors, strict=True)],
        epsilon,
        sources,
        correlations,
        title=settings.title or table.name,
        unit=settings.unit or table.unit,
        caveats=caveats,
    )


def _with_rows(file: File, table: HepdataTable, rows: list[int]) -> HepdataTable:
    """Blank the other rows. They keep their places, by which a matrix is matched."""
    for row in rows:
        if row > len(table.points) or table.points[row - 1].value is None:
            raise InputError(f'{file}: "rows" has {row}, but the table has no value in that row')
    kept = set(rows)
    points = [x if i in kept else x._replace(value=None) for i, x in enumerate(table.points, 1)]
    return dataclasses.replace(table, points=points)


def _refuse_double_counting(
    table: HepdataTable, points: list[Point], errors: list[_Errors]
) -> None:
    def refusal(row: int, cause: str) -> InputError:
        return InputError(
            f"{points[row].place}: {labels[row]!r:.60} {cause}, so its data would count twice; "
            f'choose the rows in a TOML file, with hepdata = "{Path(table.file.name).name}" and '
            "rows = [1, 2, ...]"
        )

    labels, groups = [x.label for x in points], [""] * len(points)
    values = np.array([x.value for x in points])
    refuse_named_summaries(labels, groups, refusal)
    refuse_combined_parts(labels, groups, values, _totals(errors).mean(0), refusal)


def _shared_labels(table: HepdataTable, errors: list[_Errors], settings: HepdataFile) -> list[str]:
    """Return the systematic errors that several rows share by their label, unless described."""
    described = {entry.label for entry in settings.error}
    counts = collections.Counter(x for row in errors for x in row if row[x][0] == "syst")
    labels = [x for x, count in counts.items() if count > 1 and not {x, TOTAL} & described]
    for label in labels:
        if is_shared(label) is None:
            cause = f'the rows may share the error "{label:.40}"'
            raise InputError(f"{table.file}: {cause}; {_stating(table, label)}")
    return [*filter(is_shared, labels)]


def _stating(table: HepdataTable, label: str) -> str:
    return (
        f'state the correlation in a TOML file, with hepdata = "{Path(table.file.name).name}" and '
        f'an [[error]] that has label = "{label:.40}" and correlation = "none", "full" or a number'
    )


@np.errstate(over="ignore")
def _totals(errors: list[_Errors]) -> np.ndarray:
    """Return each row's total error, of shape (2, N)."""
    sides = ([(0.0, 0.0), *(x[:2] for _, x in row.values())] for row in errors)
    return np.transpose([np.hypot.reduce(x) for x in sides])


def _labelled_errors(point: Point) -> _Errors:
    errors = [variation.error for variation in point.variations]
    try:
        kinds = kinds_of(errors)
    except InputError as problem:
        raise InputError(f"{point.place}: {problem}") from None
    labelled: _Errors = {}
    for number, (error, kind) in enumerate(zip(errors, kinds, strict=True), 1):
        label = error.label or f"error {number}"
        if label in labelled:
            raise InputError(f'{point.place}: two errors are labelled "{label:.40}"; rename one')
        if kind:
            labelled[label] = kind, error
    return labelled


def _taken(place: str, entry: ErrorEntry, errors: list[_Errors]) -> tuple[str, np.ndarray]:
    """Remove an error from every row, and return its kind and its sizes, of shape (2, N)."""
    if entry.label == TOTAL:
        totals = _totals(errors)
        for row in errors:
            row.clear()
        return "error", totals
    kinds = {row[entry.label][0] for row in errors if entry.label in row}
    if not kinds:
        labels = [*dict.fromkeys(label for row in errors for label in row)]
        listed = shortened([f'"{label:.40}"' for label in [*labels, TOTAL]])
        raise InputError(f"{place}: no error in the table has that label; choose from {listed}")
    taken = [row.pop(entry.label, ("", Error(0.0, 0.0)))[1] for row in errors]
    return kinds.pop() if len(kinds) == 1 else "syst", np.array([x[:2] for x in taken]).T


def _correlation(
    place: str, entry: ErrorEntry, sizes: np.ndarray, file: File, table: HepdataTable, names: Names
) -> tuple[str | float | np.ndarray, np.ndarray]:
    """Return an error's correlation, and its sizes, which a covariance replaces."""
    if entry.correlation is not None:
        return parse_correlation(f'{place}: "correlation"', entry.correlation, names), sizes
    stated = _table(file, entry.covariance_table or entry.correlation_table or "")
    with np.errstate(over="ignore"):
        matrix = matrix_between(stated, table) * (entry.scale or 1.0)
    errors, correlation = errors_and_correlation(place, matrix)
    if not entry.covariance_table:
        if not np.allclose(errors, 1, atol=1e-3):
            raise InputError(
                f"{place}: a correlation has 1 on its diagonal; give scale = 0.01 if it is in "
                'percent, or call it a "covariance_table"'
            )
        return correlation, sizes
    units = f"the values are in {table.unit!r:.40} and the matrix in {stated.unit!r:.40}"
    remedy = f'{units}, so give the "scale" that turns it into the square of their unit'
    if not sizes.any() and entry.scale is None:
        raise InputError(f"{place}: the table has no errors to check the unit by; {remedy}")
    low, high = sizes.min(0) / _LARGEST_MISMATCH, sizes.max(0) * _LARGEST_MISMATCH
    for i in np.flatnonzero((high > 0) & ((errors < low) | (errors > high)))[:1]:
        raise InputError(
            f"{place}: the covariance gives {[*names.labels][i]!r:.40} the error {errors[i]:.4g}, "
            f'but the table gives {sizes[0, i]:.4g}; check "label", and note that {remedy}'
        )
    return correlation, np.array([errors, errors])


def _sign(point: Point, label: str) -> float:
    return next((x.sign for x in point.variations if x.label == label), 1.0)


def _quoted(point: Point, errors: _Errors, epsilon: float) -> Quoted:
    sums = by_kind([error for _, error in errors.values()], [kind for kind, _ in errors.values()])
    return Quoted(point.place, point.label, point.value or 0.0, sums, epsilon, "")


def _caveats(
    missing: list[str],
    points: list[Point],
    errors: list[_Errors],
    entries: list[ErrorEntry],
    shared: list[str],
) -> list[str]:
    described = {entry.label for entry in entries}
    found = {
        "These rows have no value, and are left out": missing,
        "By their labels, these errors are taken as fully correlated between rows": shared,
        "HEPData does not say what is correlated. These errors are taken as independent between "
        "rows": [
            label
            for row in errors * (len(errors) > 1 and TOTAL not in described)
            for label, (kind, _) in row.items()
            if kind != "stat" and label not in described
        ],
        "These errors shift a value the same way in both variations, so the larger shift is used, "
        "on that side only": [
            x.label or "unlabelled"
            for point in points
            for x in point.variations
            if x.up * x.down > 0
        ],
    }
    return [
        f"{text}: {shortened([*dict.fromkeys(names)], '; ')}."
        for text, names in found.items()
        if names
    ]
