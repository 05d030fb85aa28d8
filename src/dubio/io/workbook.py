"""A table in an xlsx workbook."""

import dataclasses
import io
import re
import warnings
import zipfile
from decimal import Decimal
from typing import Any

from dubio.errors import InputError
from dubio.io.contents import shortened
from dubio.io.files import File
from dubio.io.grid import (
    MAX_HEADER_ROW,
    Grid,
    Limits,
    Record,
    Stored,
    grid_of,
    header_score,
    holds_a_measurement,
    require_title,
    title_of,
)

_UNPACKED_FACTOR = 4
_MAX_SHEETS = 50
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.|_.')


def is_workbook(file: File) -> bool:
    is_packed = file.content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))  # a zip file, or xls
    return is_packed or file.suffix in (".xlsx", ".xlsm")


def workbook_grid(file: File, limits: Limits) -> Grid:
    """Return the table on the one visible sheet that has any measurements."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of features that openpyxl would not save
            whole = _sheets(file, limits)
    except InputError:
        raise
    except Exception as problem:  # openpyxl has no error of its own for a damaged file
        raise InputError(
            f"{file}: not a readable xlsx workbook ({problem!s:.100}); save it as xlsx or CSV"
        ) from None
    sheets = {name: [x for x in rows if not _is_comment(x)] for name, rows in whole.items()}
    filled = [x for x, rows in sheets.items() if any(holds_a_measurement(y.cells) for y in rows)]
    headers = {name: _header(sheets[name]) for name in filled or sheets}
    found = {name: index for name, index in headers.items() if index is not None}
    if not found:
        raise InputError(f'{file}: no sheet has a header with a "value" column, and rows below it')
    if len(found) > 1:
        raise InputError(
            f"{file}: the sheets {', '.join(map(repr, found))} each hold a table; hide all but one"
        )
    ((name, start),) = found.items()
    prefix, rows = f"{file}, sheet {name!r}, row", sheets[name]
    for title in rows[:start]:
        require_title(prefix, title, rows[start])
    table = grid_of(prefix, rows[start], rows[start + 1 :], "", limits)
    others = (x for x in filled if x != name)
    notes = [f"The sheet {x!r} has numbers but no header, and is not used." for x in others]
    if skipped := [
        str(x.number) for x in whole[name] if _is_comment(x) and holds_a_measurement(x.cells)
    ]:
        notes.append(f'These rows begin with "# ", and are not used: {shortened(skipped)}.')
    return dataclasses.replace(table, notes=notes, title=title_of(x.cells for x in rows[:start]))


def _is_comment(row: Record) -> bool:
    return row.cells[0].startswith("# ")


def _sheets(file: File, limits: Limits) -> dict[str, list[Record]]:
    import openpyxl

    most = _UNPACKED_FACTOR * limits.size
    with zipfile.ZipFile(io.BytesIO(file.content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > most:
            raise InputError(
                f"{file}: unpacked, it is larger than the limit of {most // 2**20} MiB"
            )
        with archive.open("xl/workbook.xml") as listing:  # many sheets could share one large part
            if len(re.findall(rb"<(?:\w{1,20}:)?sheet\s", listing.read())) > _MAX_SHEETS:
                raise InputError(f"{file}: over {_MAX_SHEETS} sheets, the limit")
    book, formulae = (
        openpyxl.load_workbook(io.BytesIO(file.content), True, data_only=x, keep_links=False)
        for x in (True, False)
    )
    sheets: dict[str, list[Record]] = {}
    cells = 0
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        versions = sheet, formulae[sheet.title]
        for version in versions:
            version.reset_dimensions()  # some programs state too few rows
        rows = sheets[sheet.title] = []
        for number, (row, typed) in enumerate(zip(*versions, strict=True), 1):
            for cell, own in zip(row, typed, strict=True):
                if own.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise InputError(
                        f"{file}, sheet {sheet.title!r}: the formula in {own.coordinate} has no "
                        "saved result; open the workbook in a spreadsheet and save it again"
                    )
            texts = [_text(cell) for cell in row]
            cells += len(row) + 1 + sum(map(len, texts)) // _UNPACKED_FACTOR
            if cells > limits.size:
                raise InputError(f"{file}: its sheets span over {limits.size} cells, the limit")
            if any(texts):
                rows.append(Record(number, texts))
    return sheets


def _header(rows: list[Record]) -> int | None:
    scores = [header_score(row.cells) for row in rows[:MAX_HEADER_ROW]]
    return scores.index(max(scores)) if any(scores) else None


def _text(cell: Any) -> str:
    """Return a cell in full precision. One that is shown as 2.7% stores 0.027."""
    if cell.value is None:
        return ""
    if type(cell.value) not in (int, float):
        return " ".join(str(cell.value).split())
    if "%" not in cell.number_format:
        return Stored(cell.value)
    is_scaled = "%" in _LITERAL_TEXT.sub("", cell.number_format)
    return Stored(f"{Decimal(repr(cell.value)).scaleb(2 * is_scaled):f}%")
