"""Tables as files, in which users' text stays text."""

import csv
import io
import math
from collections.abc import Iterable
from typing import Any

from dubio.report.text import printable


def csv_text(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return CSV. Give numbers as numbers: they keep every digit, and NaN or None is left empty.

    Text that a spreadsheet would run as a formula gains a leading apostrophe.

    >>> print(csv_text(["label", "value"], [["=1+1", -0.25]]), end="")
    "label","value"
    "'=1+1",-0.25
    """
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row) for row in (header, *rows))
    return stream.getvalue()


def _cell(entry: Any) -> Any:
    entry = entry.item() if hasattr(entry, "item") else entry  # NumPy's scalars
    if isinstance(entry, str):
        text = printable(entry)
        return "'" * text.lstrip().startswith(tuple("=+-@＝＋－＠")) + text
    return None if isinstance(entry, float) and math.isnan(entry) else entry
