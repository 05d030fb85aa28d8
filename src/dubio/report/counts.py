"""A counting experiment's intervals as a table, with notes on how to read them."""

import math
from typing import Any

import numpy as np
from rich.console import Group

from dubio.report.rounding import common_exponent
from dubio.report.text import plain, table

Report = dict[str, Any]
TITLES = {
    "toys": "Profile, adjusted by toys",
    "feldman_cousins": "Feldman-Cousins",
    "central": "Classical Neyman",
    "profile": "Profile, χ² threshold",
    "flat": "Bayesian, flat prior",
    "jeffreys": "Bayesian, Jeffreys prior",
}
_INPUTS = ("background", "efficiency", "luminosity")
KINDS = {"interval": "interval", "upper_limit": "upper limit"}
_FAR_BELOW = 3.0  # standard deviations
_TOO_TIGHT = 0.5  # of the flat prior's limit


def counts_text(report: Report) -> Group:
    methods, level = report["methods"], level_text(report)
    headline, curves = methods[report["headline"]], report.get("coverage", {}).get("methods", {})
    halves = [(x["upper"] - x["lower"]) / 2 for x in methods.values() if not x["ignores_errors"]]
    half = float(np.median([x for x in halves if 0 < x < math.inf] or [1.0]))
    exponent = common_exponent(headline["value"], half)
    decimals = max(2 + exponent - math.floor(math.log10(half)), 0)
    scale = f" / 10^{exponent}" * bool(exponent)

    def number(x: float | None) -> str:
        if x is None or math.isnan(x):
            return "" if x is None else "empty"
        digits = decimals
        if 0 < x < 10.0 ** (exponent - decimals):  # lest a small end pass for zero
            digits = min(exponent - math.floor(math.log10(x)), 12)
        return "0" if x == 0 else "∞" if math.isinf(x) else f"{x / 10.0**exponent:.{digits}f}"

    def span(x: Report) -> str:
        is_empty = x["interval_status"] == "empty"
        return "empty" if is_empty else f"[{number(x['lower'])}, {number(x['upper'])}]"

    def row(name: str) -> list[str]:
        x = methods[name]
        title = TITLES[name] + ", ignoring the errors" * x["ignores_errors"]
        least = (_least(curves.get(name, {}).get(kind)) for kind in KINDS if curves)
        return [title, number(x["value"]), span(x), number(x["upper_limit"]), *least]

    titles = ["Method", f"Value{scale}", f"{level} interval{scale}", f"{level} upper limit{scale}"]
    titles += ["Least coverage", "of the limit"] * bool(curves)
    notes = _notes(report)
    if headline["toy_error"] > 0:
        error = headline["toy_error"] / 10.0**exponent
        notes.insert(0, f"The toys leave the first row's ends uncertain by up to {error:.2g}.")
    return Group(
        plain(inputs_text(report) + "."),
        "",
        plain(
            f"{quantity_text(report).capitalize()}{scale}: {span(headline)} at {level} confidence "
            f"({TITLES[report['headline']]})"
        ),
        "",
        table(titles, map(row, methods)),
        "",
        *map(plain, notes),
    )


def level_text(report: Report) -> str:
    return f"{100 * report['cl']:.10g}%"


def quantity_text(report: Report) -> str:
    is_scaled = any(report[name]["value"] != 1 for name in _INPUTS[1:])
    return "cross section" if is_scaled else "signal"


def inputs_text(report: Report) -> str:
    def stated(name: str) -> str:
        x = report[name]
        error = f" ± {x['error']:.6g} (ε = {x['epsilon']:g})" if x["error"] else ""
        return f"{name} {x['value']:.10g}{error}"

    events = f"{report['count']} event" + "s" * (report["count"] != 1)
    return f"{events}; " + ", ".join(map(stated, _INPUTS))


def _least(curve: Report | None) -> str:
    if curve is None:
        return ""
    least, error = min(zip(curve["probability"], curve["error"], strict=True))
    return f"{100 * least:.1f}%" + f" ± {100 * error:.1f}" * bool(error and least)


def ensemble_text(report: Report) -> str:
    toys = report["coverage"]["toys"]
    if toys is None:
        return "exact sums over the counts"
    return f"{toys} toys a point in Cowan's ensemble, with the inputs as the truth"


def _notes(report: Report) -> list[str]:
    methods, background = report["methods"].values(), report["background"]
    statuses = {x[key] for x in methods for key in ("interval_status", "limit_status")}
    spread = math.sqrt(background["value"] + background["error"] ** 2)
    deficit = (background["value"] - report["count"]) / (spread or 1)
    notes = ["Choose between an interval and a limit before seeing the count, or neither covers."]
    if "empty" in statuses:
        notes.append("Empty: that method rejects every signal, as the count is so low.")
    if "unbounded" in statuses:
        notes.append("∞: at this level the efficiency or the luminosity could be zero.")
    if deficit > _FAR_BELOW:
        notes.append(
            f"The count is {deficit:.3g} standard deviations below the background alone. Check "
            "the background before quoting a limit."
        )
    classical = "toys" if report["headline"] == "toys" else "central"
    limit, flat = (report["methods"][name]["upper_limit"] for name in (classical, "flat"))
    if deficit > 0 and limit < _TOO_TIGHT * flat:
        notes.append(
            f"The upper limit of {TITLES[classical]!r} is so low because the count fell short of "
            "the background. It excludes signals that the experiment could hardly see; the flat "
            "prior's limit does not."
        )
    inputs = [report[name] for name in _INPUTS]
    if any(x["epsilon"] for x in inputs) and not any(x["epsilon"] and x["error"] for x in inputs):
        notes.append("ε has no effect, as it doubts no error; give one, as in --background-error.")
    if any(report[name]["error"] for name in _INPUTS[1:]):
        notes.append("The priors are on the signal's expected count; one flat in σ is improper.")
    if "coverage" in report:
        truths = report["coverage"]["truths"]
        notes.append(
            f"Coverage is the least of {len(truths)} true values from {truths[0]:.6g} to "
            f"{truths[-1]:.6g}, by {ensemble_text(report)}."
            + " A Bayesian central interval never holds 0, hence its 0%."
            * (truths[0] == 0)
        )
    return notes
