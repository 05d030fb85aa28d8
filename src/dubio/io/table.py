"""A table whose columns have fixed names and hold plain numbers or text."""

import dataclasses

from dubio.io.cell_numbers import plain_numbers
from dubio.io.files import MAX_FILE_BYTES, File
from dubio.io.grid import Grid, Limits, repeated, unnamed
from dubio.io.text_grid import text_grid


@dataclasses.dataclass(frozen=True)
class Row:
    place: str  # such as "rates.csv, line 4"
    cells: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Table:
    header_place: str
    columns: dict[str, int]  # each name in lower case with "_" for a space, and its position
    rows: list[Row]
    grid: Grid

    def numbers(self, columns: list[str]) -> dict[str, list[float]]:
        """Return these columns as numbers, all with one decimal mark."""
        found = plain_numbers(self.grid, [self.columns[name] for name in columns])
        return dict(zip(columns, found, strict=True))


def parse_table(file: File) -> Table:
    grid = text_grid(file, Limits(MAX_FILE_BYTES, MAX_FILE_BYTES))
    columns: dict[str, int] = {}
    for index, (column, cells) in enumerate(zip(grid.columns, grid.cells, strict=True)):
        if not column.name:
            for row in (row for row, cell in enumerate(cells) if cell):
                raise unnamed(grid.place(row), cells[row], grid.delimiter)
        elif columns.setdefault(column.name.lower().replace(" ", "_"), index) != index:
            raise repeated(grid, column, column)
    rows = [
        Row(grid.place(row), {name: grid.cells[index][row] for name, index in columns.items()})
        for row in range(len(grid.numbers))
    ]
    return Table(grid.header_place, columns, rows, grid)
