"""A (k, λ) scan, for the terminal and as heat maps."""

import math
from typing import Any

import numpy as np
from rich.console import Group

from dubio.io.files import name_of
from dubio.model.gamma import ErrorOnError
from dubio.report.figures import literal, save, styled
from dubio.report.rounding import common_exponent, to_precision, with_errors
from dubio.report.text import plain, table

_TITLES = {
    "dagostini": "D'Agostini's k = 1.29, λ = 0.589",
    "cowan": "k = λ = 1, that is ε = 0.5",
    "averaged": "The grid, averaged by Eq. (32)",
    "hierarchical": "The grid, weighed by evidence",
}
_EVIDENCE_RANGE = 10.0


def scan_text(report: dict[str, Any]) -> Group:
    shapes, rates, results = report["shapes"], report["rates"], report["results"]
    usable = {name: x for name, x in results.items() if x["status"] == "converged"}
    grids = {name: np.array(report[name]) for name in ("mean", "std", "mu", "log_evidence")}
    error = min(((x["upper"] - x["lower"]) / 2 for x in usable.values()), default=0.0)
    exponent = common_exponent(np.nanmax(np.abs(grids["mu"])), error) if error else 0
    scale = f" / 10^{exponent}" * bool(exponent)

    def row(name: str) -> tuple[str, ...]:
        x = results[name]
        if name not in usable:
            return _TITLES[name], f"failed ({x['status']})", "", ""
        value, std = x["value"], x["std"]
        return (
            _TITLES[name],
            with_errors(value, value - x["lower"], x["upper"] - value, exponent),
            with_errors(x["mean"], std, std, exponent) if math.isfinite(std) else "no variance",
            "" if name == "averaged" else f"{x['log_evidence']:.2f}",
        )

    def span(name: str) -> str:
        numbers = grids[name][np.isfinite(grids[name])]
        ends = (numbers.min(), numbers.max()) if numbers.size else ()
        return " to ".join(to_precision(x, error / 4, exponent) for x in ends) or "none exists"

    best = np.unravel_index(np.nanargmax(grids["log_evidence"]), grids["log_evidence"].shape)
    is_edge = any(i in (0, n - 1) and n > 1 for i, n in zip(best, grids["mu"].shape, strict=True))
    failed = np.sum(np.array(report["status"]) != "converged")
    lacking = np.sum(np.isinf(grids["std"]))
    median = f"Median, {100 * report['cl']:g}%{scale}"
    lines = [
        f"Over the grid{scale}: mean {span('mean')}; width {span('std')}; best fit {span('mu')}"
        + ("." if _prior(report) == "flat prior" else ", which ignores the prior."),
        f"The evidence is largest at k = {shapes[best[0]]:.3g}, λ = {rates[best[1]]:.3g}"
        + (", on the grid's edge, so the weighed result depends on its range." if is_edge else "."),
        *([f"No variance exists at {lacking} points."] if lacking else []),
        *([f"The integration failed at {failed} points."] if failed else []),
    ]
    return Group(
        plain(
            f"{name_of(report['source'])}: N = {report['size']}, total errors doubted, "
            + f"{_prior(report)}. "
            + f"Results are in {report['unit']}." * bool(report["unit"])
        ),
        plain(
            f"{len(shapes)} k from {shapes[0]:g} to {shapes[-1]:g}, and {len(rates)} λ from "
            f"{rates[0]:g} to {rates[-1]:g}, with every point equally likely."
        ),
        "",
        table(("Law", median, f"Mean{scale}", "ln evidence"), map(row, _TITLES)),
        "",
        *map(plain, lines),
    )


def _prior(report: dict[str, Any]) -> str:
    prior = report["prior"]
    text = "prior {:.15g} ± {:.15g}".format(*prior["normal"]) if prior["normal"] else "flat prior"
    sides = (("≥", prior["lower"]), ("≤", prior["upper"]))
    return text + "".join(f", μ {sign} {x:.15g}" for sign, x in sides if math.isfinite(x))


def heat_map(axes: Any, shapes: Any, rates: Any, numbers: Any, **style: Any) -> Any:
    """Draw numbers of shape (shapes, rates) on matplotlib axes, with both authors' laws marked."""

    def edges(centres: Any) -> np.ndarray:
        logs = np.log(centres)
        logs = (
            np.pad(logs, 1, "reflect", reflect_type="odd")
            if len(logs) > 1
            else logs + np.arange(-1, 2)
        )
        return np.exp((logs[:-1] + logs[1:]) / 2)

    across, up, his = edges(shapes), edges(rates), ErrorOnError.dagostini()
    numbers = np.ma.masked_invalid(np.transpose(numbers))
    mesh = axes.pcolormesh(across, up, numbers, rasterized=True, **style)
    axes.plot(across[[0, -1]], across[[0, -1]], "--", color="tab:red", label="Cowan: k = λ")
    axes.plot(his.shape, his.rate, "*", color="white", mec="black", ms=13, label="D'Agostini")
    axes.set(xscale="log", yscale="log", xlabel="shape k", ylabel="rate λ", facecolor="0.85")
    axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    return mesh


@styled()
def save_heat_maps(report: dict[str, Any], path: str) -> None:
    from matplotlib.figure import Figure

    unit = f" ({literal(report['unit'])})" * bool(report["unit"])
    evidence = np.array(report["log_evidence"]) - np.nanmax(report["log_evidence"])
    panels: list[tuple[str, Any, dict[str, Any]]] = [
        ("Posterior mean" + unit, report["mean"], {}),
        (
            "Posterior width" + unit,
            report["std"],
            {"norm": "log"} if np.isfinite(report["std"]).any() else {},
        ),
        ("ln evidence, below its maximum", evidence, {"vmin": -_EVIDENCE_RANGE, "vmax": 0}),
        ("Best fit" + unit, report["mu"], {}),
    ]
    figure = Figure((10, 8), layout="constrained")
    for axes, (title, numbers, style) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        mesh = heat_map(axes, report["shapes"], report["rates"], numbers, **style)
        bar = figure.colorbar(mesh, extend="min" if "vmin" in style else "neither")
        if not style:
            bar.formatter.set_useOffset(False)  # type: ignore[attr-defined]
        axes.set_title(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(literal(report["title"] or name_of(report["source"]), 100))
    save(figure, path)
