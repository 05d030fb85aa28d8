"""Options that several commands share."""

from typing import Annotated

import typer

DataFile = Annotated[
    str,
    typer.Argument(
        help="A table (CSV, TSV, text, xlsx), TOML or YAML; - for standard input; example:NAME; "
        "or pdg:ID."
    ),
]
Epsilon = Annotated[
    float | None, typer.Option(help="The error on each error. [default: the file's, else 0.5]")
]
Doubt = Annotated[
    str | None,
    typer.Option(metavar="total|syst", help="The errors to doubt. [default: syst, if given]"),
]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The seed of the toys.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with every digit.")]
PlotFile = Annotated[str | None, typer.Option(metavar="FILE", help="Save a plot: PNG, PDF or SVG.")]
