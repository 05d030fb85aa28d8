"""The command `dubio combine`. JAX is imported inside it, so that help is instant."""

from typing import Annotated

import typer

from dubio.cli.options import AsJson, DataFile, Doubt, Epsilon, PlotFile, Seed


def combine(
    file: DataFile,
    epsilon: Epsilon = None,
    cl: Annotated[float, typer.Option(help="The confidence level.")] = 0.6827,
    doubt: Doubt = None,
    seed: Seed = 0,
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
    plot: PlotFile = None,
    kind: Annotated[
        str | None,
        typer.Option(
            metavar="KIND,...",
            help="What to plot: measurements, likelihood, posterior, epsilon, correlation, impacts "
            "or pulls. [default: measurements]",
        ),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Save one page with the input, results and plots."),
    ] = None,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Save the results, with every digit.")
    ] = None,
    latex: Annotated[
        str | None, typer.Option(metavar="FILE.tex", help="Save the tables for a paper.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Combine the measurements in FILE, by every method."""
    from dubio.cli import run_combine

    settings = {"epsilon": epsilon, "cl": cl, "doubt": doubt, "seed": seed, "toys": toys}
    outputs = {"plot": plot, "report": report, "csv": csv, "latex": latex}
    run_combine.combine(
        file,
        as_json,
        outputs,
        kind,
        scan_epsilon,
        scan_correlation,
        hierarchical=hierarchical,
        **settings,
    )
