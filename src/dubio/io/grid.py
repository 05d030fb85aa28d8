"""A table with a header, as cells that know their place in the file."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dubio.errors import InputError
from dubio.io.column_names import Column, column_named, columns_named, is_unit
from dubio.io.contents import ERROR_KINDS
from dubio.io.notation import PLAIN_NUMBER, has_errors

MAX_COLUMNS = 500
MAX_HEADER_ROW = 200  # not counting empty rows and comments
NOT_ONE_SIGMA = (
    r"\bk ?= ?(?:[2-9]|1[.,]9)|(?:(?<![0-9.])[2-9]|two)[ -]?(?:σ|sigma|s\.?[de]\b)"
    r"|(?<![0-9.])9[0-9](?:\.[0-9]+)? ?%|expanded"
)
_HOW_ERRORS_ARE_GIVEN = re.compile(
    rf"(?i)(?<![0-9])(?<![0-9] )%|\b(?:per ?cent|relative (?:err|unc))|{NOT_ONE_SIGMA}"
)
_OF_ERRORS = re.compile(
    r"(?i)\b(?:err|unc(?:\b|ert)|stat(?:\b|istical)|sys(?:t?\b|tematic)|k ?=|confidence|coverage)|±"
)


class Limits(NamedTuple):
    rows: int
    size: int  # in bytes of the file, and in cells


class Record(NamedTuple):
    number: int  # of its line or row
    cells: list[str]


class Stored(str):
    """A number that a spreadsheet stores as one, so that its decimal mark is in no doubt."""


@dataclasses.dataclass(frozen=True)
class Grid:
    prefix: str  # such as "masses.csv, line"
    header_number: int
    delimiter: str
    columns: list[Column]
    cells: list[Sequence[str]]  # by column
    numbers: list[int]  # of the rows
    notes: list[str] = dataclasses.field(default_factory=list)
    title: str = ""

    @property
    def header_place(self) -> str:
        return f"{self.prefix} {self.header_number}"

    def place(self, row: int) -> str:
        return f"{self.prefix} {self.numbers[row]}"

    def fault(self, row: int, column: int, remedy: str) -> InputError:
        """Return the error that names one cell."""
        cell, name = self.cells[column][row], self.columns[column].name or f"column {column + 1}"
        is_plain = PLAIN_NUMBER.fullmatch(cell) and math.isfinite(float(cell))
        shown = f"{cell:.60}" if is_plain else f"{cell[:60]!r}"
        return InputError(
            f'{self.place(row)}: "{name:.60}" is {shown if cell else "empty"}; {remedy}'
        )


def header_score(names: list[str]) -> float:
    """Return how well a row would do as the header, or 0 if it cannot be one."""
    names = [name for name in dict.fromkeys(names[:MAX_COLUMNS]) if name]
    if any(is_number(name) or has_errors(name) for name in names):
        return 0
    columns = [column_named(name) for name in names]
    roles = [x.role for x in columns if x.role and (len(x.words + x.source) < 3 or x.role == "dof")]
    if not {*roles} & {"value", "candidate", *ERROR_KINDS} and (
        len(names) < 2 or "label" not in roles
    ):
        return 0
    return (len(roles) + ("value" in roles)) * len(roles) / len(names)


def is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell.replace("−", "-").replace(",", ".")))


def holds_a_measurement(cells: Iterable[str]) -> bool:
    bare = [cell.strip('#" \n') for cell in itertools.islice(filter(None, cells), MAX_COLUMNS)]
    return sum(map(is_number, bare)) >= 2 or any(map(has_errors, bare))


def require_title(prefix: str, title: Record, header: Record) -> None:
    """Refuse a row above the header if skipping it would lose a measurement or its meaning."""
    if holds_a_measurement(title.cells):
        raise InputError(
            f"{prefix} {title.number}: numbers above the header; move them below, or begin the "
            'row with "# "'
        )
    if stated := _said_of_errors(title.cells, header.cells):
        raise InputError(
            f'{prefix} {title.number}: "{stated:.40}" above the header may describe the errors; '
            'say so in their names, as in "error (%)" or "U (k=2)", or begin the row with "# "'
        )


def _said_of_errors(title: list[str], names: list[str]) -> str:
    """Return what a title says of the errors and their names do not: words, or their own unit."""
    text = " ".join(title)
    stated = _OF_ERRORS.search(text) and _HOW_ERRORS_ARE_GIVEN.search(text)
    if stated and not _HOW_ERRORS_ARE_GIVEN.search(" ".join(names)):
        return stated[0]
    above = [(x.strip(), name) for x, name in zip(title, names[:MAX_COLUMNS], strict=False)]
    others = {x for x, name in above if x and column_named(name).role not in ERROR_KINDS}
    is_row_of_units = any(map(is_unit, others)) or all(is_unit(x) for x, _ in above if x)
    return next((x for x, _ in above if is_row_of_units and is_unit(x) and x not in others), "")


def title_of(rows: Iterable[list[str]]) -> str:
    """Return the first row above the header that holds more than units, or Excel's "sep=;"."""
    for cells in ([cell for cell in row if cell] for row in rows):
        if not all(map(is_unit, cells)) and not cells[0].lower().startswith("sep="):
            return ", ".join(cells)
    return ""


def grid_of(
    prefix: str, header: Record, records: Iterable[Record], delimiter: str, limits: Limits
) -> Grid:
    """Return the table with this header and these rows, less those that hold nothing."""
    names = _trimmed(header.cells)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{prefix} {header.number}: over {MAX_COLUMNS} columns, the limit")
    most = min(limits.rows, limits.size // len(names))
    numbers, rows = [], []
    for number, cells in records:
        if any(cells) and not (cells[0].startswith("# ") and not holds_a_measurement(cells)):
            numbers.append(number)
            rows.append(cells)
            if len(rows) > most:
                raise InputError(f"{prefix} {number}: too many rows; the limit is {most}")
    if not rows:
        raise InputError(f"{prefix} {header.number}: no rows below the header; give a measurement")
    if delimiter == "\t" and _is_padded_with_tabs(header.cells, rows):
        names, rows = [x for x in names if x], [[x for x in row if x] for row in rows]
    width = len(names)
    for index, row in enumerate(rows):
        if len(row) != width:
            if stray := next(filter(None, row[width:]), ""):
                raise unnamed(f"{prefix} {numbers[index]}", stray, delimiter)
            rows[index] = row[:width] + [""] * (width - len(row))
    columns = columns_named(names)
    return Grid(prefix, header.number, delimiter, columns, [*zip(*rows, strict=True)], numbers)


def repeated(table: Grid, first: Column, second: Column) -> InputError:
    names = f'"{first.name:.60}"' + f' and "{second.name:.60}"' * (first.name != second.name)
    return InputError(f"{table.header_place}: two columns are named {names}; keep one")


def unnamed(place: str, cell: str, delimiter: str) -> InputError:
    hint = f", or look for an extra {delimiter!r} in a label or a number" * bool(delimiter)
    return InputError(f"{place}: {cell[:60]!r} is in a column with no name; name the column{hint}")


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def _is_padded_with_tabs(names: list[str], rows: list[list[str]]) -> bool:
    """A program gives every row as many tabs; a person adds them until the columns line up."""
    count = len(names) - names.count("")
    return any(len(row) != len(names) for row in rows) and all(
        len(row) - row.count("") == count for row in rows
    )
