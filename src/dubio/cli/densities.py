"""The command `dubio densities`. JAX is imported inside it, so that help is instant."""

from typing import Annotated

import typer


def densities(
    plot: Annotated[str, typer.Option(metavar="FILE", help="The picture: PNG, PDF or SVG.")],
    epsilon: Annotated[
        str, typer.Option(metavar="E,E,...", help="The ε of Cowan's curves.")
    ] = "0.2,0.5,1",
) -> None:
    """Plot the laws of the true error for each ε: Figure 1 of Mishima and Oda."""
    from dubio.cli.commands import listed_numbers
    from dubio.plots.layout import densities_figure
    from dubio.report.figures import require_picture, save

    require_picture(plot)
    save(densities_figure(listed_numbers("--epsilon", epsilon, most=12)), plot)
