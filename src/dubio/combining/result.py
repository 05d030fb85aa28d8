"""A finished combination, which shows itself and writes its files."""

import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from dubio.io.outputs import PathName, require_output, write
from dubio.model.independent import Model
from dubio.report.combination import combination_sections, combination_text, results_csv
from dubio.report.figures import PICTURES, save
from dubio.report.markup import for_notebook
from dubio.report.text import WIDE, versioned_json

ENDINGS = (".html", ".htm", ".csv", ".tex", ".json", *PICTURES)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Combination:
    """`report` holds what `dubio combine --json` prints, and `model` is what was fitted."""

    report: dict[str, Any]
    model: Model
    _inputs: Sequence[PathName] = ()

    @property
    def methods(self) -> dict[str, dict[str, Any]]:
        """Each method's "value", "lower", "upper" and so on. The headline is "cowan"."""
        return self.report["methods"]

    def figure(self, *kinds: str) -> Any:
        """Return a Matplotlib figure with a row for each kind, named as in `dubio.plots`."""
        from dubio.plots.layout import figure_of

        return figure_of(self, kinds, self.report["title"])

    def save(self, path: PathName, *kinds: str) -> None:
        """Write a page, tables or `figure(*kinds)`, by the ending of `path`."""
        require_output(path, PICTURES if kinds else ENDINGS, self._inputs)
        match Path(path).suffix.lower():
            case ".html" | ".htm":
                from dubio.combining.page import page_of

                write(path, page_of(self))
            case ".csv":
                write(path, results_csv(self.report))
            case ".tex":
                from dubio.report.latex import latex_tables

                write(path, latex_tables(combination_sections(self.report)))
            case ".json":
                write(path, versioned_json(self.report) + "\n")
            case _:
                save(self.figure(*kinds), path)

    def __repr__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=WIDE, force_terminal=False, force_jupyter=False)
        console.print(combination_text(self.report))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return for_notebook(combination_sections(self.report))
