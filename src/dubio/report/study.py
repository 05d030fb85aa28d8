"""A study, and one of its toys, for the terminal."""

import math
from collections.abc import Callable
from typing import Any

from rich.console import Group, RenderableType

from dubio.report.rounding import common_exponent, with_errors
from dubio.report.sections import Section, for_terminal, tabulated
from dubio.report.text import table

Row = dict[str, Any]
Columns = dict[str, Callable[[Row], str]]

ENSEMBLES = {"cowan": "Cowan's", "dagostini": "D'Agostini's"}
AXIS_TITLES = {"epsilon": "ε", "shape": "k", "rate": "λ", "assumed_epsilon": "Assumed ε"}
_PLACE: Columns = {"Method": lambda x: x["method"], "CL %": lambda x: f"{100 * x['cl']:.10g}"}
_TABLES: dict[str, Columns] = {
    "results": _PLACE
    | {
        "Coverage %": lambda x: _measured(100 * x["coverage"], 100 * x["coverage_error"]),
        "Median bias": lambda x: _measured(x["bias"], x["bias_error"]),
        "Median width": lambda x: f"{x['median_width']:.3g}",
    },
    "power": _PLACE
    | {
        "Alternative": lambda x: f"{x['alternative']:g}",
        "Power %": lambda x: _measured(100 * x["power"], 100 * x["power_error"]),
    },
    "tails": {
        "q": lambda x: f"{x['q']:g}",
        "Tail probability": lambda x: _measured(x["p_value"], x["p_value_error"], 1e-4),
        "σ": lambda x: f"{x['sigmas']:.2f}",
        "Effective toys": lambda x: f"{x['effective_toys']:,.0f}",
        "Status": lambda x: x["status"],
    },
    "failures": {
        "Point": lambda x: str(x["point"]),
        "Method": lambda x: x["method"] + (f" at {x['tested']:g}" if x["tested"] else ""),
        "Status": lambda x: x["status"],
        "Count": lambda x: f"{x['count']:,}",
        "First toys": lambda x: ", ".join(map(str, x["first_toys"][:5])),
    },
}


def grid_axes(settings: dict[str, Any]) -> list[str]:
    axes: list[str] = [name for name in ("shape", "rate") if name in settings] or ["epsilon"]
    return axes + [name for name in ("assumed_epsilon",) if name in settings]


def setting_text(entry: Any) -> str:
    return f"{entry:g}" if isinstance(entry, float) else "the file's"


def study_text(report: dict[str, Any]) -> Group:
    return for_terminal(study_sections(report))


def study_sections(report: dict[str, Any]) -> list[Section]:
    sections = [Section("", _heading(report))]
    axes = grid_axes(report["settings"])
    for name, columns in _TABLES.items():
        if not (rows := report[name]):
            continue
        if not report["settings"]["widths"]:
            columns = {title: x for title, x in columns.items() if title != "Median width"}
        if name != "failures" and not is_finished(report):
            columns = columns | {"Toys": lambda x: f"{x['toys']:,}"}
        if any(row.get("failed") for row in rows):
            columns = columns | {"Failed": lambda x: str(x["failed"])}
        cells = (
            [*(setting_text(row[axis]) for axis in axes), *(x(row) for x in columns.values())]
            for row in rows
        )
        sections.append(tabulated(name, [*(AXIS_TITLES[axis] for axis in axes), *columns], cells))
    return sections


def is_finished(report: dict[str, Any]) -> bool:
    return report["shards"]["finished"] == report["shards"]["total"]


def _heading(report: dict[str, Any]) -> list[str]:
    settings, shards = report["settings"], report["shards"]
    ensemble = ENSEMBLES[settings["ensemble"]]
    doubted = "systematic" if report["doubt"] == "syst" else "total"
    subject = f"parameter {settings['parameter']}, " if "parameter" in settings else ""
    has_failed = any(row["status"] != "imprecise" for row in report["failures"])
    lines = [
        f"{settings['toys']:,} experiments a row in {ensemble} ensemble, "
        f"{subject}N = {report['size']}, {doubted} errors doubted."
        f"{'' if has_failed else ' No fit failed.'}"
    ]
    if not shards["finished"]:
        lines = [f"Nothing to show: this has none of the study's {shards['total']:,} shards."]
    elif not is_finished(report):
        lines.append(f"Unfinished: these are {shards['finished']:,} of {shards['total']:,} shards.")
    if damaged := shards["damaged"]:
        lines.append(f"Damaged, and left out until a run redoes them: {', '.join(damaged[:5])}")
    if strays := shards["strays"]:
        lines.append(
            f"Not shards, so move them before pandas reads the folder: {', '.join(strays[:5])}"
        )
    if len(report["environments"]) > 1:
        lines.append("The shards come from several devices or versions, which --json lists.")
    return lines


def replay_text(report: dict[str, Any]) -> Group:
    lines: list[RenderableType] = []
    for name, title in (("model", "The experiment"), ("tail_model", "The tail's experiment")):
        if name in report:
            columns = {k: x for k, x in report[name].items() if k != "shifts"}
            columns |= {f"source {k}": x for k, x in report[name].get("shifts", {}).items()}
            rows = ([f"{x:.10g}" for x in row] for row in zip(*columns.values(), strict=True))
            lines += [title, table(columns, rows), ""]
    return Group(*lines, table(["Result", ""], ((k, str(x)) for k, x in report["row"].items())))


def _measured(value: float, error: float, least_plain: float = 1e-6) -> str:
    if not math.isfinite(error) or error == 0:
        return f"{value:.3g}"
    exponent = 0 if least_plain < error < 1e4 else common_exponent(value, error)
    text = with_errors(value, error, error, exponent)
    return f"({text})e{exponent}" if exponent else text
