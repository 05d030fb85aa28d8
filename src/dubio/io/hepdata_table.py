"""A HEPData table: values with labelled errors, or a matrix with a row for each element."""

import dataclasses
import math
import os
import re
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from dubio.errors import InputError
from dubio.io.contents import shortened
from dubio.io.files import File
from dubio.io.kinds import Error
from dubio.io.notation import PLAIN_NUMBER
from dubio.io.yaml_documents import Entry, checked

_FailFast = Field(fail_fast=True)
Key = tuple[float | str, ...]


class _Exact(Entry):
    """An unknown key here could be a misspelt error."""

    @model_validator(mode="after")
    def _has_only_known_keys(self) -> Self:
        if self.model_extra:
            known = ", ".join(type(self).model_fields)
            raise ValueError(f'unknown key "{min(self.model_extra):.40}" (the keys are {known})')
        return self


class _Asymmetric(_Exact):
    plus: str = ""
    minus: str = ""


class _Error(_Exact):
    label: str = ""
    symerror: str | None = None
    asymerror: _Asymmetric | None = None


class _Point(_Exact):
    value: str = ""
    errors: Annotated[list[_Error], _FailFast] = Field(default_factory=list)


class _Bin(Entry):
    value: str | None = None
    low: str | None = None
    high: str | None = None


class _Header(Entry):
    name: str = ""
    units: str = ""
    value: str = ""  # of a qualifier


class _Dependent(Entry):
    header: _Header
    qualifiers: Annotated[list[_Header], _FailFast] = Field(default_factory=list)
    values: Annotated[list[_Point], _FailFast]


class _Independent(Entry):
    header: _Header
    values: Annotated[list[_Bin], _FailFast]


class _Table(Entry):
    independent_variables: Annotated[list[_Independent], _FailFast] = Field([])
    dependent_variables: Annotated[list[_Dependent], _FailFast, Field(min_length=1)]


class Variation(NamedTuple):
    """The signed shifts of a value when one source goes up and when it goes down."""

    label: str
    up: float
    down: float

    @property
    def error(self) -> Error:
        return Error(max(self.up, self.down, 0.0), abs(min(self.up, self.down, 0.0)), self.label)

    @property
    def sign(self) -> float:
        return 1.0 if self.up >= self.down else -1.0


class Point(NamedTuple):
    place: str
    label: str
    key: tuple[Key, ...]  # one for each independent variable
    value: float | None  # None if it is missing
    variations: list[Variation]


@dataclasses.dataclass(frozen=True)
class HepdataTable:
    file: File
    name: str
    unit: str
    points: list[Point]


def hepdata_table(file: File, documents: list[Any], column: int | None = None) -> HepdataTable:
    """Return one dependent variable of the file's one table. `column` counts from 1."""
    tables = [x for x in documents if isinstance(x, dict) and "dependent_variables" in x]
    if len(tables) != 1:
        raise InputError(f"{file}: {len(tables)} HEPData tables; give the file of a single one")
    table = checked(_Table, tables[0], file)
    chosen, axes = _chosen(file, table.dependent_variables, column), table.independent_variables
    if uneven := next((x for x in axes if len(x.values) != len(chosen.values)), None):
        raise InputError(
            f"{file}: {uneven.header.name!r:.40} has {len(uneven.values)} entries for "
            f"{len(chosen.values)} values; give each variable as many"
        )
    points = []
    for index, point in enumerate(chosen.values):
        bins = [axis.values[index] for axis in axes]
        label = ", ".join(map(_bin_name, bins)) or str(index + 1)
        place = f"{file}: row {index + 1}"
        value = _value(place, point.value)
        variations = [_variation(place, x, value) for x in point.errors if value is not None]
        points.append(Point(place, label, tuple(map(_bin_key, bins)), value, variations))
    return HepdataTable(file, chosen.header.name, chosen.header.units, points)


def matrix_between(matrix: HepdataTable, table: HepdataTable) -> np.ndarray:
    """Return a matrix for the rows of `table` that have values. One triangle is enough."""
    if any(len(point.key) != 2 for point in matrix.points):
        raise InputError(f"{matrix.file}: a matrix needs two independent variables, row and column")
    indices = _indices(table, {key for point in matrix.points for key in point.key})
    used = np.cumsum([point.value is not None for point in table.points]) - 1
    elements = np.full((used[-1] + 1,) * 2, np.nan)
    for point in matrix.points:
        if not set(point.key) <= indices.keys():
            raise InputError(
                f"{point.place}: {point.label!r:.60} is no pair of bins of {table.file}"
            )
        i, j = (indices[key] for key in point.key)
        if None not in (point.value, table.points[i].value, table.points[j].value):
            if not math.isnan(elements[used[i], used[j]]):
                raise InputError(f"{point.place}: {point.label!r:.60} is repeated; keep one")
            elements[used[i], used[j]] = point.value
    elements = np.where(np.isnan(elements), elements.T, elements)
    for pair in np.argwhere(np.isnan(elements))[:1]:
        first, second = (table.points[np.searchsorted(used, i)].label for i in pair)
        raise InputError(f"{matrix.file}: no element for the bins {first!r:.40} and {second!r:.40}")
    return elements


def _indices(table: HepdataTable, wanted: set[Key]) -> dict[Key, int]:
    """Match a matrix to a table by its bins, or else by their numbers from 1 or from 0."""
    size = len(table.points)
    for keys in zip(*(point.key for point in table.points), strict=True):
        if len(set(keys)) == size and wanted <= set(keys):
            return {key: index for index, key in enumerate(keys)}
    for first in (1, 0):
        numbered: dict[Key, int] = {(float(i + first),): i for i in range(size)}
        if wanted == numbered.keys():
            return numbered
    return {
        key: i for i, point in enumerate(table.points) for key in point.key if not point.key[1:]
    }


def _chosen(file: File, columns: list[_Dependent], column: int | None) -> _Dependent:
    if len(columns) >= (column or 1) and (column or len(columns) == 1):
        return columns[(column or 1) - 1]
    names = (", ".join([x.header.name, *(y.value for y in x.qualifiers)]) for x in columns)
    listed = shortened([f"{number}: {x:.100}" for number, x in enumerate(names, 1)], "; ", 10)
    raise InputError(
        f"{file}: choose one of its {len(columns)} columns ({listed}) in a TOML file, with "
        f'hepdata = "{os.path.basename(file.name)}" and column = 1'
    )


def _number(text: str) -> float | None:
    text = text.strip().replace("−", "-")
    return float(text) if PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _value(place: str, text: str) -> float | None:
    """Text stands for a missing value, but a mistyped number must not."""
    if (
        (value := _number(text)) is None
        and re.match(r"\W*[0-9]", text)
        and text.strip()[0] not in "<>≤≥"
    ):
        raise InputError(f"{place}: \"value\" is {text!r:.40}; give a number, or '-' for none")
    return value


def _variation(place: str, error: _Error, value: float) -> Variation:
    def shift(text: str) -> float:
        text = text.strip()
        if (number := _number(text.removesuffix("%") if text else "0")) is None:
            raise InputError(
                f'{place}: the error "{error.label:.40}" is {text!r:.40}; give a number'
            )
        return number * value / 100 if text.endswith("%") else number

    if error.symerror is not None and error.asymerror is None:
        return Variation(error.label, shift(error.symerror), -shift(error.symerror))
    if error.asymerror is not None and error.symerror is None:
        return Variation(error.label, shift(error.asymerror.plus), shift(error.asymerror.minus))
    raise InputError(
        f'{place}: give the error "{error.label:.40}" one of "symerror" and "asymerror"'
    )


def _edges(entry: _Bin) -> list[str]:
    is_range = entry.low is not None and entry.high is not None
    return [entry.low or "", entry.high or ""] if is_range else [entry.value or ""]


def _bin_name(entry: _Bin) -> str:
    return " to ".join(_edges(entry))


def _bin_key(entry: _Bin) -> Key:
    return tuple(x if (number := _number(x)) is None else number for x in _edges(entry))
