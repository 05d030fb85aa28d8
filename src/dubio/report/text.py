"""JSON, tables, and a study for the terminal."""

import json
import math
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from dubio.report.rounding import common_exponent, with_errors


def as_json(report: Any) -> str:
    """Return strict JSON, in which a number that does not exist is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, list):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(report), indent=2, allow_nan=False)


def plain(text: str) -> Text:
    """Return users' text so that neither markup nor a terminal code in it takes effect."""
    return Text("".join(x if x.isprintable() else repr(x)[1:-1] for x in text))


def study_text(report: dict[str, Any]) -> Group:
    settings, results = report["settings"], report["results"]
    axes = [name for name in ("shape", "rate") if name in settings] or ["epsilon"]
    axes += [name for name in ("assumed_epsilon",) if name in settings]
    titles = {"epsilon": "ε", "shape": "k", "rate": "λ", "assumed_epsilon": "Assumed ε"}
    columns = {titles[axis]: [_setting(row[axis]) for row in results] for axis in axes}
    columns["Method"] = [row["method"] for row in results]
    columns["CL %"] = [f"{100 * row['cl']:g}" for row in results]
    columns["Coverage %"] = [
        _measured(100 * x["coverage"], 100 * x["coverage_error"]) for x in results
    ]
    columns["Median bias"] = [_measured(row["bias"], row["bias_error"]) for row in results]
    columns["Median width"] = [f"{row['median_width']:.3g}" for row in results]
    failed = any(row["failed"] for row in results)
    if failed:
        columns["Failed"] = [str(row["failed"]) for row in results]
    ensemble = {"cowan": "Cowan's", "dagostini": "D'Agostini's"}[settings["ensemble"]]
    doubted = "systematic" if report["doubt"] == "syst" else "total"
    subject = f"parameter {settings['parameter']}, " if "parameter" in settings else ""
    heading = (
        f"{settings['toys']:,} experiments a row in {ensemble} ensemble, "
        f"{subject}N = {report['size']}, {doubted} errors doubted."
        f"{'' if failed else ' No fit failed.'}"
    )
    return Group(plain(heading), "", table(columns, zip(*columns.values(), strict=True)))


def table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles:
        laid_out.add_column(plain(title), overflow="fold")  # an ellipsis would cut digits off
    for row in rows:
        laid_out.add_row(*map(plain, row))
    return laid_out


def _setting(entry: Any) -> str:
    return f"{entry:g}" if isinstance(entry, float) else "the file's"


def _measured(value: float, error: float) -> str:
    if not math.isfinite(error) or error == 0:
        return f"{value:.3g}"
    exponent = 0 if 1e-6 < error < 1e4 else common_exponent(value, error)
    text = with_errors(value, error, error, exponent)
    return f"({text})e{exponent}" if exponent else text
