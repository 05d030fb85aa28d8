"""What a file of measurements states, whatever its format."""

import dataclasses
import unicodedata
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dubio.errors import InputError

DEFAULT_EPSILON = 0.5
DOUBTS = ("total", "syst")
ERROR_KINDS = ("error", "stat", "syst")
_FINEST_RELATIVE_ERROR = 1e-13  # float64 then rounds a value by a thousandth of its error
_LONGEST_NORMALISED = 200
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
    lower_shifts: np.ndarray | None = None  # where they differ from the upper ones

    def on_side(self, side: int) -> np.ndarray:
        return self.lower_shifts if side and self.lower_shifts is not None else self.shifts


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
        return any(
            plus != minus for row in self.rows for plus, minus in row.errors.values()
        ) or any((source.on_side(1) != source.shifts).any() for source in self.sources)

    @property
    def separates_syst(self) -> bool:
        return bool(self.sources) or any("error" not in row.errors for row in self.rows)

    def errors(self, kind: str) -> np.ndarray:
        """Return the upper and lower errors of one kind, of shape (2, N), with 0 where absent."""
        return np.array([row.errors.get(kind, (0.0, 0.0)) for row in self.rows]).T


def shortened(names: Sequence[str], separator: str = ", ", most: int = 20) -> str:
    """Return a list for a message, with a count in place of the names beyond the `most`."""
    return separator.join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def what_is_doubted(wanted: str | None, separates_syst: bool) -> str:
    if separates_syst:
        return wanted or "syst"
    if wanted == "syst":
        raise InputError(
            'there is no "syst" to doubt, only whole errors; split them into "stat" and "syst", '
            "or doubt the total"
        )
    return "total"


def groups_of(rows: list[Quoted]) -> dict[str, list[int]]:
    return members_by_group([row.group for row in rows], lambda index: rows[index].place)


def members_by_group(names: Sequence[str], place: Callable[[int], str]) -> dict[str, list[int]]:
    """Return each group's members. Two spellings of one name would split it unseen."""
    composed = {name: _normalised("NFC", name) for name in set(names)}
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(composed[name], []).append(index)
    spellings: dict[str, str] = {}
    for name, members in groups.items():
        plain = _normalised("NFKC", name).casefold().strip(". ")
        if (first := spellings.setdefault(plain, name)) != name:
            raise InputError(
                f"{place(members[0])}: group {name!r} is nearly {first!r}; spell them alike, or "
                "rename one"
            )
    groups.pop("", None)
    return groups


def _normalised(form: Literal["NFC", "NFKC"], name: str) -> str:
    """A long run of accents would take quadratic time."""
    return unicodedata.normalize(form, name) if len(name) <= _LONGEST_NORMALISED else name


def require_usable_errors(contents: Contents) -> None:
    """Refuse a measurement whose total error is zero, or beyond what float64 can work with."""
    errors = [contents.errors(kind) for kind in ERROR_KINDS]
    errors += [np.array([source.shifts, source.on_side(1)]) for source in contents.sources]
    require_usable_totals(
        np.array([row.value for row in contents.rows]),
        np.array(errors),
        contents.rows.__getitem__,
        is_squared=contents.is_correlated or bool(contents.parameters),
    )


def require_usable_totals(
    values: np.ndarray,
    errors: np.ndarray,
    row_at: Callable[[int], Quoted],
    *,
    is_squared: bool = False,
) -> None:
    """Do as `require_usable_errors`, for errors of shape (part, side, row)."""
    with np.errstate(over="ignore"):
        totals = np.hypot.reduce(errors)
    least, largest = totals.min(0), totals.max(0)
    is_fine = least < _FINEST_RELATIVE_ERROR * np.abs(values)
    is_large = ~(largest <= (_LARGEST_CORRELATED_ERROR if is_squared else np.finfo(float).max))
    for index in np.flatnonzero((least == 0) | is_fine | is_large)[:1]:
        row = row_at(int(index))
        if not least[index]:
            kind = next(iter(row.errors), "error")
            state = "missing" if not row.errors else "0 on one side" if largest[index] else 0
            raise InputError(f'{row.place}: "{kind}" is {state}; give a positive error')
        if is_fine[index]:
            raise InputError(
                f"{row.place}: the error is below {_FINEST_RELATIVE_ERROR:g} of the value, so "
                "digits would be lost; subtract a common offset from all values"
            )
        raise InputError(f"{row.place}: the error is {largest[index]:g}; use a larger unit")
