"""A long table, in which the group column tells many separate averages apart."""

import dataclasses

import numpy as np

from dubio.errors import InputError
from dubio.io.contents import members_by_group, require_usable_totals
from dubio.io.files import Readable, opened
from dubio.io.grid import Limits
from dubio.io.table_file import read_rows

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
    caveats: list[str] = dataclasses.field(default_factory=list)
    units: list[str] = dataclasses.field(default_factory=list)  # of each row, in a table


def read_grouped(source: Readable) -> GroupedRows:
    """Return the rows of a table in which every row names its group."""
    file = opened(source, MAX_GROUPED_BYTES)
    rows = read_rows(file, Limits(MAX_GROUPED_ROWS, MAX_GROUPED_BYTES), is_long=True)
    if "" in rows.groups:
        place = rows.place(rows.groups.index(""))
        raise InputError(f'{place}: no "group"; name the average that it is part of')
    numbers = rows.numbers
    require_usable_totals(numbers.values, numbers.errors, rows.quoted)
    error, stat, syst = numbers.errors
    return GroupedRows(
        groups=members_by_group(rows.groups, rows.place),
        labels=rows.labels,
        values=numbers.values,
        error=error,
        stat=stat,
        syst=syst,
        epsilon=numbers.epsilon,
        separates_syst=not error.any(0).all(),
        caveats=rows.caveats,
        units=numbers.units,
    )
