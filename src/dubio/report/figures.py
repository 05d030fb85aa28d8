"""What all figures share: their style, users' text, and saving. Matplotlib loads on first use."""

import contextlib
import io
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dubio.io.outputs import PathName, require_output, write
from dubio.report.text import printable

PICTURES = (".png", ".pdf", ".svg")

# Okabe and Ito's colours, which readers with any common colour blindness tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#666666"

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[*COLOURS, GREY]})",
    "axes.formatter.min_exponent": 3,  # 0.4 on a logarithmic axis, not 4 × 10⁻¹
    "axes.formatter.use_mathtext": True,
    "axes.formatter.useoffset": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.titlesize": "medium",
    "legend.fontsize": "small",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
    "svg.hashsalt": "dubio",
    "text.parse_math": True,
    "text.usetex": False,
    "xtick.direction": "in",
    "ytick.direction": "in",
}
_UNDATED = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply dubio's style to what is drawn inside; use as `with styled():` or `@styled()`."""
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        yield


def literal(text: str, width: int | None = None, lines: int = 2) -> str:
    """Return users' text so that it is drawn as typed under `styled`, wrapped to any `width`."""
    text = printable(text)
    if width is not None:
        head, tail = text[: width * lines], text[-(width // 3) :]  # labels often differ at the end
        while len(text) > width * lines or len(textwrap.wrap(text, width)) > lines:
            head = head[:-1]
            text = f"{head}…{tail}"
        text = "\n".join(textwrap.wrap(text, width))
    return text.replace("$", r"\$")


def require_picture(path: PathName | None, inputs: Iterable[PathName] = ()) -> None:
    """Refuse a picture that cannot be saved, before a long run and not after it."""
    if path is not None:
        require_output(path, PICTURES, inputs)


@styled()
def rendered(figure: Any, ending: str) -> bytes:
    """Return the file of a figure, which is the same each time."""
    stream = io.BytesIO()
    figure.savefig(stream, format=ending[1:], metadata=_UNDATED.get(ending))
    return stream.getvalue()


def save(figure: Any, path: PathName) -> None:
    require_picture(path)
    write(path, rendered(figure, Path(path).suffix.lower()))
