"""Measurements from a table: label,value,error or label,value,stat,syst."""

import itertools
from os import PathLike

from dubio.errors import InputError
from dubio.io.contents import DEFAULT_EPSILON, ERROR_KINDS, Contents, Quoted, Sides
from dubio.io.files import MAX_FILE_BYTES, read_text
from dubio.io.table import Row, Table, is_number, parse_table
from dubio.model.independent import MAX_MEASUREMENTS

_SIDED_COLUMNS = tuple(f"{kind}_{side}" for kind in ERROR_KINDS for side in Sides._fields)
_NUMBER_COLUMNS = ("value", *ERROR_KINDS, *_SIDED_COLUMNS, "epsilon")
_NOTE_COLUMNS = ("reference", "note", "notes", "comment", "comments", "remark", "remarks")
_SUMMARY_LABELS = ("total", "sum", "mean", "weighted mean", "average", "weighted average")


def read_csv(
    source: str | PathLike[str], max_rows: int = MAX_MEASUREMENTS, max_bytes: int = MAX_FILE_BYTES
) -> Contents:
    table = parse_table(read_text(source, max_bytes), str(source))
    error_columns = _error_columns(table)
    if not table.rows:
        raise InputError(f"{source}: no rows below the header; give at least one measurement")
    if len(table.rows) > max_rows:
        raise InputError(f"{source}: {len(table.rows)} rows; the limit is {max_rows}")
    _refuse_summary_rows(table)
    _refuse_shifted_cells(table)
    numbers = table.numbers([name for name in _NUMBER_COLUMNS if name in table.columns])
    return Contents(
        [
            _quoted(row, i, {name: column[i] for name, column in numbers.items()}, error_columns)
            for i, row in enumerate(table.rows)
        ]
    )


def _error_columns(table: Table) -> dict[str, tuple[str, str]]:
    """Return the columns of the upper and of the lower error, for each kind in the table."""
    known = ("label", *_NUMBER_COLUMNS, "group", *_NOTE_COLUMNS)
    if unknown := [name for name in table.columns if name not in known]:
        raise InputError(
            f"{table.header_place}: unknown column {unknown[0]!r}; choose from {', '.join(known)}"
        )
    columns = {}
    for kind in ERROR_KINDS:
        plus, minus = f"{kind}_plus", f"{kind}_minus"
        present = [name for name in (kind, plus, minus) if name in table.columns]
        if present not in ([], [kind], [plus, minus]):
            raise InputError(
                f'{table.header_place}: give either "{kind}", or "{plus}" with "{minus}"'
            )
        if present:
            columns[kind] = (present[0], present[-1])
    if "value" not in table.columns or list(columns) not in (["error"], ["stat", "syst"]):
        raise InputError(
            f'{table.header_place}: give "value" with "error", or with "stat" and "syst"'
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
    """An extra delimiter pushes a row's last number into its text, where it would go unseen."""
    are_groups_numbered = all(row.cells.get("group", "").isdigit() for row in table.rows)
    text_columns = _NOTE_COLUMNS if are_groups_numbered else ("group", *_NOTE_COLUMNS)
    for row, name in itertools.product(table.rows, text_columns):
        if is_number(row.cells.get(name, "")):
            raise InputError(
                f'{row.place}: "{name}" is the bare number {row.cells[name]}; look for an extra '
                f"{table.delimiter!r} in the row, or else add a word to it"
            )


def _quoted(
    row: Row, index: int, numbers: dict[str, float], error_columns: dict[str, tuple[str, str]]
) -> Quoted:
    for plus, _ in error_columns.values():
        if numbers[plus] < 0:
            raise InputError(f'{row.place}: "{plus}" is {row.cells[plus]}; give a positive error')
    if numbers.get("epsilon", 0) < 0:
        raise InputError(f'{row.place}: "epsilon" is {row.cells["epsilon"]}; give zero or more')
    return Quoted(
        row.place,
        row.cells.get("label") or str(index + 1),
        numbers["value"],
        {
            kind: Sides(numbers[plus], abs(numbers[minus]))
            for kind, (plus, minus) in error_columns.items()
        },
        numbers.get("epsilon", DEFAULT_EPSILON),
        row.cells.get("group", ""),
    )
