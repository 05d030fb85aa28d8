"""Shifts and correlations as a file states them, by the labels and groups of its measurements."""

import dataclasses
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.io.contents import shortened

_FORMS = '"none", "full", a coefficient, a matrix, or a list of [label, label, ρ]'
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Names:
    """The names by which a file refers to its measurements."""

    labels: dict[str, int]
    groups: dict[str, list[int]]

    @property
    def size(self) -> int:
        return len(self.labels)

    def indices(self, place: str, names: Any) -> list[int]:
        """Return the measurements meant by a label, a group or a list of them."""
        listed = names if isinstance(names, list) and names else [names]
        indices: dict[int, None] = {}
        for index in (index for name in listed for index in self._named(place, name)):
            if index in indices:
                raise InputError(f'{place} names "{list(self.labels)[index]}" twice; keep one')
            indices[index] = None
        return list(indices)

    def _named(self, place: str, name: Any) -> list[int]:
        if not isinstance(name, str) or not (name in self.labels or name in self.groups):
            shown = shortened([*self.groups, *self.labels])
            raise InputError(
                f"{place} names {name!r:.40}, which is no label or group; choose from {shown}"
            )
        if name not in self.labels:
            return self.groups[name]
        if self.groups.get(name, [self.labels[name]]) != [self.labels[name]]:
            raise InputError(f'{place} names "{name}", a label and also a group; rename one')
        return [self.labels[name]]


def parse_shifts(
    place: str, shifts: float | list[float] | dict[str, float], names: Names
) -> np.ndarray:
    """Return one shift for each measurement."""
    if isinstance(shifts, dict):
        parsed = np.zeros(names.size)
        if shifts:
            counts = [len(names.indices(place, name)) for name in shifts]
            parsed[names.indices(place, list(shifts))] = np.repeat(list(shifts.values()), counts)
        return parsed
    if isinstance(shifts, list) and len(shifts) != names.size:
        raise InputError(
            f"{place} has length {len(shifts)} for {names.size} measurements; give one shift for "
            "each, or a table by label"
        )
    return np.full(names.size, shifts)


def parse_correlation(place: str, correlation: Any, names: Names) -> str | float | np.ndarray:
    """Return "none", "full", a coefficient or a matrix. The model judges the matrix as a whole."""
    if correlation in ("none", "full"):
        return str(correlation)
    if isinstance(correlation, int | float):
        return _coefficient(place, correlation)
    if not _is_list_of_lists(correlation):
        raise InputError(f"{place} is {correlation!r:.40}; give {_FORMS}")
    if isinstance(correlation[0][0], str | list):
        return _from_blocks(place, correlation, names)
    return _matrix(place, correlation, names.size, names.size, is_diagonal_block=True)


def as_matrix(correlation: str | float | np.ndarray, size: int) -> np.ndarray:
    if isinstance(correlation, np.ndarray):
        return correlation
    coefficient = float(correlation == "full") if isinstance(correlation, str) else correlation
    return np.where(np.eye(size, dtype=bool), 1.0, coefficient)


def errors_and_correlation(place: str, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a covariance into its errors and their correlation."""
    if not np.isfinite(covariance).all() or (covariance.diagonal() < 0).any():
        raise InputError(f"{place}: the matrix needs finite numbers, and no negative variance")
    errors = np.sqrt(covariance.diagonal())
    with np.errstate(all="ignore"):
        correlation = np.where(covariance == 0, 0.0, covariance / errors / errors[:, None])
    for i, j in np.argwhere(np.abs(correlation) > 1 + _ROUNDING)[:1]:
        raise InputError(
            f"{place}: the element ({i + 1}, {j + 1}) means a correlation of "
            f"{correlation[i, j]:.3g}; give one from −1 to 1"
        )
    return errors, np.where(np.eye(errors.size, dtype=bool), 1.0, correlation.clip(-1, 1))


def _from_blocks(place: str, blocks: list[list[Any]], names: Names) -> np.ndarray:
    """Where blocks overlap, the later one holds."""
    matrix, is_set = np.eye(names.size), np.eye(names.size, dtype=bool)
    for number, block in reversed(list(enumerate(blocks, 1))):
        where = f"{place}, entry {number}"
        if len(block) != 3:
            raise InputError(f"{where} is {block!r:.40}; give [label, label, ρ]")
        rows, columns = names.indices(where, block[0]), names.indices(where, block[1])
        numbers = _block(where, block[2], rows, columns)
        cells, mirrored = np.ix_(rows, columns), np.ix_(columns, rows)
        is_new = ~is_set[cells]
        if not is_new.any() and len({*rows, *columns}) > 1:
            raise InputError(
                f"{where} has no effect, as later entries give the same pairs; remove it, or "
                "move it after them"
            )
        kept = matrix[cells]
        matrix[mirrored] = np.where(is_new.T, numbers.T, matrix[mirrored])
        matrix[cells] = np.where(is_new, numbers, kept)
        is_set[cells] = is_set[mirrored] = True
    return matrix


def _block(place: str, entry: Any, rows: list[int], columns: list[int]) -> np.ndarray:
    if _is_list_of_lists(entry):
        numbers = _matrix(place, entry, len(rows), len(columns), is_diagonal_block=rows == columns)
    else:
        numbers = np.full((len(rows), len(columns)), _coefficient(place, entry))
        if len({*rows, *columns}) > 1:
            return numbers
    if (numbers[np.equal.outer(rows, columns)] != 1).any():
        raise InputError(f"{place}: a measurement's correlation with itself must be 1")
    return numbers


def _matrix(
    place: str, rows: list[list[Any]], height: int, width: int, *, is_diagonal_block: bool
) -> np.ndarray:
    """Read a whole matrix or, for measurements among themselves, its lower triangle."""
    if len(rows) != height:
        raise InputError(f"{place} has {len(rows)} rows; give {height}, one for each measurement")
    is_triangle = is_diagonal_block and len(rows[0]) == 1
    matrix = np.zeros((height, width))
    for i, row in enumerate(rows):
        where, length = f"{place}, row {i + 1}", i + 1 if is_triangle else width
        if len(row) != length:
            raise InputError(f"{where} has length {len(row)}; give {length} coefficients")
        matrix[i, :length] = [_coefficient(where, entry) for entry in row]
    return matrix + np.tril(matrix, -1).T if is_triangle else matrix


def _coefficient(place: str, entry: Any) -> float:
    if type(entry) not in (int, float) or not -1 <= entry <= 1:
        raise InputError(f"{place} has {entry!r:.40}; give a coefficient from −1 to 1")
    return float(entry)


def _is_list_of_lists(entry: Any) -> bool:
    return isinstance(entry, list) and bool(entry) and all(isinstance(x, list) and x for x in entry)
