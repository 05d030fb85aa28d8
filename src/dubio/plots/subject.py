"""What a plot of a combination shows, and its axes."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from dubio.errors import InputError
from dubio.model.independent import Model
from dubio.report.figures import literal
from dubio.report.parameters import Parameter, Result, parameters_of
from dubio.report.rounding import common_exponent, power_of_ten

WIDTH, HEIGHT = 6.4, 3.4  # inches
MOST_LABELS = 100
_FEW_ROWS = 30
_FEW_LABELS, _MANY_LABELS = (34, 2), (44, 1)  # letters in a line, and lines
_MOST_RESOLUTION = 1e6  # a value over its error
_TICK_LETTERS = 40  # that fit along an axis


class Scale(NamedTuple):
    """An axis shows (x − offset) / 10^exponent."""

    exponent: int
    offset: Decimal = Decimal(0)


class Combined(Protocol):
    """What `dubio.combine` returns."""

    @property
    def report(self) -> Result: ...

    @property
    def model(self) -> Model: ...


def report_of(result: Combined) -> Result:
    if not isinstance(getattr(result, "report", None), dict):
        raise InputError(f"result is a {type(result).__name__}; give what dubio.combine returns")
    return result.report


def chosen(result: Combined, parameter: str | int | None) -> Parameter:
    """Return a parameter by its name or index, which only a single one may go without."""
    parameters = parameters_of(report_of(result))
    for index, x in enumerate(parameters):
        if parameter in (x.name, index) or (parameter is None and len(parameters) == 1):
            return x
    names = ", ".join(result.report["parameters"])
    remedy = f"choose from {names}" if names else "there is only one, so leave it out"
    raise InputError(f"parameter is {parameter!r}; {remedy}")


def axes_or_new(ax: Axes | None, height: float = HEIGHT) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(WIDTH, height)).add_subplot()


def scale_of(parameter: Parameter) -> Scale:
    """Take the shared leading digits out of a very precise result, where they would crowd it."""
    value, error = parameter.headline["value"], parameter.error
    if abs(value) < _MOST_RESOLUTION * error:
        return Scale(parameter.exponent)
    step = Decimal(10) ** (math.floor(math.log10(error)) + 2)
    return Scale(common_exponent(0, error), Decimal(value) // step * step)


def scaled_axis(axis: Any, name: str, scale: Scale, unit: str) -> None:
    """Label an axis whose limits are set, and apply the scale to its ticks."""
    exponent, offset = scale
    formatter = ScalarFormatter(useOffset=float(offset) or False, useMathText=False)
    formatter.set_scientific(bool(exponent))
    formatter.set_powerlimits((exponent, exponent))
    axis.set_major_formatter(formatter)
    axis.get_offset_text().set_visible(False)
    low, high = ((float(x) - float(offset)) / 10.0**exponent for x in axis.get_view_interval())
    letters = math.log10(max(abs(low), abs(high), 1) / min(abs(high - low), 1)) + 5
    if axis.axis_name == "x":
        bins = max(int(_TICK_LETTERS / letters), 2)
        axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]))
    if offset:
        power = common_exponent(float(offset), 0)
        digits = f"{abs(offset).scaleb(-power):f}" + f" × {power_of_ten(power)}" * bool(power)
        name += f" {'−' if offset > 0 else '+'} {digits}"
    units = " ".join(x for x in (power_of_ten(exponent) * bool(exponent), unit) if x)
    axis.set_label_text(literal(name + f" ({units})" * bool(units), 60))


def value_axis(axis: Any, report: Result, parameter: Parameter) -> None:
    scaled_axis(axis, parameter.name or "μ", scale_of(parameter), report["unit"])


def level(report: Result) -> str:
    return f"{100 * report['cl']:g}%"


def row_labels(labels: Sequence[str]) -> list[str]:
    """A long label takes two lines among few rows, and one among many."""
    width, lines = _FEW_LABELS if len(labels) <= _FEW_ROWS else _MANY_LABELS
    return [literal(x, width, lines) for x in labels]


def height_of_rows(labels: Sequence[str], further: float = 0) -> float:
    is_wrapped = any("\n" in x for x in row_labels(labels))
    pitch = 0.32 if is_wrapped else 0.2 if len(labels) + further <= _FEW_ROWS else 0.145
    return 1.1 + pitch * (min(len(labels), MOST_LABELS) + further)


def places_of(count: int) -> tuple[np.ndarray, slice]:
    """Return where rows lie, from 0 on, and which have labels. Many rows close up."""
    every = math.ceil(count / MOST_LABELS) or 1
    return np.arange(count) * min(MOST_LABELS / max(count, 1), 1), slice(None, None, every)


def name_rows(ax: Axes, places: Sequence[float], labels: Sequence[str], last: float) -> float:
    """Label the rows from the top, in a font that fits the axes, and return its size."""
    labels = row_labels(labels)
    lines = max((x.count("\n") + 1 for x in labels), default=1)
    room = 72 * ax.bbox.height / ax.figure.dpi / (last + 1.6) / lines
    size = min(FontProperties(size="small").get_size_in_points(), room)
    ax.set_yticks(places, labels, fontsize=size)
    ax.tick_params("y", length=0, right=False)
    ax.tick_params("y", which="minor", left=False, right=False)
    ax.set_ylim(last + 0.8, -0.8)
    return size


def legend_above(ax: Axes) -> None:
    ax.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        borderaxespad=0.1,
        columnspacing=1.2,
        handletextpad=0.5,
    )
