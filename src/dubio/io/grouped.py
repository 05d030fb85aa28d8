"""A long table, in which the group column tells many separate averages apart."""

import dataclasses
from os import PathLike

import numpy as np

from dubio.errors import InputError
from dubio.io.contents import Contents, groups_of, require_usable_errors
from dubio.io.csv_file import read_csv

MAX_GROUPED_ROWS = 1_000_000
MAX_GROUPED_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class GroupedRows:
    """R rows in the file's order. Each error has shape (2, R), upper then lower, 0 if absent."""

    groups: dict[str, list[int]]  # each group's rows, in the order of first mention
    labels: list[str]
    values: np.ndarray
    error: np.ndarray  # a whole error; such a row has no stat and no syst
    stat: np.ndarray
    syst: np.ndarray
    epsilon: np.ndarray  # the row's own, else 0.5
    separates_syst: bool  # whether any row has stat or syst


def read_grouped(source: str | PathLike[str]) -> GroupedRows:
    """Return the rows of a table in which every row names its group."""
    contents = read_csv(source, MAX_GROUPED_ROWS, MAX_GROUPED_BYTES)
    require_usable_errors(contents)
    return _as_columns(contents)


def _as_columns(contents: Contents) -> GroupedRows:
    rows = contents.rows
    if ungrouped := next((row for row in rows if not row.group), None):
        raise InputError(f'{ungrouped.place}: no "group"; name the average that it is part of')
    return GroupedRows(
        groups=groups_of(rows),
        labels=[row.label for row in rows],
        values=np.array([row.value for row in rows]),
        error=contents.errors("error"),
        stat=contents.errors("stat"),
        syst=contents.errors("syst"),
        epsilon=np.array([row.epsilon for row in rows]),
        separates_syst=contents.separates_syst,
    )
