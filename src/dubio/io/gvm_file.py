"""Measurements from a YAML file of the package gvm-combinations, with its matrices."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from dubio.errors import InputError
from dubio.io.contents import Contents, Quoted, QuotedSource, Sides
from dubio.io.correlations import as_matrix, errors_and_correlation
from dubio.io.files import File
from dubio.io.notation import PLAIN_NUMBER
from dubio.io.schema import as_list, entry_name, refuse_repeats
from dubio.io.yaml_documents import Entry, checked
from dubio.model.correlated import MAX_CORRELATED, MAX_SOURCES

_Size = Annotated[float, Field(ge=0)]
_CORRELATIONS = {"diagonal": "none", "ones": "full"}
_MAY_MATTER = re.compile(r"(?i)err|unc|eps|eoe|sys|stat|cor|cov|val|typ|shift|matrix")


class _Entry(Entry):
    @model_validator(mode="after")
    def _has_no_misspelt_key(self) -> Self:
        """The package ignores unknown keys, which would lose a misspelt error or ε."""
        if key := next(filter(_MAY_MATTER.search, self.model_extra or ()), None):
            known = ", ".join(x.alias or name for name, x in type(self).model_fields.items())
            raise ValueError(f'unknown key "{key:.40}" (the keys are {known})')
        return self


class _Global(_Entry):
    name: str = ""
    n_meas: int
    n_syst: int
    matrix_dir: str = ""
    corr_dir: str = ""


class _Measurement(_Entry):
    label: str
    central: float
    stat_error: _Size | None = None


class _Data(_Entry):
    measurements: Annotated[list[_Measurement], Field(min_length=1, max_length=MAX_CORRELATED)]
    stat_cov_path: str = ""


class _Shift(_Entry):
    value: Annotated[list[float], Field(fail_fast=True)]
    correlation: str


class _ErrorOnError(_Entry):
    value: Annotated[list[_Size], Field(fail_fast=True), BeforeValidator(as_list)] = Field(
        default=[0.0]
    )
    type: Literal["dependent", "independent"] = "dependent"


class _Systematic(_Entry):
    name: str
    shift: _Shift
    error_on_error: _ErrorOnError = Field(_ErrorOnError(), alias="error-on-error")


class _Combination(_Entry):
    settings: _Global = Field(alias="global")
    data: _Data
    syst: Annotated[list[_Systematic], Field(max_length=MAX_SOURCES)] = Field([])


def read_gvm(file: File, document: Any) -> Contents:
    found = checked(_Combination, document, file)
    settings, entries = found.settings, found.data.measurements
    for key, stated, listed in (
        ("n_meas", settings.n_meas, entries),
        ("n_syst", settings.n_syst, found.syst),
    ):
        if stated != len(listed):
            raise InputError(f'{file}: "{key}" is {stated}, but the file lists {len(listed)}')
    refuse_repeats(file, "measurement", [entry.label for entry in entries])
    refuse_repeats(file, "systematic", [entry.name for entry in found.syst])
    folder = os.path.expanduser(settings.matrix_dir or settings.corr_dir)

    @cache
    def matrix(name: str) -> np.ndarray:
        return _matrix(file.beside(os.path.join(folder, os.path.expanduser(name))), len(entries))

    places = [f"{file}: {entry_name('measurement', i, x.label)}" for i, x in enumerate(entries)]
    correlations = {}
    if name := found.data.stat_cov_path:
        stat, correlations["stat"] = errors_and_correlation(f'{file}: "{name}"', matrix(name))
    else:
        for place, entry in zip(places, entries, strict=True):
            if entry.stat_error is None:
                raise InputError(f'{place}: give "stat_error", or "stat_cov_path" for all')
        stat = np.array([entry.stat_error for entry in entries])
    return Contents(
        [
            Quoted(place, entry.label, entry.central, {"stat": Sides(error, error)}, 0.0, "")
            for place, entry, error in zip(places, entries, stat.tolist(), strict=True)
        ],
        0.0,
        [
            _source(f"{file}: {entry_name('systematic', i, x.name)}", x, len(entries), matrix)
            for i, x in enumerate(found.syst)
        ],
        correlations,
        title=settings.name,
    )


def _source(
    place: str, entry: _Systematic, size: int, matrix: Callable[[str], np.ndarray]
) -> QuotedSource:
    shifts, law, name = np.array(entry.shift.value), entry.error_on_error, entry.shift.correlation
    if shifts.size != size:
        raise InputError(f"{place} has {shifts.size} shifts; give {size}, one for each measurement")
    correlation = _CORRELATIONS.get(name) or matrix(name)
    is_each = law.type == "independent"
    if len(law.value) not in (1, size if is_each else 1):
        raise InputError(
            f'{place} has {len(law.value)} values of ε; give 1, or {size} with "type: independent"'
        )
    if is_each and not np.allclose(as_matrix(correlation, size), np.eye(size)):
        raise InputError(f'{place}: "type: independent" needs "correlation: diagonal"')
    epsilon = np.array(law.value) if law.value[1:] else law.value[0]
    return QuotedSource(entry.name, shifts, "none" if is_each else correlation, epsilon, is_each)


def _matrix(file: File, size: int) -> np.ndarray:
    rows = []
    for number, line in enumerate(file.text.splitlines(), 1):
        if cells := line.partition("#")[0].replace("−", "-").split():
            if len(cells) != size or not all(map(PLAIN_NUMBER.fullmatch, cells)):
                raise InputError(f"{file}, line {number}: give {size} numbers, with spaces between")
            rows.append([float(cell) for cell in cells])
    if len(rows) != size:
        raise InputError(f"{file}: {len(rows)} rows; give {size}, one for each measurement")
    return np.array(rows)
