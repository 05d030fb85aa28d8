"""Many separate averages: a long table with a group column, or the PDG's whole Review."""

import dataclasses
import itertools
from os import PathLike

import numpy as np

from dubio.errors import InputError
from dubio.inference.many import MAX_GROUP_SIZE
from dubio.io.contents import Contents, members_by_group, require_usable_totals
from dubio.io.files import PDG_PREFIX, opened, suffix
from dubio.io.grid import Limits
from dubio.io.pdg_database import Stored, read_review
from dubio.io.table_file import read_rows

REVIEW = "pdg"
MAX_GROUPED_ROWS = 1_000_000
MAX_GROUPED_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class GroupedRows:
    """R rows in the file's order. Each error has shape (2, R), upper then lower, 0 if absent."""

    groups: dict[str, list[int]]  # each group's rows, in the order of first mention
    values: np.ndarray
    error: np.ndarray  # a whole error; such a row has no stat and no syst
    stat: np.ndarray
    syst: np.ndarray
    epsilon: np.ndarray  # the row's own, else 0.5
    separates_syst: bool  # whether any row has stat or syst
    caveats: list[str]
    facts: dict[str, np.ndarray]  # what the source says of each group


def read_grouped(source: str | PathLike[str]) -> GroupedRows:
    """Return the rows of a table in which every row names its group, or of the `REVIEW`."""
    if source in (REVIEW, PDG_PREFIX):
        return _review()
    if isinstance(source, str) and source.startswith(PDG_PREFIX):
        raise InputError(f"{source} is one quantity; run dubio combine on it, or give pdg for all")
    if suffix(source) in (".toml", ".yaml", ".yml"):
        raise InputError(f'{source}: give a table with a column "group", or run dubio combine')
    file, limits = opened(source, MAX_GROUPED_BYTES), Limits(MAX_GROUPED_ROWS, MAX_GROUPED_BYTES)
    rows = read_rows(file, limits, group_size=MAX_GROUP_SIZE)
    numbers, groups = rows.numbers, members_by_group(rows.groups, rows.place)
    require_usable_totals(numbers.values, numbers.errors, rows.quoted)
    error, stat, syst = numbers.errors
    units = [numbers.units[members[0]] for members in groups.values()]
    return GroupedRows(
        groups=groups,
        values=numbers.values,
        error=error,
        stat=stat,
        syst=syst,
        epsilon=numbers.epsilon,
        separates_syst=not error.any(0).all(),
        caveats=rows.caveats,
        facts={"unit": np.array(units, object)} if any(units) else {},
    )


def _review() -> GroupedRows:
    listings, caveats = read_review()
    each = [x.contents for x in listings.values()]
    whole, indices = Contents([row for x in each for row in x.rows]), itertools.count()
    texts = np.array([(x.title, x.unit, " ".join(x.caveats)) for x in each], object).T
    stored = np.array([x.stored for x in listings.values()], float).T
    return GroupedRows(
        groups={name: [next(indices) for _ in x.contents.rows] for name, x in listings.items()},
        values=np.array([row.value for row in whole.rows]),
        error=whole.errors("error"),
        stat=whole.errors("stat"),
        syst=whole.errors("syst"),
        epsilon=np.array([row.epsilon for row in whole.rows]),
        separates_syst=whole.separates_syst,
        caveats=caveats,
        facts=dict(zip(("title", "unit", "caveats"), texts, strict=True))
        | {f"stored_{name}": x for name, x in zip(Stored._fields, stored, strict=True)},
    )
