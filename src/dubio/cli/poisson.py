"""The command `dubio poisson`. JAX is imported inside it, so that help is instant."""

from typing import Annotated, Any

import typer

from dubio.cli.options import AsJson

# For `app.command`, so that a negative count is refused as a count, and not as an option.
SETTINGS: dict[str, Any] = {"ignore_unknown_options": True}

_Error = Annotated[str, typer.Option(metavar="X", help="Its error: absolute, or as in 5%.")]
_Epsilon = Annotated[
    float | None, typer.Option(metavar="E", help="The ε of that error alone. [default: --epsilon]")
]


def poisson(
    count: Annotated[str, typer.Argument(help="The number of events seen.")],
    background: Annotated[
        str, typer.Option(metavar="B", help="The expected number of background events.")
    ] = "0",
    background_error: _Error = "0",
    background_epsilon: _Epsilon = None,
    efficiency: Annotated[
        str, typer.Option(metavar="F", help="The fraction of the signal that is counted.")
    ] = "1",
    efficiency_error: _Error = "0",
    efficiency_epsilon: _Epsilon = None,
    luminosity: Annotated[
        str, typer.Option(metavar="L", help="The luminosity; results are in its inverse unit.")
    ] = "1",
    luminosity_error: _Error = "0",
    luminosity_epsilon: _Epsilon = None,
    epsilon: Annotated[
        float, typer.Option(metavar="E", help="The relative error on all three errors, up to 1.")
    ] = 0.0,
    cl: Annotated[float, typer.Option(help="The level of the intervals and limits.")] = 0.9,
    coverage: Annotated[
        bool, typer.Option("--coverage", help="Also find each method's coverage.")
    ] = False,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Plot that coverage: PNG, PDF or SVG.")
    ] = None,
    toys: Annotated[
        int, typer.Option(min=100, max=100_000, metavar="N", help="Toys for each coverage point.")
    ] = 2000,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For toys.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Give intervals and upper limits for a signal or cross section, from a COUNT of events."""
    from dubio.cli.commands import print_report
    from dubio.cli.run_poisson import report_of
    from dubio.report.counts import counts_text
    from dubio.report.counts_plots import coverage_figure
    from dubio.report.figures import require_picture, save

    require_picture(plot)
    typed = {
        "background": (background, background_error, background_epsilon),
        "efficiency": (efficiency, efficiency_error, efficiency_epsilon),
        "luminosity": (luminosity, luminosity_error, luminosity_epsilon),
    }
    wanted_toys = toys if coverage or plot is not None else None
    report = report_of(count, typed, epsilon, cl, seed, wanted_toys)
    print_report(report, as_json, counts_text)
    if plot is not None:
        save(coverage_figure(report), plot)
