"""The values, errors and ε in a table's cells, a column at a time."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np

from dubio.errors import InputError
from dubio.io.column_names import Column
from dubio.io.contents import DEFAULT_EPSILON, ERROR_KINDS
from dubio.io.grid import Grid, Stored
from dubio.io.kinds import Error, by_kind, is_total, kind_of, kinds_of, require_total
from dubio.io.layout import Layout
from dubio.io.notation import PLAIN_NUMBER, parse_errors, parse_quantity

_NOTHING = ("-", "--", "---", "–", "—", "−")
_INFINITE = ("inf", "infinity", "infinite", "∞")
_FRACTIONS = {"%": 100, "‰": 1000, "ppm": 1e6, "ppb": 1e9}
_PERCENT_REMEDY = (
    'the values are percentages too, so add "relative" to the name of the column, or else remove '
    'the "%" from the errors'
)
_COMMA = re.compile(r"(?<=[0-9]),(?=[0-9])")
_MARKED = re.compile(r"(?<![0-9])[0-9]*+(?:[.,][0-9]++)++(?:[eE][-+−]?[0-9])?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclasses.dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    errors: np.ndarray  # (kind, side, row), with the kinds of ERROR_KINDS
    epsilon: np.ndarray
    units: list[str]  # of each row

    @property
    @np.errstate(over="ignore")
    def totals(self) -> np.ndarray:
        """Each row's total error, as the mean of its two sides."""
        return np.hypot.reduce(self.errors).mean(0)


@np.errstate(over="ignore", invalid="ignore")  # an infinite error is refused later
def numbers_of(table: Grid, layout: Layout, groups: Sequence[str] | None) -> Numbers:
    """Return a table's numbers. Its values have one unit, or one in each of these groups."""
    others = [x for x in (layout.law, layout.coverage) if x is not None]
    cells = _with_decimal_points(table, [layout.value, *layout.whole, *layout.parts, *others])
    values, in_values, units = _values(table, layout.value, cells[layout.value])
    units = _units(table, layout, units, groups)
    errors = {
        index: _errors(table, index, cells[index], values, units)
        / _coverage(table, index, layout.coverage, cells)
        for index in layout.whole + layout.parts
    }
    if layout.coverage is not None and not errors:
        raise InputError(f'{table.header_place}: give the expanded uncertainty a column "U"')
    _refuse_counting_twice(table, errors)
    epsilon = np.full(values.size, DEFAULT_EPSILON)
    if layout.law is not None:
        epsilon = _epsilon(table, layout.law, cells[layout.law])
    return Numbers(values, _chosen(table, layout, in_values, errors), epsilon, units)


def plain_numbers(table: Grid, indices: list[int]) -> list[list[float]]:
    """Return columns in which each cell is one number."""
    columns = []
    for index, cells in _with_decimal_points(table, indices).items():
        numbers, others = _plain([cell.replace("−", "-") for cell in cells])
        if others:
            raise table.fault(others[0], index, "give a finite number, such as 1234.5")
        columns.append(numbers.tolist())
    return columns


def _with_decimal_points(table: Grid, indices: list[int]) -> dict[int, Sequence[str]]:
    """Return these columns with "." as the decimal mark, if the table has one mark throughout."""
    cells = {index: table.cells[index] for index in indices}
    has_comma = _COMMA.search("\n".join(itertools.chain(*cells.values())))
    if not has_comma and table.delimiter != ";":
        return cells
    doubtful, is_shown = None, False
    for index, column in cells.items():
        for row, cell in enumerate(column):
            for number in () if isinstance(cell, Stored) else _MARKED.findall(cell):
                if has_comma and "." in number:
                    text, start = has_comma.string, has_comma.start()
                    other = text[text.rfind("\n", 0, start) + 1 :].partition("\n")[0]
                    remedy = "so use one decimal mark and no thousands separator"
                    raise table.fault(row, index, f'{other[:60]!r} has a ",", {remedy}')
                is_shown = is_shown or not _THOUSANDS.fullmatch(number)
                doubtful = doubtful or (row, index)
    if doubtful and not is_shown:
        raise table.fault(
            *doubtful,
            f'"{"," if has_comma else "."}" may mark decimals or thousands, so add a zero at the '
            "number's end for decimals, or remove the mark for thousands",
        )
    return {i: _COMMA.sub(".", "\n".join(column)).split("\n") for i, column in cells.items()}


def _plain(cells: Sequence[str]) -> tuple[np.ndarray, list[int]]:
    """Return the cells that are plain numbers, and the rows of the others."""
    is_plain = PLAIN_NUMBER.fullmatch
    numbers = np.array([float(cell) if is_plain(cell) else np.nan for cell in cells])
    others = ~np.isfinite(numbers)
    return np.where(others, 0.0, numbers), np.flatnonzero(others).tolist()


def _values(
    table: Grid, index: int, cells: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the values, and the errors and units in their cells."""
    values, others = _plain(cells)
    errors = np.zeros((len(ERROR_KINDS), 2, values.size))
    units = [""] * values.size
    for row in others:
        try:
            values[row], quoted, units[row] = parse_quantity(cells[row])
            _enter(errors[..., row], quoted, kinds_of(quoted))
        except InputError as problem:
            raise table.fault(row, index, str(problem)) from None
    return values, errors, units


def _units(table: Grid, layout: Layout, own: list[str], groups: Sequence[str] | None) -> list[str]:
    """Return each value's unit, from the header, its own cell or the column of units."""
    heading = table.columns[layout.value].unit
    listed = [""] * len(own) if layout.unit is None else table.cells[layout.unit]
    if not any(own) and not any(listed):
        return [heading] * len(own)
    units, firsts = [], dict[str, str]()
    for row, (in_cell, beside) in enumerate(zip(own, listed, strict=True)):
        units.append(heading or beside or in_cell)
        first = firsts.setdefault(groups[row] if groups else "", units[row])
        for index, unit in ((layout.unit, beside), (layout.value, in_cell or units[row])):
            if index is not None and (unit or index == layout.value) and not _is_same(unit, first):
                raise table.fault(row, index, _unlike(first))
    return units


def _is_same(unit: str, other: str) -> bool:
    return unit.replace(" ", "") == other.replace(" ", "")


def _unlike(unit: str) -> str:
    found = f"is in {unit!r}" if unit else "has no unit"
    return f"the first value {found}, and no unit is converted, so give all numbers the same one"


def _enter(errors: np.ndarray, quoted: list[Error], kinds: list[str]) -> None:
    for kind, sides in by_kind(quoted, kinds).items():
        errors[ERROR_KINDS.index(kind)] = sides


def _errors(
    table: Grid, index: int, cells: Sequence[str], values: np.ndarray, units: list[str]
) -> np.ndarray:
    """Return one column's errors in the values' unit, of shape (kind, side, row)."""
    column = table.columns[index]
    is_relative = column.is_relative or column.unit == "%"
    for unit in dict.fromkeys(units) if column.unit else ():
        place = f'{table.header_place}: "{column.name}"'
        if unit == column.unit == "%" and not column.is_relative:
            raise InputError(f"{place} may or may not be relative; {_PERCENT_REMEDY}")
        if not (column.unit in _FRACTIONS if is_relative else _is_same(column.unit, unit)):
            raise InputError(f"{place} seems to be in {column.unit!r:.40}; {_unlike(unit)}")
    sizes, others = _plain(cells)
    errors = np.zeros((len(ERROR_KINDS), 2, values.size))
    errors[ERROR_KINDS.index(column.role)] = sizes
    is_absolute = np.full(values.size, not is_relative)
    for row in others:
        if cells[row] and cells[row] not in _NOTHING:
            try:
                quoted, own = parse_errors(cells[row], float(values[row]))
                if own == "%" == units[row] and not column.is_relative:
                    raise InputError(_PERCENT_REMEDY)
                if own not in ("", "%") and (is_relative or not _is_same(own, units[row])):
                    raise InputError(_unlike(units[row]))
                if is_relative and own != "%" and "%" in cells[row]:
                    raise InputError('give "%" to all its errors, or to none')
                _enter(errors[..., row], quoted, _kinds_in(column, quoted))
                errors[..., row] *= -1 if quoted[0].plus < 0 else 1
                is_absolute[row] |= own == "%"
            except InputError as problem:
                raise table.fault(row, index, str(problem)) from None
    if column.side != 1 and (is_negative := (errors < 0).any((0, 1))).any():
        raise table.fault(int(is_negative.argmax()), index, "give a positive error")
    if (is_scaled := ~is_absolute & errors.any((0, 1))).any():
        if not column.unit:
            remedy = 'it may be a fraction or a percentage, so give it in percent, with its "%"'
            raise table.fault(int(is_scaled.argmax()), index, remedy)
        errors[..., is_scaled] *= np.abs(values[is_scaled])
        errors[..., is_scaled] /= _FRACTIONS[column.unit]
    if column.side is not None:
        errors[:, 1 - column.side] = 0
    return np.abs(errors)


def _kinds_in(column: Column, quoted: list[Error]) -> list[str]:
    if column.side is not None and (len(quoted) > 1 or quoted[0].plus != quoted[0].minus):
        raise InputError("give one number for this side")
    if column.role == "error":
        return kinds_of(quoted)
    if {kind_of(x.label) for x in quoted} - {"", column.role} or (
        column.role == "stat" and quoted[1:]
    ):
        raise InputError(f'give only "{column.role}" errors in this column')
    return [column.role] * len(quoted)


def _coverage(
    table: Grid, index: int, factors: int | None, cells: dict[int, Sequence[str]]
) -> float | np.ndarray:
    """Return the k that divides an expanded uncertainty."""
    column = table.columns[index]
    if factors is None and (column.coverage or not column.is_expanded):
        return column.coverage or 1.0
    if factors is None or column.coverage or not column.is_expanded:
        raise InputError(
            f'{table.header_place}: "{column.name}" may be a standard or an expanded uncertainty; '
            'call a standard one "u", with no column "k", and an expanded one "U (k=2)", or "U" '
            'beside a column "k"'
        )
    numbers = _plain(cells[factors])[0]
    if (numbers < 1).any():
        raise table.fault(int((numbers < 1).argmax()), factors, "give a factor of 1 or more")
    return numbers


def _refuse_counting_twice(table: Grid, errors: dict[int, np.ndarray]) -> None:
    """A plain "syst" beside named ones may be their sum."""
    systs = [i for i in errors if table.columns[i].role == "syst" and table.columns[i].side != 1]
    plain = [i for i in systs if not table.columns[i].source]
    if plain and len(systs) > 2:
        parts = np.array([errors[i][-1, 0] for i in systs if i not in plain]).T.tolist()
        if all(map(is_total, errors[plain[0]][-1, 0].tolist(), parts)):
            raise InputError(
                f'{table.header_place}: "{table.columns[plain[0]].name}" may be the sum of the '
                "other systematic errors, and would count twice; remove it, or name its source"
            )


def _chosen(
    table: Grid, layout: Layout, in_values: np.ndarray, errors: dict[int, np.ndarray]
) -> np.ndarray:
    """Return each row's errors: those beside its value, else its parts, else its total."""
    whole, parts = (
        functools.reduce(np.hypot, [errors[i] for i in indices], np.zeros_like(in_values))
        for indices in (layout.whole, layout.parts)
    )
    has_own, has_whole, has_parts = (x.any((0, 1)) for x in (in_values, whole, parts))
    has_none = ~(has_own | has_whole | has_parts)
    for indices, is_used in ((layout.whole, has_whole), (layout.parts, has_parts)):
        for index in indices:
            is_empty = np.array([not cell for cell in table.cells[index]])
            if (is_missing := is_empty & is_used).any():
                raise table.fault(int(is_missing.argmax()), index, "give the error, or 0 for none")
    if has_none.any():
        index = [*layout.whole, *layout.parts, layout.value][0]
        remedy = "give a positive error" if errors else 'it needs an error, or a column "error"'
        raise table.fault(int(has_none.argmax()), index, remedy)
    if (has_both := has_own & (has_whole | has_parts)).any():
        remedy = "the row has errors in other columns too, so give them all in one way"
        raise table.fault(int(has_both.argmax()), layout.value, remedy)
    totals, summed = (functools.reduce(np.hypot, x) for x in (whole, parts))
    differs = has_whole & has_parts & ~np.isclose(totals, summed, 0.01, 0).all(0)
    for row, side in itertools.product(np.flatnonzero(differs).tolist(), (0, 1)):
        sizes = [float(errors[i][:, side, row].max()) for i in layout.parts]
        try:
            require_total(table.columns[layout.whole[0]].name, float(totals[side, row]), sizes)
        except InputError as problem:
            raise InputError(f"{table.place(row)}: {problem}") from None
    return in_values + np.where(has_parts, parts, whole)


def _epsilon(table: Grid, index: int, cells: Sequence[str]) -> np.ndarray:
    """Return ε, which is 1/√(2ν) for ν degrees of freedom, or ν + 1 repetitions."""
    column = table.columns[index]
    numbers, others = _plain(cells)
    units = ("", "%") if column.role == "epsilon" else ("",)
    if column.unit not in units:
        raise InputError(f'{table.header_place}: "{column.name}" takes no unit; remove it')
    numbers /= 100 if column.unit else 1
    for row in others:
        is_exact = column.role != "epsilon" and cells[row].lower() in _INFINITE
        numbers[row] = np.inf if is_exact else np.nan
        with contextlib.suppress(InputError):
            number, errors, unit = parse_quantity(cells[row])
            if not errors and unit in units:
                numbers[row] = number / (100 if unit or column.unit else 1)
    if column.role == "epsilon":
        is_valid, remedy = (numbers >= 0) & np.isfinite(numbers), "give zero or more"
    else:
        least = int(column.role == "repetitions")
        is_valid, remedy = numbers > least, f'give a number above {least}, or "inf"'
        numbers = np.sqrt(0.5 / np.where(is_valid, numbers - least, 1))
    if not is_valid.all():
        raise table.fault(int(is_valid.argmin()), index, remedy)
    return numbers
