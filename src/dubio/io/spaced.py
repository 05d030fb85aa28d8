"""Columns with spaces between them, where a label or a value may hold spaces too."""

import re
from collections.abc import Iterable, Iterator

from dubio.errors import InputError
from dubio.io.column_names import column_named
from dubio.io.grid import Record, is_number
from dubio.io.notation import is_quantity

_SIGN = r"(?:±|\+/?[-−])"
_SIZE = r"[0-9.][^\s\"]*+"
_PAIR = rf"\+{_SIZE}\s++(?:/\s++)?[-−]{_SIZE}"
_TRAILER = r"(?:\s++(?:\([^()]{1,80}\)\S*+|\[[^\[\]]{1,80}\]|%|×\s*+10\S++))*+"
_WORD = rf"(?:{_SIGN}\s++)?\S++"
_QUOTED = r'"(?:[^"]|"")*+"(?!\S)'
# From the finest split to the coarsest: each error apart, "+a -b" as one, a value with its errors.
_SPLITS = [
    re.compile(rf"{_QUOTED}|{cell}")
    for cell in (
        rf"{_WORD}{_TRAILER}",
        rf"(?:{_PAIR}|{_WORD}){_TRAILER}",
        rf"{_WORD}{_TRAILER}(?:\s++(?:{_PAIR}|(?={_SIGN}){_WORD}){_TRAILER})*+",
    )
]
_WIDE_CELL = re.compile(rf"{_QUOTED}|\S++(?:[^\S\t\n]\S++)*+")
_TWO_NUMBERS = re.compile(r"(?:^| )[-+−]?[0-9.][0-9.,eE+-]*+ [-−]?[0-9.]")
_NUMBERED_LABEL = re.compile(r"\s*+[^\W\d]\S*+(?: [^\W\d]\S*+)*+ [0-9]++(?:\s\s|\t)")
_HAS_NOTATION = re.compile(r'["±(\[%×]|\+')


def words(line: str) -> list[str]:
    return _split(_SPLITS[-1], line)


def possible_names(heading: str) -> list[list[str]]:
    """Return the header split at its wide gaps, and at every gap."""
    return [_split(_WIDE_CELL, heading), _split(_SPLITS[0], heading)]


def names(heading: str, first_row: str) -> list[str]:
    wide, narrow = possible_names(heading)
    has_value = any(column_named(name).role in ("value", "candidate", "") for name in wide)
    return wide if wide[1:] and has_value and _at_wide_gaps(first_row, len(wide)) else narrow


def label_and_value(line: str) -> list[str]:
    *label, value = words(line)
    return [" ".join(label), value] if label else [value]


def records(
    lines: Iterable[tuple[int, str]], heading: str, names: list[str], prefix: str
) -> Iterator[Record]:
    count, roles = len(names), [column_named(name).role for name in names[:2]]
    is_aligned = len(possible_names(heading)[0]) == count
    has_label = roles[0] in ("label", "") and roles[-1] not in ("label", "group", "note")
    for number, line in lines:
        cells = [" ".join(line.split())] if count == 1 else _at_wide_gaps(line, count)
        if cells is None:
            cells = _at_any_gap(line, count, has_label)
            if len(cells) > count or (is_aligned and _NUMBERED_LABEL.match(line)):
                raise InputError(
                    f"{prefix} {number}: it is unclear how {line.strip()[:60]!r} splits into the "
                    f"header's {count} columns; fill each, and put two spaces between them or "
                    "quotation marks around a label"
                )
        yield Record(number, cells)


def _split(pattern: re.Pattern[str], line: str) -> list[str]:
    cells = [" ".join(cell.split()) for cell in pattern.findall(line)]
    if '"' not in line:
        return cells
    return [x[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, x) else x for x in cells]


def _at_wide_gaps(line: str, count: int) -> list[str] | None:
    cells = _split(_WIDE_CELL, line)
    is_clear = len(cells) == count and not any(
        _TWO_NUMBERS.search(x) and (is_number(x.rpartition(" ")[2]) and not _is_one_number(x))
        for x in cells
        if " " in x
    )
    return cells if is_clear else None


def _is_one_number(cell: str) -> bool:
    """Return whether the spaces in a cell lie within one value and its errors."""
    return (is_quantity(cell) and not all(map(is_number, cell.split()))) or cell.startswith("+")


def _at_any_gap(line: str, count: int, has_label: bool) -> list[str]:
    """Return the finest split that has no more cells than the header, if there is one."""
    for pattern in _SPLITS:
        cells = _split(pattern, line) if _HAS_NOTATION.search(line) else line.split()
        if has_label and len(cells) > count and cells[0][:1].isalpha():
            end = next((i for i, x in enumerate(cells) if not x[:1].isalpha()), 1)
            cells[:end] = [" ".join(cells[:end])]
        if len(cells) <= count:
            break
    return cells
