"""A delimited text table with a header, as cells that know their place in the file."""

import contextlib
import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterator

from dubio.errors import InputError

_HEADER = re.compile(r"""(?i)(?:^|[,;\t|])\W*value\W*(?:[,;\t|]|$)""")
_NUMBER = re.compile(r"(?i)[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclasses.dataclass(frozen=True)
class Row:
    place: str  # such as "masses.csv, line 4"
    cells: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Table:
    header_place: str
    delimiter: str
    columns: list[str]
    rows: list[Row]

    def numbers(self, columns: list[str]) -> dict[str, list[float]]:
        """Return these columns as numbers, all with one decimal mark."""
        cells = [(row, name) for row in self.rows for name in columns]
        has_comma = any("," in row.cells[name] for row, name in cells)
        mark = "," if has_comma and self.delimiter != "," else "."
        parsed = {name: [_number(row, name, mark) for row in self.rows] for name in columns}
        marked = [(row, name) for row, name in cells if mark in row.cells[name]]
        # Where these conventions meet, some number must show that the mark is a decimal one.
        may_group = mark == "," or self.delimiter == ";"
        if may_group and marked and all(_THOUSANDS.fullmatch(r.cells[n]) for r, n in marked):
            row, name = marked[0]
            raise InputError(
                f'{row.place}: "{name}" is {row.cells[name]}, where "{mark}" may mark decimals or '
                "thousands; add a zero at its end for decimals, or remove the mark for thousands"
            )
        return parsed


def parse_table(text: str, source: str) -> Table:
    """Split a table at its header, which is the first line with a column named "value"."""
    lines = list(io.StringIO(text, newline=None))
    start = next((i for i, x in enumerate(lines) if not _is_comment(x) and _HEADER.search(x)), None)
    if start is None:
        raise InputError(
            f'{source}: no header with a "value" column; begin with the line label,value,error'
        )
    header_place = f"{source}, line {start + 1}"
    delimiter = ","
    with contextlib.suppress(csv.Error):  # a single column has no delimiter
        delimiter = csv.Sniffer().sniff(lines[start], ",;\t|").delimiter
    for number, line in enumerate(lines[:start], 1):
        if not _is_comment(line) and _holds_a_measurement(line):
            raise InputError(f"{source}, line {number}: numbers above the header; move them below")
    records = _records(lines, start, delimiter, source)
    names = [name.lower().replace(" ", "_") for name in next(records)[1]]
    columns = [name for name in names if name]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f'{header_place}: two columns are named "{repeated[0]}"')
    rows = []
    for place, cells in records:
        named = dict(zip(names, cells + [""] * len(names), strict=False))
        if stray := [x for i, x in enumerate(cells) if x and (i >= len(names) or not names[i])]:
            raise InputError(
                f"{place}: {stray[0]!r} is in a column with no name; name the column, or look for "
                f"an extra {delimiter!r} in a label or a number"
            )
        rows.append(Row(place, named))
    return Table(header_place, delimiter, columns, rows)


def _records(
    lines: list[str], start: int, delimiter: str, source: str
) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and cells of each row that is neither empty nor a comment."""
    kept = []
    for number, line in enumerate(lines[start:], start + 1):
        if re.match(r"\s*#\S", line) and _holds_a_measurement(line):
            raise InputError(
                f'{source}, line {number}: a comment, or a label that starts with "#"? '
                'Put a space after the "#" of a comment, or quote the label'
            )
        kept.append("\n" if _is_comment(line) else re.sub(r'" +(?=[,;\t|]|$)', '"', line))
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{source}, line {start + 1}"
    try:
        for cells in reader:
            if any(_holds_a_measurement(x) for cell in cells for x in cell.split("\n")[1:]):
                raise csv.Error("a quoted cell runs over the next rows")
            if any(cell.strip() for cell in cells):
                yield place, [" ".join(cell.split()) for cell in cells]
            place = f"{source}, line {start + reader.line_num + 1}"
    except csv.Error as problem:
        raise InputError(f"{place}: {problem}; check its quotation marks") from None


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.replace("−", "-")))


def _holds_a_measurement(line: str) -> bool:
    return sum(is_number(cell.strip('#" \n')) for cell in re.split("[,;\t|]", line)) >= 2


def _number(row: Row, column: str, mark: str) -> float:
    cell = row.cells[column]
    text = cell.replace("−", "-").replace(mark, ".")
    if mark == "," and "." in cell:
        raise InputError(
            f'{row.place}: "{column}" is {cell!r}, but the file also has "," in numbers; '
            "use one decimal mark and no thousands separator"
        )
    if not is_number(text) or not math.isfinite(float(text)):
        found = repr(cell) if cell else "empty"
        raise InputError(
            f'{row.place}: "{column}" is {found}; give a finite number, such as 1234.5'
        )
    return float(text)
