"""The commands. JAX is imported inside them, so that help is instant."""

import gc
import sys
from typing import Annotated

import typer

from dubio.cli.scan import scan
from dubio.errors import InputError

app = typer.Typer(
    help="Combine measurements whose errors are themselves uncertain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with every digit.")]
PlotFile = Annotated[str | None, typer.Option(metavar="FILE", help="Save a plot: PNG, PDF or SVG.")]


@app.command()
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


@app.command()
def study(
    config: Annotated[str, typer.Argument(help="A TOML file, or example:NAME.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep the shards here, and resume from them.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="Use N local Dask workers.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use the Dask cluster at this address.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run job I of an array of N jobs.")
    ] = None,
    plot: PlotFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure coverage, power and tail probabilities with pseudo-experiments."""
    from dubio.cli import studies

    studies.study(config, out, workers, scheduler, shard, plot, as_json)


@app.command()
def summary(
    folder: Annotated[str, typer.Argument(help="The folder of dubio study --out.")],
    plot: PlotFile = None,
    as_json: AsJson = False,
) -> None:
    """Show the results in a study's FOLDER, finished or not."""
    from dubio.cli import studies

    studies.summary(folder, plot, as_json)


@app.command()
def replay(
    source: Annotated[str, typer.Argument(help="A study's folder, or its TOML file.")],
    toy: Annotated[int, typer.Argument(help="The toy's index, from 0.")],
    point: Annotated[int, typer.Option(help="The grid point's index, from 0.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Draw one toy of a study again, and show its data and results."""
    from dubio.cli import studies

    studies.replay(source, toy, point, as_json)


@app.command()
def examples(
    name: Annotated[str | None, typer.Argument(help="The example to print.")] = None,
) -> None:
    """List the shipped data sets and studies, or print one."""
    from dubio.io import files, schema

    if name is not None:
        typer.echo(
            files.read_text(files.EXAMPLE_PREFIX + name.removeprefix(files.EXAMPLE_PREFIX)),
            nl=False,
        )
        return
    listed = []
    for source in (files.EXAMPLE_PREFIX + known for known in files.examples()):
        entries = schema.parse_toml(source) if files.suffix(source) == ".toml" else {}
        first_comment = files.read_text(source).partition("\n")[0].removeprefix("# ")
        command = f"dubio {schema.command_for(entries) or 'combine'} {source}"
        listed.append(f"{command:42} # {entries.get('title', first_comment)}")
    typer.echo("\n".join(sorted(listed)))


app.command()(scan)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # importing JAX makes many objects and little garbage
    try:
        app()
    except InputError as problem:
        from dubio.report.text import plain

        sys.exit(f"dubio: {plain(str(problem))}")
    finally:
        gc.freeze()  # spares a last collection on the way out
