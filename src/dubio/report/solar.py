"""The solar survival probability, for the terminal."""

from typing import Any

from rich.console import Group, RenderableType

from dubio.report.rounding import with_errors
from dubio.report.text import plain, table

TITLES = {"sterile": "Sterile", "active": "Active", "prior": "Prior alone"}


def doubt_text(epsilon: float) -> str:
    if epsilon == 0:
        return "ε = 0: all errors are taken as quoted."
    return f"ε = {epsilon:g} on the flux errors and on each systematic error."


def solar_text(report: dict[str, Any]) -> Group:
    results = report["results"]
    fits = {case: x for case, x in results.items() if case != "prior"}
    titles, first = [TITLES[case] for case in fits], next(iter(fits.values()))

    def by_name(title: str, key: str) -> RenderableType:
        rows = ((name, *(_cell(x[key][name]) for x in fits.values())) for name in first[key])
        return table((title, *titles), rows)

    survival = (
        (f"{energy:g}", *(_probability(x, index) for x in results.values()))
        for index, energy in enumerate(report["energies"])
    )
    rates = (
        (
            row["label"],
            with_errors(row["value"], row["error"], row["error"]),
            f"{row['without_loss']:.4g}",
            *(_cell({k: y[index] for k, y in x["predicted"].items()}) for x in fits.values()),
        )
        for index, row in enumerate(report["measurements"][: report["capture_rates"]])
    )
    worst = max(x["r_hat"] for x in results.values())
    fewest = min(x["effective_sample_size"] for x in results.values())
    return Group(
        plain(report["title"] or report["source"]),
        plain(f"N = {len(report['measurements'])}. {doubt_text(report['epsilon'])}"),
        plain(
            f"Medians and central {100 * report['cl']:g}% intervals of the survival probability:"
        ),
        "",
        table(("E / MeV", *(TITLES[case] for case in results)), survival),
        "",
        table(("Rate / SNU", "Measured", "If p = 1", *titles), rates),
        "",
        by_name("Flux / solar model's", "fluxes"),
        "",
        *([by_name("True / quoted error", "error_ratios"), ""] if first["error_ratios"] else []),
        plain("The prior is uniform in the 12 coefficients wherever 0 ≤ p ≤ 1 at all energies."),
        plain(f"R-hat is at most {worst:.3f}, with at least {fewest:,.0f} effective draws."),
        *(plain(f"Note: {note}") for note in report["notes"]),
    )


def _cell(x: dict[str, float]) -> str:
    if x["lower"] == x["upper"]:
        return f"{x['value']:g}, fixed"
    return with_errors(x["value"], x["value"] - x["lower"], x["upper"] - x["value"])


def _probability(result: dict[str, Any], index: int) -> str:
    """Give the ends, as rounded errors could seem to reach beyond 0 or 1."""
    value, lower, upper = (result[key][index] for key in ("value", "lower", "upper"))
    digits = 2 if upper - lower > 0.07 else 3 if upper - lower > 0.007 else 4
    return f"{value:.{digits}f} [{lower:.{digits}f}, {upper:.{digits}f}]"
