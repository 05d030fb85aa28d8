"""One parameter's part of a combination's report, and how its numbers are written."""

import math
from typing import Any

from dubio.report.rounding import common_exponent, power_of_ten, to_precision, with_errors

Result = dict[str, Any]
METHOD_TITLES = {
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


def parameters_of(report: Result, is_typeset: bool = True) -> list["Parameter"]:
    indices = range(len(report["parameters"])) or [None]
    return [Parameter(report, index, is_typeset) for index in indices]


def epsilon_text(report: Result) -> str:
    epsilon = report["epsilon"]
    owner = "source" if isinstance(epsilon, dict) else "row"
    return f"ε = {epsilon:g}" if isinstance(epsilon, float) else f"each {owner}'s ε"


class Parameter:
    def __init__(self, report: Result, index: int | None, is_typeset: bool) -> None:
        self.index = index
        self.name = "" if index is None else report["parameters"][index]
        self.methods = {name: self.part_of(x) for name, x in report["methods"].items()}
        self.headline = self.methods["cowan"]
        half_width = (self.headline["upper"] - self.headline["lower"]) / 2
        self.error = half_width or self.methods["pdg"]["error"]
        self.exponent = common_exponent(self.headline["value"], self.error)
        self.power = power_of_ten(self.exponent) if is_typeset else f"10^{self.exponent}"
        units = " ".join(filter(None, (self.power * bool(self.exponent), report["unit"])))
        # A typeset table may be shown without the headline, so it names the unit itself.
        self.scale = (
            f" ({units})" * bool(units) if is_typeset else f" / {self.power}" * bool(self.exponent)
        )
        self.separator = "; " if is_typeset else "  "

    def own(self, entry: Any) -> Any:
        return entry if self.index is None else entry[self.index]

    def part_of(self, result: Result) -> Result:
        return {key: self.own(x) if key in _BY_PARAMETER else x for key, x in result.items()}

    def title(self, heading: str, is_scaled: bool = True) -> str:
        return (f"{heading}: {self.name}" if self.name else heading) + self.scale * is_scaled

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
