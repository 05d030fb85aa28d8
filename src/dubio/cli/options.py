"""Options that several commands share."""

from typing import Annotated

import typer

Source = Annotated[
    str,
    typer.Argument(
        help="A table (CSV, TSV, text, xlsx), TOML or YAML; - for standard input; example:NAME; "
        "or pdg:ID."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with every digit.")]
PlotFile = Annotated[str | None, typer.Option(metavar="FILE", help="Save a plot: PNG, PDF or SVG.")]
