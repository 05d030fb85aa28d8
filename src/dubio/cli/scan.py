"""The command `dubio scan`. JAX is imported inside it, so that help is instant."""

import math
from typing import Annotated

import typer

from dubio.cli.options import DataFile

_AXIS = "LOW:HIGH:COUNT"


def scan(
    file: DataFile,
    shapes: Annotated[
        str, typer.Option(metavar=_AXIS, help="The k, even in the logarithm; or a list, K,K,...")
    ] = "0.25:25:64",
    rates: Annotated[str, typer.Option(metavar=_AXIS, help="The λ, likewise.")] = "0.1:25:64",
    lower: Annotated[float, typer.Option(help="A physical bound on μ.")] = -math.inf,
    upper: Annotated[float, typer.Option(help="A physical bound on μ.")] = math.inf,
    prior: Annotated[
        str | None, typer.Option(metavar="MEAN,STD", help="A Gaussian prior. [default: flat]")
    ] = None,
    cl: Annotated[float, typer.Option(help="The probability of the intervals.")] = 0.6827,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw heat maps: PNG, PDF or SVG.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every point.")] = False,
) -> None:
    """Scan the posterior of FILE over the gamma law's shape k and rate λ, on the total errors."""
    from dubio.cli.commands import print_report
    from dubio.cli.run_scan import report_of
    from dubio.report.figures import require_picture
    from dubio.report.scan import save_heat_maps, scan_text

    require_picture(plot, [file])
    report = report_of(file, shapes, rates, lower, upper, prior, cl)
    print_report(report, as_json, scan_text)
    if plot is not None:
        save_heat_maps(report, plot)
