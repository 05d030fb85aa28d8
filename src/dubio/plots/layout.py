"""Whole figures, at a size that suits their contents."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.figure import Figure

from dubio.model.checks import require_choice
from dubio.plots import bars, curves, forest, laws, subject, variations
from dubio.plots.subject import Combined
from dubio.report.figures import literal, styled
from dubio.report.parameters import Parameter, parameters_of

KINDS: dict[str, Callable[..., Any]] = {
    "measurements": forest.measurements,
    "likelihood": curves.likelihood,
    "posterior": curves.posterior,
    "epsilon": variations.epsilon,
    "correlation": variations.correlation,
    "impacts": bars.impacts,
    "pulls": bars.pulls,
}
_ACROSS = 2
_MARGIN = 0.8  # inches of a panel's height, for its labels
_LONG_LABEL = 20  # letters, above which the figure is widened


def require_kinds(kinds: Sequence[str]) -> None:
    for kind in kinds:
        require_choice("the kind of plot", kind, KINDS)


@styled()
def figure_of(result: Combined, kinds: Sequence[str], title: str) -> Figure:
    """Return a panel for each kind and parameter. Several parameters add the pulls by default."""
    require_kinds(kinds)
    parameters = parameters_of(result.report)
    kinds = kinds or ["measurements", *["pulls"] * bool(result.report["parameters"])]
    rows: list[tuple[str, Sequence[Parameter]]] = []
    for kind in dict.fromkeys(kinds):
        shown = parameters[:1] if kind == "pulls" else parameters
        rows += [(kind, shown[i : i + _ACROSS]) for i in range(0, len(shown), _ACROSS)]
    heights = [max(_height(result, kind, x) for x in row) for kind, row in rows]
    across = max(len(row) for _, row in rows)
    labels = (x["label"] for x in result.report["measurements"])
    is_wide = "measurements" in kinds and max(map(len, labels)) > _LONG_LABEL
    figure = Figure((across * (subject.WIDTH + is_wide - 0.8 * (across > 1)), sum(heights)))
    grid = figure.add_gridspec(len(rows), across, height_ratios=[x - _MARGIN for x in heights])
    for number, (kind, row) in enumerate(rows):
        for column, x in enumerate(row):
            ax = figure.add_subplot(grid[number, slice(None) if kind == "pulls" else column])
            KINDS[kind](result, ax, **({} if kind == "pulls" else {"parameter": x.index}))
    if title:
        figure.suptitle(literal(title, 70 * across))
        figure.set_figheight(figure.get_figheight() + 0.3)
    return figure


@styled()
def densities_figure(epsilons: Sequence[float]) -> Figure:
    figure = Figure((8.6, subject.HEIGHT))
    laws.omega_density(figure.add_subplot(1, 2, 1), epsilons=epsilons)
    laws.ratio_density(figure.add_subplot(1, 2, 2), epsilons=epsilons)
    return figure


def _height(result: Combined, kind: str, x: Parameter) -> float:
    match kind:
        case "measurements":
            return forest.height(result, x)
        case "impacts":
            return subject.height_of_rows([y.name for y in bars.ranked_impacts(result.report, x)])
        case "pulls":
            return subject.height_of_rows([y["label"] for y in result.report["measurements"]])
    return subject.HEIGHT
