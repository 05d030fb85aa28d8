"""A combination as one page: results, plots, diagnostics, inputs and settings."""

from collections.abc import Iterator
from importlib import metadata
from xml.etree.ElementTree import Element

import numpy as np

from dubio.model.correlated import Correlated
from dubio.plots.layout import figure_of
from dubio.plots.subject import Combined
from dubio.report import markup
from dubio.report.combination import combination_sections
from dubio.report.figures import rendered
from dubio.report.parameters import METHOD_TITLES, Result, epsilon_text, parameters_of
from dubio.report.sections import Section, tabulated

_LARGEST_MATRIX = 60
_PLOTS = {
    "measurements": "The measurements with their total errors, and the interval of each method.",
    "likelihood": "The likelihood ratio. Toys decide where the calibrated interval ends on it.",
    "posterior": "The posterior for a flat prior, with its central interval and its median.",
    "epsilon": "The best fit and its calibrated interval, against the assumed ε.",
    "correlation": "The best fit and its calibrated interval, against a source's correlation.",
    "impacts": "The parts of the error, with every error at its fitted size.",
    "pulls": "Each residual over its quoted total error.",
}


def page_of(result: Combined) -> str:
    report = result.report
    sections = [markup.part(x) for x in combination_sections(report)]
    results = 1 + len(parameters_of(report))
    parts = [
        *sections[:results],
        _plots(result),
        *sections[results:],
        markup.part(_precision(report)),
        markup.part(_inputs(result)),
        *(markup.part(x) for x in _predictions(report)),
        *(markup.part(x, is_folded=True) for x in _structure(result)),
        markup.part(_settings(report)),
    ]
    return markup.page(report["title"] or f"Combination of {report['source']}", parts)


def _plots(result: Combined) -> Element:
    scanned = {key for point in result.report["scan"] for key in point}
    root = markup.part(Section("Plots"))
    for kind, caption in _PLOTS.items():
        if kind in scanned or kind not in ("epsilon", "correlation"):
            figure = figure_of(result, [kind], title="")
            root.append(markup.picture(rendered(figure, ".svg"), caption))
    return root


def _precision(report: Result) -> Section:
    def row(name: str, result: Result) -> tuple[str, ...]:
        errors = np.ravel(result.get("monte_carlo_error", 0.0))
        return METHOD_TITLES[name], result["status"], ", ".join(f"{x:.2g}" for x in errors if x)

    titles = "Method", "Status", "Monte Carlo error of the ends"
    return tabulated("Numerical precision", titles, (row(*x) for x in report["methods"].items()))


def _inputs(result: Combined) -> Section:
    titles = {"value": "Value", "error": "Total error", "stat": "Stat", "syst": "Syst"}
    rows = result.report["measurements"]
    if "error_plus" in rows[0]:  # the others are the sizes at the best fit, and not the quoted ones
        titles = {"value": "Value", "error_plus": "Total error +", "error_minus": "Total error −"}
    keys = [key for key in titles if key in rows[0]]
    return tabulated(
        "Input",
        ["Measurement", *(titles[key] for key in keys)],
        ([x["label"], f"{x['value']:.15g}", *(f"{x[key]:.6g}" for key in keys[1:])] for x in rows),
    )


def _predictions(report: Result) -> Iterator[Section]:
    if report["predictions"]:
        rows = (
            (x["label"], f"{x['value']:.15g}", f"{x['error']:g}", f"{x['epsilon']:g}")
            for x in report["predictions"]
        )
        yield tabulated("Predictions, which are not averaged", ("", "Value", "Error", "ε"), rows)


def _structure(result: Combined) -> Iterator[Section]:
    model, labels = result.model, [x["label"] for x in result.report["measurements"]]
    if not isinstance(model, Correlated):
        return

    def matrix(heading: str, titles: list[str], numbers: np.ndarray, style: str) -> Section:
        rows = zip(labels, np.asarray(numbers).tolist(), strict=True)
        cells = ([label, *(format(x, style) for x in row)] for label, row in rows)
        return tabulated(heading, ["", *titles], cells)

    if model.design is not None:
        yield matrix("Input: what is measured", result.report["parameters"], model.design, "zg")
    shifts = {x.name: np.broadcast_to(x.as_source().shifts, model.size) for x in model.sources}
    if model.known_covariance is not None and np.any(model.known_covariance):
        name = "known" if "stat" in shifts else "stat"
        shifts = {name: np.sqrt(np.diagonal(model.known_covariance))} | shifts
    yield matrix(
        "Input: the errors by source", list(shifts), np.transpose([*shifts.values()]), "zg"
    )
    if model.size <= _LARGEST_MATRIX:
        correlation = model.covariance / np.outer(model.total_errors, model.total_errors)
        yield matrix("Input: the correlation of the total errors", labels, correlation, "z.2f")


def _settings(report: Result) -> Section:
    rows = {
        "Input": report["source"],
        "Unit": report["unit"],
        "Error on the errors": epsilon_text(report),
        "Doubted errors": "systematic" if report["doubt"] == "syst" else "total",
        "Level": f"{100 * report['cl']:g}%",
        "Seed": str(report["seed"]),
        "Most toys at one point": f"{report['toys']:,}" if report["toys"] else "by size",
        "Version": f"dubio {metadata.version('dubio')}, JAX {metadata.version('jax')}",
    }
    return tabulated("Settings", ("Setting", "Value"), (x for x in rows.items() if x[1]))
