"""The command `dubio solar`. JAX is imported inside it, so that help is instant."""

from typing import Annotated

import typer

from dubio.cli.options import AsJson


def solar(
    inputs: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Your own inputs: a folder, or its TOML file."),
    ] = None,
    copy_inputs: Annotated[
        str | None, typer.Option(metavar="DIR", help="Copy the shipped inputs here, and stop.")
    ] = None,
    conversion: Annotated[
        str, typer.Option(metavar="sterile|active|both", help="What lost neutrinos turn into.")
    ] = "both",
    epsilon: Annotated[
        float, typer.Option(help="The error on the flux errors and on each systematic error.")
    ] = 0.0,
    energies: Annotated[
        str | None, typer.Option(metavar="E,E,...", help="Where to give p, in MeV.")
    ] = None,
    cl: Annotated[float, typer.Option(help="The probability of the intervals.")] = 0.6827,
    draws: Annotated[
        int | None, typer.Option(help="For each chain. [default: until R-hat is below 1.01]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the chains.")] = 0,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the bands of p: PNG, PDF or SVG.")
    ] = None,
    plot_sensitivity: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw each experiment's sensitivity.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Infer the survival probability p of solar neutrinos at each energy, as Prosper does."""
    from dubio.cli import run_solar

    if copy_inputs is not None:
        run_solar.copy(copy_inputs)
        return
    pictures = plot, plot_sensitivity
    run_solar.analyse(inputs, conversion, epsilon, energies, cl, draws, seed, *pictures, as_json)
