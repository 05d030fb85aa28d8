"""JSON and tables."""

import json
import math
import unicodedata
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

WIDE = 200  # columns, where no terminal sets a width


def versioned_json(report: dict[str, Any]) -> str:
    """Return strict JSON with dubio's version, in which a number that does not exist is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, list):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    report = finite(report | {"version": metadata.version("dubio")})
    return json.dumps(report, indent=2, allow_nan=False)


def printable(text: str) -> str:
    """Return text with its control characters spelt out."""
    if text.isprintable():
        return text
    is_space = {x: unicodedata.category(x) == "Zs" for x in text}
    return "".join(x if x.isprintable() or is_space[x] else repr(x)[1:-1] for x in text)


def plain(text: str) -> Text:
    """Return users' text so that neither markup nor a terminal code in it takes effect."""
    return Text(printable(text))


def table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles:
        laid_out.add_column(plain(title), overflow="fold")  # an ellipsis would cut digits off
    for row in rows:
        laid_out.add_row(*map(plain, row))
    return laid_out
