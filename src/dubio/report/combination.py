"""A combination, as sections of text and as CSV."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Group

from dubio.report.exports import csv_text
from dubio.report.parameters import METHOD_TITLES, Parameter, Result, epsilon_text, parameters_of
from dubio.report.sections import Section, for_terminal, tabulated

_STATED_EPSILON = ("cowan", "bayesian", "bartlett", "wilks", "cowan_scan")
_NUMBERS = ("value", "lower", "upper", "mean", "std", "monte_carlo_error", "scale_factor")


def combination_text(report: Result) -> Group:
    return for_terminal(combination_sections(report, is_typeset=False))


def combination_sections(report: Result, is_typeset: bool = True) -> list[Section]:
    parameters = parameters_of(report, is_typeset)
    remarks = [f"Note: {x}" for x in report["notes"]] + [f"Caveat: {x}" for x in report["caveats"]]
    headlines = [_headline(report, x) for x in parameters]
    return [
        Section("", list(_meaning(report, parameters)), headlines=headlines),
        *(_methods(parameter) for parameter in parameters),
        Section("Tests", list(_tests(report))),
        *([_scan(report, parameters)] if report["scan"] else []),
        *([Section("Notes", remarks)] if remarks else []),
        *([_sources(report, parameters)] if len(report["sources"]) > 1 else []),
        _measurements(report, parameters),
    ]


def results_csv(report: Result) -> str:
    """Return a row for each parameter, and each method or point of a scan, with every digit."""

    def row(x: Parameter, method: str, result: Result) -> Result:
        shared = report["epsilon"] if isinstance(report["epsilon"], float) else None
        pieces = result.get("pieces", [[result["lower"], result["upper"]]])
        return {
            "parameter": x.name,
            "method": method,
            **{key: result.get(key) for key in _NUMBERS},
            "pieces": str(pieces),
            "unit": report["unit"],
            "cl": report["cl"],
            "epsilon": result.get("epsilon", shared if method in _STATED_EPSILON else None),
            "source": result.get("source"),
            "correlation": result.get("correlation"),
            "status": result["status"],
        }

    rows = [
        row(x, method, result)
        for x in parameters_of(report)
        for method, result in (
            *x.methods.items(),
            *(("cowan_scan", x.part_of(point)) for point in report["scan"]),
        )
    ]
    return csv_text(rows[0], (x.values() for x in rows))


def _headline(report: Result, x: Parameter) -> str:
    result = f"({x.result(x.headline)}) × {x.power}" if x.exponent else x.result(x.headline)
    return f"{x.name} = " * bool(x.name) + f"{result} {report['unit']}".rstrip()


def _meaning(report: Result, parameters: list[Parameter]) -> Iterator[str]:
    law = epsilon_text(report)
    doubted = f"the {'systematic' if report['doubt'] == 'syst' else 'total'} errors"
    sources = [x for x in report["sources"] if "rank" in x and x["name"] != "stat"]
    if 0 < (count := sum(bool(np.any(x["epsilon"])) for x in sources)) < len(sources):
        doubted = f"{count} of the {len(sources)} systematic sources"
    yield f"{report['source']}: N = {len(report['measurements'])}, {law} on {doubted}."
    yield (
        f"Best fit, and {100 * report['cl']:g}% interval calibrated by toys in Cowan's ensemble."
    )
    for x in parameters:
        subject = f"The interval for {x.name}" if x.name else "The interval"
        if len(x.headline["pieces"]) > 1:
            yield f"{subject} has {x.pieces(x.headline)}. The errors span them all."
        error = x.headline["monte_carlo_error"]
        length = sum(upper - lower for lower, upper in x.headline["pieces"])
        if x.headline["status"] == "imprecise" and error > 0.005 * length:  # it may be another's
            yield (
                f"The toys ran out. {subject} has a Monte Carlo error of {error:.2g} at its "
                "ends; raise --toys."
            )


def _methods(parameter: Parameter) -> Section:
    rows = (
        (METHOD_TITLES[name], parameter.result(x), parameter.notes(name, x))
        for name, x in parameter.methods.items()
    )
    return tabulated(
        parameter.title("Results", False), ("Method", parameter.title("Result"), "Notes"), rows
    )


def _tests(report: Result) -> Iterator[str]:
    fitness = report["goodness_of_fit"]
    observed = f"Q = {fitness['statistic']:.1f} with N − P = {fitness['freedom']}; "
    yield "Goodness of fit: " + observed * math.isfinite(fitness["statistic"]) + _p_value(fitness)
    for test in report["tensions"]:
        yield f"Tension between {' and '.join(test['between'])}: {_p_value(test)}"


def _p_value(test: Result) -> str:
    p_value, error, sigmas = test["p_value"], test["p_value_error"], test["sigmas"]
    if not math.isfinite(p_value):
        return "undefined." if test["status"] == "undefined" else f"failed ({test['status']})."
    bartlett = f"Bartlett gives {test['bartlett_p_value']:.2g}."
    if error == 0:  # with ε = 0, χ² is exact
        return f"p = {p_value:.2g} ({sigmas:.1f}σ)."
    if error >= p_value:
        return f"p < {3 * error:.1g}, beyond the reach of the toys. {bartlett}"
    spread = f" ± {error:.1g}" * (test["status"] == "imprecise")
    return f"p = {p_value:.2g}{spread} ({sigmas:.1f}σ) by toys. {bartlett}"


def _scan(report: Result, parameters: list[Parameter]) -> Section:
    def row(point: Result) -> Iterator[str]:
        yield (
            f"ε = {point['epsilon']:g}"
            if "epsilon" in point
            else f"{point['source']}: ρ = {point['correlation']:g}"
        )
        for x in parameters:
            own = x.part_of(point)
            yield x.separator.join(filter(None, (x.result(own), x.notes("cowan", own))))

    titles = "Scan", *(x.title("Calibrated") for x in parameters)
    return tabulated("Scan", titles, map(row, report["scan"]))


def _sources(report: Result, parameters: list[Parameter]) -> Section:
    def span(numbers: Any, style: str) -> str:
        numbers = np.array(numbers, float)
        numbers = numbers[numbers > 0]
        ends = (numbers.min(), numbers.max()) if numbers.size else ()
        return " to ".join(dict.fromkeys(format(x, style) for x in ends))

    def row(source: Result) -> Iterator[str]:
        is_doubted = source["fitted_inflation"] is not None
        yield source["name"]
        yield from (x.number(x.own(source["impact"])) for x in parameters)
        yield span(source.get("epsilon", report["epsilon"]), "g") * is_doubted if is_doubted else ""
        yield (
            "each its own"
            if source.get("per_measurement", True) and is_doubted
            else str(source.get("rank", "")) * is_doubted
        )
        yield span(source["fitted_inflation"], ".2f")

    titles = ("Source", *(x.title("Impact") for x in parameters), "ε", "Rank", "Fitted inflation")
    return tabulated("Sources", titles, map(row, report["sources"]))


def _measurements(report: Result, parameters: list[Parameter]) -> Section:
    rows = report["measurements"]
    styles = {
        "value": ".15g",
        "error": ".6g",
        "stat": ".6g",
        "syst": ".6g",
        "epsilon": "g",
        "pull": "z.1f",
    }
    shown = [key for key in styles if key in rows[0] and not (key == "error" and "stat" in rows[0])]
    columns = [("Measurement", [x["label"] for x in rows])]
    columns += [
        ("ε" if key == "epsilon" else key.title(), [format(x[key], styles[key]) for x in rows])
        for key in shown
    ]
    for parameter in parameters:
        columns.append(
            (parameter.title("Weight", False), [f"{parameter.own(x['weight']):z.3f}" for x in rows])
        )
        columns.append(
            (
                parameter.title("Without it"),
                [parameter.number(parameter.own(x["result_without"])) for x in rows],
            )
        )
    inflation = report["methods"]["bayesian"].get("error_inflation")
    if inflation:
        columns.append(
            ("Error inflation", ["-" if math.isnan(x) else f"{x:.2f}" for x in inflation])
        )
    titles, cells = zip(*columns, strict=True)
    return tabulated("Measurements in the fit", titles, zip(*cells, strict=True))
