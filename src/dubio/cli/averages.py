"""The command `dubio averages`. JAX is imported inside it, so that help is instant."""

from typing import Annotated

import typer

from dubio.cli.options import AsJson, Doubt, Epsilon, Seed


def averages(
    source: Annotated[
        str, typer.Argument(help='A table with a column "group", or pdg for the whole Review.')
    ],
    epsilon: Epsilon = None,
    cl: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.6827,
    doubt: Doubt = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Show the N most changed.")] = 20,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Give those N their intervals calibrated by toys.")
    ] = False,
    seed: Seed = 0,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save every average as CSV.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Average each group in SOURCE, and rank where errors on errors change the answer most."""
    from dubio.cli import cache
    from dubio.cli.commands import print_report, progress_console
    from dubio.combining.ranking import averages as averaged
    from dubio.io import outputs
    from dubio.report.averages import averages_csv, averages_report, averages_text

    if csv is not None:
        outputs.require_output(csv, [".csv"], [source])
    cache.enable()
    console = progress_console()
    with console.status("Averaging." + " Calibrating takes seconds for each." * calibrate):
        found = averaged(
            source, epsilon=epsilon, doubt=doubt, cl=cl, calibrate=top * calibrate, seed=seed
        )
    if csv is not None:
        outputs.write(csv, averages_csv(found))
    print_report(averages_report(found, source, cl, seed), as_json, lambda x: averages_text(x, top))
