"""Results for the terminal, and as JSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from dubio.report.rounding import common_exponent, to_precision, with_errors

_TITLES = {
    "cowan": "Cowan, calibrated",
    "bayesian": "Bayesian",
    "bartlett": "Cowan, Bartlett",
    "wilks": "Cowan, Wilks",
    "dagostini": "D'Agostini's prior",
    "pdg": "PDG",
    "weighted_mean": "Weighted mean",
}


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


def combination_text(report: dict[str, Any]) -> Group:
    methods, headline = report["methods"], report["methods"]["cowan"]
    half_width = (headline["upper"] - headline["lower"]) / 2
    exponent = common_exponent(headline["value"], half_width or methods["pdg"]["error"])
    epsilon = report["epsilon"]
    law = f"ε = {epsilon:g}" if isinstance(epsilon, float) else "each row's ε"
    count = len(report["measurements"])
    result = _result(headline, exponent)
    level = f"{100 * report['cl']:g}%"
    lines = [
        Text(f"({result}) × 10^{exponent}" if exponent else result, style="bold"),
        plain(f"{report['source']}: N = {count}, {law} on the total errors."),
        Text(f"Best fit, and {level} interval calibrated by toys in Cowan's ensemble."),
    ]
    if len(headline["pieces"]) > 1:
        lines.append(
            Text(f"The interval has {_pieces(headline, exponent)}. The errors span them all.")
        )
    if headline["status"] == "imprecise":
        error = headline["monte_carlo_error"]
        lines.append(Text(f"The toys ran out: its ends have a Monte Carlo error of {error:.2g}."))
    unit = f" / 10^{exponent}" if exponent else ""
    compared = _table(
        ("Method", f"Result{unit}", "Notes"),
        (
            (_TITLES[name], _result(x, exponent), _notes(name, x, exponent))
            for name, x in methods.items()
        ),
    )
    inputs = _table(
        ("Measurement", "Value", "Error", "ε", "Error inflation"),
        (
            (
                x["label"],
                f"{x['value']:.15g}",
                f"{x['error']:.6g}",
                f"{x['epsilon']:g}",
                f"{r:.2f}",
            )
            for x, r in zip(
                report["measurements"], methods["bayesian"]["error_inflation"], strict=True
            )
        ),
    )
    return Group(*lines, "", compared, "", inputs)


def study_text(report: dict[str, Any]) -> Group:
    settings, results = report["settings"], report["results"]
    axes = [name for name in ("shape", "rate") if name in settings] or ["epsilon"]
    axes += [name for name in ("assumed_epsilon",) if name in settings]
    titles = {"epsilon": "ε", "shape": "k", "rate": "λ", "assumed_epsilon": "Assumed ε"}
    columns = {titles[axis]: [f"{row[axis]:g}" for row in results] for axis in axes}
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
    heading = (
        f"{settings['toys']:,} experiments a row in {ensemble} ensemble, "
        f"N = {len(settings['errors'])}, total errors doubted.{'' if failed else ' No fit failed.'}"
    )
    return Group(Text(heading), "", _table(columns, zip(*columns.values(), strict=True)))


def _table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, overflow="fold")  # an ellipsis would cut digits off
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _measured(value: float, error: float) -> str:
    if not math.isfinite(error) or error == 0:
        return f"{value:.3g}"
    exponent = 0 if 1e-6 < error < 1e4 else common_exponent(value, error)
    text = with_errors(value, error, error, exponent)
    return f"({text})e{exponent}" if exponent else text


def _result(result: dict[str, Any], exponent: int) -> str:
    value = result["value"]
    return with_errors(value, value - result["lower"], result["upper"] - value, exponent)


def _pieces(result: dict[str, Any], exponent: int) -> str:
    spans = (
        " to ".join(to_precision(end, (upper - lower) / 2, exponent) for end in (lower, upper))
        for lower, upper in result["pieces"]
    )
    return f"{len(result['pieces'])} pieces: {'; '.join(spans)}"


def _notes(name: str, result: dict[str, Any], exponent: int) -> str:
    if len(result.get("pieces", ())) > 1:
        return _pieces(result, exponent)
    if "std" in result:
        if not math.isfinite(result["std"]):
            return "median; no variance exists"
        return f"median; mean {with_errors(result['mean'], result['std'], result['std'], exponent)}"
    if name == "pdg":
        return f"S = {result['scale_factor']:.2f}, from {result['within_cut']} within the cut"
    return f"χ² = {result['chi_squared']:.1f}" if name == "weighted_mean" else ""
