"""What a file of measurements states, whatever its format."""

import dataclasses
import math
import unicodedata
from typing import NamedTuple

import numpy as np

from dubio.errors import InputError

DEFAULT_EPSILON = 0.5
ERROR_KINDS = ("error", "stat", "syst")
_FINEST_RELATIVE_ERROR = 1e-13  # float64 then rounds a value by a thousandth of its error
_LARGEST_CORRELATED_ERROR = 1e150  # a covariance holds its square


class Sides(NamedTuple):
    """The sizes of an error upwards and downwards."""

    plus: float
    minus: float


@dataclasses.dataclass(frozen=True)
class Quoted:
    """One measurement."""

    place: str
    label: str
    value: float
    errors: dict[str, Sides]  # by kind; only those that the file gives
    epsilon: float
    group: str


@dataclasses.dataclass(frozen=True)
class QuotedSource:
    name: str
    shifts: np.ndarray
    correlation: str | float | np.ndarray
    epsilon: float | np.ndarray
    per_measurement: bool = False
    rank: int | None = None


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A value that the result is tested against, and that never enters the average."""

    label: str
    value: float
    error: float = 0.0
    epsilon: float = 0.0


@dataclasses.dataclass(frozen=True)
class Contents:
    rows: list[Quoted]
    epsilon: float = DEFAULT_EPSILON
    sources: list[QuotedSource] = dataclasses.field(default_factory=list)
    correlations: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by error kind
    design: np.ndarray | None = None
    parameters: list[str] = dataclasses.field(default_factory=list)
    title: str = ""
    unit: str = ""
    caveats: list[str] = dataclasses.field(default_factory=list)
    predictions: list[Prediction] = dataclasses.field(default_factory=list)

    @property
    def is_correlated(self) -> bool:
        return bool(self.sources or self.correlations)

    @property
    def is_asymmetric(self) -> bool:
        return any(plus != minus for row in self.rows for plus, minus in row.errors.values())

    @property
    def separates_syst(self) -> bool:
        return bool(self.sources) or any("error" not in row.errors for row in self.rows)

    def errors(self, kind: str) -> np.ndarray:
        """Return the upper and lower errors of one kind, of shape (2, N), with 0 where absent."""
        return np.array([row.errors.get(kind, (0.0, 0.0)) for row in self.rows]).T


def groups_of(rows: list[Quoted]) -> dict[str, list[int]]:
    """Return each group's members. Two spellings of one name would split it unseen."""
    groups: dict[str, list[int]] = {}
    spellings: dict[str, str] = {}
    for index, row in enumerate(rows):
        plain = unicodedata.normalize("NFKC", row.group).casefold().strip(". ")
        if (first := spellings.setdefault(plain, row.group)) != row.group:
            raise InputError(
                f"{row.place}: group {row.group!r} is nearly {first!r}; spell them alike, or "
                "rename one"
            )
        if row.group:
            groups.setdefault(row.group, []).append(index)
    return groups


def require_usable_errors(contents: Contents) -> None:
    """Refuse a measurement whose total error is zero, or beyond what float64 can work with."""
    for index, row in enumerate(contents.rows):
        shifts = [source.shifts[index] for source in contents.sources]
        total, largest = sorted(
            math.hypot(*(sides[side] for sides in row.errors.values()), *shifts) for side in (0, 1)
        )
        if not total:
            kind = next(iter(row.errors), "error")
            state = "missing" if not row.errors else "0 on one side" if any(row.errors[kind]) else 0
            raise InputError(f'{row.place}: "{kind}" is {state}; give a positive error')
        if total < _FINEST_RELATIVE_ERROR * abs(row.value):
            raise InputError(
                f"{row.place}: the error is below {_FINEST_RELATIVE_ERROR:g} of the value, so "
                "digits would be lost; subtract a common offset from all values"
            )
        if largest > _LARGEST_CORRELATED_ERROR and (contents.is_correlated or contents.parameters):
            raise InputError(f"{row.place}: the error is {largest:g}; use a larger unit")
