"""A combination, for the terminal."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from dubio.report.rounding import common_exponent, to_precision, with_errors
from dubio.report.text import plain, table

Result = dict[str, Any]
_TITLES = {
    "cowan": "Cowan, calibrated",
    "bayesian": "Bayesian",
    "bartlett": "Cowan, Bartlett",
    "wilks": "Cowan, Wilks",
    "dagostini": "D'Agostini's prior",
    "pdg": "PDG",
    "weighted_mean": "Weighted mean",
    "profiled_epsilon": "ε profiled, calibrated",
    "hyperprior": "ε with a hyperprior",
    "profiled_variance": "Added variance, calibrated",
    "added_variance": "Added variance, Bayesian",
}
_BY_PARAMETER = ("value", "lower", "upper", "pieces", "monte_carlo_error", "mean", "std", "error")


class _Parameter:
    """One parameter's part of a report, and how its numbers are written."""

    def __init__(self, report: Result, index: int | None) -> None:
        self.index = index
        self.name = "" if index is None else report["parameters"][index]
        self.methods = {name: self.part_of(x) for name, x in report["methods"].items()}
        self.headline = self.methods["cowan"]
        half_width = (self.headline["upper"] - self.headline["lower"]) / 2
        self.error = half_width or self.methods["pdg"]["error"]
        self.exponent = common_exponent(self.headline["value"], self.error)

    def own(self, entry: Any) -> Any:
        return entry if self.index is None else entry[self.index]

    def part_of(self, result: Result) -> Result:
        return {key: self.own(x) if key in _BY_PARAMETER else x for key, x in result.items()}

    def title(self, heading: str, is_scaled: bool = True) -> str:
        unit = f" / 10^{self.exponent}" if self.exponent and is_scaled else ""
        return (f"{heading}: {self.name}" if self.name else heading) + unit

    def result(self, result: Result) -> str:
        value = result["value"]
        return with_errors(value, value - result["lower"], result["upper"] - value, self.exponent)

    def number(self, number: float) -> str:
        return to_precision(number, self.error / 4, self.exponent) if math.isfinite(number) else "-"

    def pieces(self, result: Result) -> str:
        spans = (
            " to ".join(
                to_precision(end, (upper - lower) / 2, self.exponent) for end in (lower, upper)
            )
            for lower, upper in result["pieces"]
        )
        return f"{len(result['pieces'])} pieces: {'; '.join(spans)}"

    def notes(self, name: str, result: Result) -> str:
        doubt = "imprecise; " * (result["status"] == "imprecise")
        if len(result.get("pieces", ())) > 1:
            return doubt + self.pieces(result)
        if "std" in result:
            if not math.isfinite(result["std"]):
                return doubt + "median; no variance exists"
            mean = with_errors(result["mean"], result["std"], result["std"], self.exponent)
            return f"{doubt}median; mean {mean}"
        if name == "pdg":
            cut = f", from {result['within_cut']} within the cut" if "within_cut" in result else ""
            return f"S = {result['scale_factor']:.2f}{cut}"
        return f"χ² = {result['chi_squared']:.1f}" if name == "weighted_mean" else doubt[:-2]


def combination_text(report: Result) -> Group:
    indices = range(len(report["parameters"])) or [None]
    parameters = [_Parameter(report, index) for index in indices]
    remarks = [f"Note: {x}" for x in report["notes"]] + [f"Caveat: {x}" for x in report["caveats"]]
    sections = [
        Group(*_headline(report, parameters)),
        *(_methods(parameter) for parameter in parameters),
        Group(*map(plain, _tests(report))),
        *([_scan(report, parameters)] if report["scan"] else []),
        *([Group(*map(plain, remarks))] if remarks else []),
        *([_sources(report, parameters)] if len(report["sources"]) > 1 else []),
        _measurements(report, parameters),
    ]
    return Group(*[part for section in sections for part in ("", section)][1:])


def _headline(report: Result, parameters: list[_Parameter]) -> Iterator[Text]:
    for x in parameters:
        result = (
            f"({x.result(x.headline)}) × 10^{x.exponent}" if x.exponent else x.result(x.headline)
        )
        line = plain(f"{x.name} = " * bool(x.name) + f"{result} {report['unit']}".rstrip())
        line.stylize("bold")
        yield line
    epsilon = report["epsilon"]
    owner = "source" if isinstance(epsilon, dict) else "row"
    law = f"ε = {epsilon:g}" if isinstance(epsilon, float) else f"each {owner}'s ε"
    doubted = f"the {'systematic' if report['doubt'] == 'syst' else 'total'} errors"
    sources = [x for x in report["sources"] if "rank" in x and x["name"] != "stat"]
    if 0 < (count := sum(bool(np.any(x["epsilon"])) for x in sources)) < len(sources):
        doubted = f"{count} of the {len(sources)} systematic sources"
    yield plain(f"{report['source']}: N = {len(report['measurements'])}, {law} on {doubted}.")
    yield Text(
        f"Best fit, and {100 * report['cl']:g}% interval calibrated by toys in Cowan's ensemble."
    )
    for x in parameters:
        subject = f"The interval for {x.name}" if x.name else "The interval"
        if len(x.headline["pieces"]) > 1:
            yield plain(f"{subject} has {x.pieces(x.headline)}. The errors span them all.")
        error = x.headline["monte_carlo_error"]
        length = sum(upper - lower for lower, upper in x.headline["pieces"])
        if x.headline["status"] == "imprecise" and error > 0.005 * length:  # it may be another's
            yield plain(
                f"The toys ran out. {subject} has a Monte Carlo error of {error:.2g} at its "
                "ends; raise --toys."
            )


def _methods(parameter: _Parameter) -> RenderableType:
    rows = (
        (_TITLES[name], parameter.result(x), parameter.notes(name, x))
        for name, x in parameter.methods.items()
    )
    return table(("Method", parameter.title("Result"), "Notes"), rows)


def _tests(report: Result) -> Iterator[str]:
    fitness = report["goodness_of_fit"]
    name = "Q" if fitness["by_toys"] else "corrected Q"
    observed = f"{name} = {fitness['statistic']:.1f} with N − P = {fitness['freedom']}; "
    yield "Goodness of fit: " + observed * math.isfinite(fitness["statistic"]) + _p_value(fitness)
    for test in report["tensions"]:
        yield f"Tension between {' and '.join(test['between'])}: {_p_value(test)}"


def _p_value(test: Result) -> str:
    p_value, error, sigmas = test["p_value"], test["p_value_error"], test["sigmas"]
    if not math.isfinite(p_value):
        return "undefined." if test["status"] == "undefined" else f"failed ({test['status']})."
    bartlett = f"Bartlett gives {test['bartlett_p_value']:.2g}."
    if error == 0:  # with ε = 0, χ² is exact
        return f"p = {p_value:.2g} ({sigmas:.1f}σ){'' if test['by_toys'] else ' by Bartlett'}."
    if error >= p_value:
        return f"p < {3 * error:.1g}, beyond the reach of the toys. {bartlett}"
    spread = f" ± {error:.1g}" * (test["status"] == "imprecise")
    return f"p = {p_value:.2g}{spread} ({sigmas:.1f}σ) by toys. {bartlett}"


def _scan(report: Result, parameters: list[_Parameter]) -> RenderableType:
    def row(point: Result) -> Iterator[str]:
        yield (
            f"ε = {point['epsilon']:g}"
            if "epsilon" in point
            else f"{point['source']}: ρ = {point['correlation']:g}"
        )
        for x in parameters:
            yield f"{x.result(x.part_of(point))}  {x.notes('cowan', x.part_of(point))}".rstrip()

    return table(("Scan", *(x.title("Calibrated") for x in parameters)), map(row, report["scan"]))


def _sources(report: Result, parameters: list[_Parameter]) -> RenderableType:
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
    return table(titles, map(row, report["sources"]))


def _measurements(report: Result, parameters: list[_Parameter]) -> RenderableType:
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
    return table(titles, zip(*cells, strict=True))
