"""Measurements from a table, in a text file or a workbook."""

import dataclasses
from collections.abc import Callable, Sequence

from dubio.io.cell_numbers import Numbers, numbers_of
from dubio.io.contents import Contents, Quoted, Sides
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
    return Contents(quoted, unit=rows.numbers.units[0], caveats=rows.caveats)


def read_rows(file: File, limits: Limits, *, is_long: bool = False) -> Rows:
    """A long table holds an average for each group, and any other just one."""
    table = (workbook_grid if is_workbook(file) else text_grid)(file, limits)
    layout = layout_of(table)
    labels, groups = (
        [""] * len(table.numbers) if index is None else table.cells[index]
        for index in (layout.label, layout.group)
    )
    if layout.group is not None and not is_long:
        _require_one_quantity(table, layout.group)
    return Rows(
        table.place,
        [str(label or row) for row, label in enumerate(labels, 1)],
        [str(group) for group in groups],
        numbers_of(table, layout, groups if is_long else None),
        table.notes + _caveats(table, layout),
    )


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
