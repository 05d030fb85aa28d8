"""Measurements from a table: label,value,error or label,value,stat,syst."""

import dataclasses
import itertools
import math
from os import PathLike
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.io.files import read_text
from dubio.io.table import Row, Table, is_number, parse_table
from dubio.model.checks import require_choice
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import MAX_MEASUREMENTS, Independent, independent

DEFAULT_EPSILON = 0.5
_NUMBER_COLUMNS = ("value", "error", "stat", "syst", "epsilon")
_NOTE_COLUMNS = ("reference", "note", "notes", "comment", "comments", "remark", "remarks")
_SUMMARY_LABELS = ("total", "sum", "mean", "weighted mean", "average", "weighted average")
_FINEST_RELATIVE_ERROR = 1e-13  # float64 then rounds a value by a thousandth of its error


@dataclasses.dataclass(frozen=True)
class Measurements:
    labels: list[str]
    values: np.ndarray
    errors: np.ndarray
    epsilon: np.ndarray  # one number, or one for each measurement

    def model(self) -> Independent:
        return independent(self.values, self.errors, ErrorOnError.from_epsilon(self.epsilon))


def read(
    source: str | PathLike[str], *, epsilon: Any = None, doubt: str | None = None
) -> Independent:
    """Return the model for a CSV file, or for a shipped `example:NAME`.

    ε is `epsilon`, else the file's, else 0.5. `doubt="total"` adds `stat` and `syst` in quadrature.

    >>> read("example:kaon-mass").size
    6
    """
    return read_measurements(source, epsilon=epsilon, doubt=doubt).model()


def read_measurements(
    source: str | PathLike[str], *, epsilon: Any = None, doubt: str | None = None
) -> Measurements:
    if doubt is not None:
        require_choice("doubt", doubt, ("total",))
    table = parse_table(read_text(source), str(source))
    error_columns = _error_columns(table, doubt)
    if not table.rows:
        raise InputError(f"{source}: no rows below the header; give at least one measurement")
    if len(table.rows) > MAX_MEASUREMENTS:
        raise InputError(f"{source}: {len(table.rows)} rows; the limit is {MAX_MEASUREMENTS}")
    _refuse_summary_rows(table)
    _refuse_shifted_cells(table)
    numbers = table.numbers([name for name in _NUMBER_COLUMNS if name in table.columns])
    errors = [
        _total_error(row, {name: column[i] for name, column in numbers.items()}, error_columns)
        for i, row in enumerate(table.rows)
    ]
    if epsilon is None:
        own = numbers.get("epsilon", [DEFAULT_EPSILON])
        epsilon = own[0] if len(set(own)) == 1 else own
    labels = [row.cells.get("label") or str(i) for i, row in enumerate(table.rows, 1)]
    return Measurements(labels, np.array(numbers["value"]), np.array(errors), np.array(epsilon))


def _error_columns(table: Table, doubt: str | None) -> list[str]:
    known = ("label", *_NUMBER_COLUMNS, *_NOTE_COLUMNS)
    if unknown := [name for name in table.columns if name not in known]:
        raise InputError(
            f"{table.header_place}: unknown column {unknown[0]!r}; choose from {', '.join(known)}"
        )
    columns: list[str] = [name for name in ("error", "stat", "syst") if name in table.columns]
    if "value" not in table.columns or columns not in (["error"], ["stat", "syst"]):
        raise InputError(
            f'{table.header_place}: give "value" with "error", or with "stat" and "syst"'
        )
    if len(columns) == 2 and doubt is None:
        raise InputError(
            f'{table.header_place}: "stat" and "syst" are separate, but only a whole error can be '
            'doubted; to add them in quadrature, pass --doubt total (or doubt = "total")'
        )
    return columns


def _refuse_summary_rows(table: Table) -> None:
    for row in table.rows:
        if row.cells.get("label", "").lower().rstrip(":") in _SUMMARY_LABELS:
            raise InputError(
                f"{row.place}: {row.cells['label']!r} looks like a summary of the other rows; "
                "remove it, or rename it if it is a measurement"
            )


def _refuse_shifted_cells(table: Table) -> None:
    """An extra delimiter pushes a row's last number into its note, where it would go unseen."""
    for row, name in itertools.product(table.rows, _NOTE_COLUMNS):
        if is_number(row.cells.get(name, "")):
            raise InputError(
                f'{row.place}: "{name}" is the bare number {row.cells[name]}; look for an extra '
                f"{table.delimiter!r} in the row, or else add a word to it"
            )


def _total_error(row: Row, numbers: dict[str, float], error_columns: list[str]) -> float:
    """Return the row's whole error, having checked all of its numbers."""
    total = math.hypot(*(numbers[name] for name in error_columns))
    for name in error_columns:
        if numbers[name] < 0 or total == 0:
            raise InputError(f'{row.place}: "{name}" is {row.cells[name]}; give a positive error')
    if numbers.get("epsilon", 0) < 0:
        raise InputError(f'{row.place}: "epsilon" is {row.cells["epsilon"]}; give zero or more')
    if total < _FINEST_RELATIVE_ERROR * abs(numbers["value"]):
        raise InputError(
            f"{row.place}: the error is below {_FINEST_RELATIVE_ERROR:g} of the value, so digits "
            "would be lost; subtract a common offset from all values"
        )
    return total
