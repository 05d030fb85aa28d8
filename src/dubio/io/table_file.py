"""Measurements from a table, in a text file or a workbook."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

from dubio.errors import InputError
from dubio.io.cell_numbers import Numbers, numbers_of
from dubio.io.contents import Contents, Quoted, Sides
from dubio.io.double_counting import INDEPENDENT, refuse_combined_parts, refuse_named_summaries
from dubio.io.files import MAX_FILE_BYTES, File
from dubio.io.grid import Grid, Limits
from dubio.io.layout import Layout, layout_of
from dubio.io.text_grid import text_grid
from dubio.io.workbook import is_workbook, workbook_grid
from dubio.model.independent import MAX_MEASUREMENTS


@dataclasses.dataclass(frozen=True)
class Rows:
    """A table's measurements, by column."""

    place: Callable[[int], str]
    labels: list[str]
    groups: Sequence[str]
    numbers: Numbers
    caveats: list[str]
    title: str

    def quoted(self, row: int) -> Quoted:
        error, stat, syst = (Sides(*x) for x in self.numbers.errors[..., row].tolist())
        return Quoted(
            self.place(row),
            self.labels[row],
            float(self.numbers.values[row]),
            {"error": error} if any(error) else {"stat": stat, "syst": syst},
            float(self.numbers.epsilon[row]),
            self.groups[row],
        )


def read_table(file: File) -> Contents:
    rows = read_rows(file, Limits(MAX_MEASUREMENTS, MAX_FILE_BYTES))
    quoted = [rows.quoted(row) for row in range(len(rows.labels))]
    return Contents(quoted, title=rows.title, unit=rows.numbers.units[0], caveats=rows.caveats)


def read_rows(file: File, limits: Limits, *, group_size: int | None = None) -> Rows:
    """With a `group_size`, each group is an average of so many rows at most. Else all are one."""
    table = (workbook_grid if is_workbook(file) else text_grid)(file, limits)
    layout = layout_of(table)
    labels, groups = (
        [""] * len(table.numbers) if index is None else table.cells[index]
        for index in (layout.label, layout.group)
    )
    if group_size is not None:
        _require_groups(table, groups, group_size)
    elif layout.group is not None:
        _require_one_quantity(table, layout.group)

    def refusal(row: int, cause: str) -> InputError:
        return InputError(
            f"{table.place(row)}: {labels[row]!r:.60} {cause}, so its data would count twice; "
            f'begin the row with "# " to leave it out, or end its label with "{INDEPENDENT}" to '
            "use it"
        )

    averages = groups if group_size else [""] * len(groups)
    refuse_named_summaries(labels, averages, refusal)  # first, as a total may have no error
    numbers = numbers_of(table, layout, groups if group_size else None)
    refuse_combined_parts(labels, averages, numbers.values, numbers.totals, refusal)
    return Rows(
        table.place,
        [str(label or row) for row, label in enumerate(labels, 1)],
        [str(group) for group in groups],
        numbers,
        table.notes + _caveats(table, layout),
        table.title,
    )


def _require_groups(table: Grid, groups: Sequence[str], most: int) -> None:
    if "" in groups:
        place = table.place(groups.index(""))
        raise InputError(f'{place}: no "group"; name the average that it is part of')
    ((name, size),) = collections.Counter(groups).most_common(1)
    if size > most:
        place = table.place(groups.index(name))
        raise InputError(f"{place}: group {name!r} has {size} rows; the limit is {most}")


def _require_one_quantity(table: Grid, index: int) -> None:
    cells = table.cells[index]
    if table.columns[index].words in (("quantity",), ("measurand",)):
        for row in (row for row, cell in enumerate(cells) if cell not in (cells[0], "")):
            remedy = 'run dubio averages for several quantities, or call it "group" to pool them'
            raise table.fault(row, index, remedy)


def _caveats(table: Grid, layout: Layout) -> list[str]:
    def named(indices: list[int]) -> str:
        return ", ".join(f'"{table.columns[index].name}"' for index in indices)

    systs = [index for index in layout.parts if table.columns[index].role == "syst"]
    caveats = []
    if len({table.columns[index].source for index in systs}) > 1:
        caveats.append(
            f"The columns {named(systs)} are added in quadrature, and independent between rows."
        )
    if layout.unused:
        caveats.append(f"These columns of text are not used: {named(layout.unused)}.")
    return caveats
