"""The commands. JAX is imported inside them, so that help is instant."""

import gc
import sys
from typing import Annotated

import typer

from dubio.cli.averages import averages
from dubio.cli.combine import combine
from dubio.cli.densities import densities
from dubio.cli.options import AsJson, PlotFile
from dubio.cli.poisson import SETTINGS, poisson
from dubio.cli.scan import scan
from dubio.cli.solar import solar
from dubio.errors import InputError

app = typer.Typer(
    help="Combine measurements whose errors are themselves uncertain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(combine)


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


for command in (scan, averages, densities, solar):
    app.command()(command)
app.command(context_settings=SETTINGS)(poisson)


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
