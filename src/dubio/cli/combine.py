"""The command `dubio combine`. JAX is imported inside it, so that help is instant."""

from typing import Annotated

import typer

from dubio.cli.options import AsJson


def combine(
    file: Annotated[str, typer.Argument(help="A CSV or TOML file, or example:NAME.")],
    epsilon: Annotated[
        float | None, typer.Option(help="The error on each error. [default: the file's, else 0.5]")
    ] = None,
    cl: Annotated[float, typer.Option(help="The confidence level.")] = 0.6827,
    doubt: Annotated[
        str | None,
        typer.Option(metavar="total|syst", help="The errors to doubt. [default: syst, if given]"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="The seed of the toys.")] = 0,
    toys: Annotated[
        int | None, typer.Option(min=1, help="The most toys at one point. [default: by size]")
    ] = None,
    scan_epsilon: Annotated[
        str | None, typer.Option(metavar="E,E,...", help="Repeat the headline at these ε.")
    ] = None,
    scan_correlation: Annotated[
        str | None,
        typer.Option(metavar="SOURCE=R,R,...", help="Repeat it at these correlations of a source."),
    ] = None,
    hierarchical: Annotated[
        bool,
        typer.Option(
            "--hierarchical",
            help="Add the hierarchical methods: ε learnt from the data, and an added variance.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Combine the measurements in FILE, by every method."""
    from dubio.cli import commands

    scans = {"epsilons": scan_epsilon, "correlations": scan_correlation}
    settings = {"epsilon": epsilon, "cl": cl, "doubt": doubt, "seed": seed, "toys": toys}
    commands.combine(file, as_json, hierarchical=hierarchical, **settings, **scans)
