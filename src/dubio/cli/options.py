"""Options that several commands share."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with every digit.")]
PlotFile = Annotated[str | None, typer.Option(metavar="FILE", help="Save a plot: PNG, PDF or SVG.")]
