"""The coverage of a counting experiment's intervals and limits, as a figure."""

from typing import Any

import numpy as np

from dubio.report.counts import (
    KINDS,
    TITLES,
    Report,
    ensemble_text,
    inputs_text,
    level_text,
    quantity_text,
)
from dubio.report.figures import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, literal, styled

_COLOURS = dict(zip(TITLES, (BLUE, BLUE, ORANGE, RED, GREEN, PURPLE), strict=True))


@styled()
def coverage_figure(report: Report) -> Any:
    from matplotlib.figure import Figure

    found, nominal = report["coverage"], 100 * report["cl"]
    truths, methods, lowest = found["truths"], found["methods"], nominal
    figure = Figure(figsize=(9, 1.2 + 1.6 * len(methods)))
    rows = figure.subplots(len(methods), len(KINDS), sharex=True, sharey=True)
    for panels, (name, curves) in zip(rows, methods.items(), strict=True):
        title, colour = TITLES[name], _COLOURS[name]
        for panel, (kind, words) in zip(panels, KINDS.items(), strict=True):
            if kind not in curves:
                panel.set_axis_off()
                continue
            percent, errors = (100 * np.array(curves[kind][x]) for x in ("probability", "error"))
            lowest = min(lowest, np.quantile(percent, 0.1))
            panel.set_title(f"{title}: {words}", loc="left", fontsize="small")
            panel.axhline(nominal, color=GREY, linewidth=0.8, linestyle="--")
            panel.plot(truths, percent, color=colour, linewidth=1.2, marker="." * bool(errors[0]))
            panel.fill_between(truths, percent - errors, percent + errors, fc=colour, alpha=0.3)
    room = max(100 - nominal, nominal - lowest)
    limits = max(lowest - room / 2, 0), min(nominal + 1.5 * room, 100 + room / 10)
    rows[0, 0].set(xlim=(truths[0], truths[-1]), ylim=limits)
    rows[0, 0].locator_params(axis="x", nbins=5)
    figure.supxlabel(f"True {quantity_text(report)}", fontsize="medium")
    figure.supylabel(f"Coverage (%); dashed: the nominal {level_text(report)}", fontsize="medium")
    title = f"Coverage by {ensemble_text(report)}\n{literal(inputs_text(report), 110)}"
    figure.suptitle(title, fontsize="medium")
    return figure
