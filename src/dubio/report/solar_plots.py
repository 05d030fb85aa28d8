"""The sensitivity of the solar experiments, and the bands of the survival probability."""

from typing import Any

import numpy as np

from dubio.report.figures import BLUE, COLOURS, GREY, literal, styled
from dubio.report.solar import TITLES, doubt_text
from dubio.solar.forward import sensitivity
from dubio.solar.inputs import Inputs

_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15)
_FAINTEST = 1e-3  # the least sensitivity that is drawn


@styled()
def bands_figure(report: dict[str, Any]) -> Any:
    """Draw the posterior of p at each energy, as in Prosper's Figure 5, with the report's notes."""
    from matplotlib.figure import Figure

    results, energies = dict(report["results"]), report["band_energies"]
    prior = results.pop("prior")["bands"][0]
    figure = Figure((2 + 4.5 * len(results), 5))
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (case, result) in zip(panels, results.items(), strict=True):
        axes.plot(energies, result["bands"][0]["value"], color=BLUE, label="Median")
        for band, alpha in zip(result["bands"], (0.35, 0.15), strict=True):
            style = {"color": BLUE, "alpha": alpha, "lw": 0, "label": f"{band['cl']:.0%}"}
            axes.fill_between(energies, band["lower"], band["upper"], **style)
        for side, label in (("lower", f"Prior alone, {prior['cl']:.0%}"), ("upper", None)):
            axes.plot(energies, prior[side], ":", color=GREY, lw=1, label=label)
        axes.set(title=f"{TITLES[case]} conversion", ylim=(0, 1))
        _energy_axis(axes, energies[-1])
    panels[0].set_ylabel("Survival probability")
    panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    _annotate(figure, report["title"], [doubt_text(report["epsilon"]), *report["notes"]])
    return figure


@styled()
def sensitivity_figure(inputs: Inputs) -> Any:
    """Draw cross section × spectrum, as in Prosper's Figure 4."""
    from matplotlib.figure import Figure

    experiments = sensitivity(inputs)
    figure = Figure((8, 1.5 + 2.1 * len(experiments)))
    panels = figure.subplots(len(experiments), sharex=True, sharey=True, squeeze=False)[:, 0]
    colours, highest = (*COLOURS, GREY, "black"), 1.0
    for axes, (experiment, sources) in zip(panels, experiments.items(), strict=True):
        for index, (name, (energies, shares, is_line, total)) in enumerate(sources.items()):
            if shares.max() < _FAINTEST:
                continue
            colour, label = colours[index % len(colours)], f"{literal(name, 20, 1)}: {total:.1%}"
            if is_line:
                axes.vlines(energies, _FAINTEST / 2, shares.clip(_FAINTEST / 2), colour)
            else:
                energies, shares = np.append(energies, energies[-1]), np.append(shares, 0.0)
            axes.plot(energies, shares, "o" if is_line else "-", color=colour, ms=4, label=label)
            highest = max(highest, shares.max())
        axes.set(title=literal(experiment[:1].upper() + experiment[1:]), yscale="log")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1.05))
    panels[0].set_ylim(_FAINTEST, 2 * highest)
    _energy_axis(panels[-1], 20)
    figure.supylabel("Share of the rate if p = 1: per MeV, or whole for a line", fontsize="medium")
    _annotate(figure, inputs.title, inputs.notes)
    return figure


def _annotate(figure: Any, title: str, notes: list[str]) -> None:
    inches = figure.get_figwidth()
    figure.suptitle(literal(title, int(11 * inches)))
    figure.supxlabel(literal(" ".join(notes), int(16 * inches), 8), fontsize="x-small", color=GREY)


def _energy_axis(axes: Any, highest: float) -> None:
    axes.set(xscale="log", xlim=(_TICKS[0], highest), xlabel="Neutrino energy / MeV")
    axes.set_xticks(_TICKS, [f"{x:g}" for x in _TICKS])
    axes.tick_params("x", pad=7)
