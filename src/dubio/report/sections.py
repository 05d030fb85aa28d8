"""A report as plain text in sections, which the terminal, HTML and LaTeX each lay out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType

from dubio.report.text import plain, table


class Section(NamedTuple):
    """Nothing here is markup. A table's first column names its rows."""

    heading: str  # the terminal leaves it out
    lines: Sequence[str] = ()
    titles: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    headlines: Sequence[str] = ()


def tabulated(heading: str, titles: Iterable[str], rows: Iterable[Iterable[str]]) -> Section:
    return Section(heading, titles=list(titles), rows=[list(row) for row in rows])


def for_terminal(sections: Iterable[Section]) -> Group:
    parts: list[RenderableType] = []
    for section in sections:
        headlines = [plain(line) for line in section.headlines]
        for line in headlines:
            line.stylize("bold")
        parts += ["", *headlines, *map(plain, section.lines)]
        parts += [table(section.titles, section.rows)] if section.titles else []
    return Group(*parts[1:])
