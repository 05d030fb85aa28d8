"""From the options of `dubio combine` to its text and files."""

from collections.abc import Sequence
from typing import Any

from dubio.cli import cache
from dubio.cli.commands import listed_numbers, print_report, progress_console
from dubio.combining.verb import MAX_SCAN_POINTS, Settings, combination_of
from dubio.errors import InputError
from dubio.io.outputs import require_output
from dubio.report.combination import combination_text
from dubio.report.figures import PICTURES

_PLOTTED_EPSILONS = "0,0.1,0.2,0.3,0.5,0.7,1"
_ENDINGS = {"plot": PICTURES, "report": (".html", ".htm"), "csv": (".csv",), "latex": (".tex",)}


def combine(
    file: str,
    as_json: bool,
    outputs: dict[str, str | None],
    kind: str | None,
    epsilons: str | None,
    correlations: str | None,
    **options: Any,
) -> None:
    """`outputs` holds the file, if any, of each option that writes one."""
    paths = {option: path for option, path in outputs.items() if path is not None}
    kinds = _kinds(kind, "plot" in paths, correlations is not None)
    if epsilons is None and "epsilon" in kinds:
        epsilons = _PLOTTED_EPSILONS
    settings = Settings(
        scan_epsilon=listed_numbers("--scan-epsilon", epsilons, MAX_SCAN_POINTS),
        scan_correlation=_correlations(correlations),
        **options,
    )
    if settings.toys is None:
        cache.favour_compiling()
    reading = settings.read(file)
    for option, path in paths.items():
        require_output(path, _ENDINGS[option], reading.files)
    cache.enable()
    console = progress_console()
    with console.status("Combining. A new shape of file first compiles, for a minute or so."):
        result = combination_of(reading, settings, cache.stored)
    problems = []
    try:
        print_report(result.report, as_json, combination_text)
    finally:  # a closed pipe loses no file, and one failed file no other
        for option, path in paths.items():
            try:
                with console.status(f"Writing the {option}."):
                    result.save(path, *(kinds if option == "plot" else ()))
            except InputError as problem:
                problems.append(str(problem))
    if problems:
        raise InputError("; ".join(problems))


def _correlations(text: str | None) -> dict[str, Sequence[float]]:
    if text is None:
        return {}
    name, _, listed = text.rpartition("=")
    if not name:
        raise InputError(f"--scan-correlation is {text!r}; name the source, as in syst=0,0.5,1")
    return {name: listed_numbers("--scan-correlation", listed, MAX_SCAN_POINTS)}


def _kinds(text: str | None, has_plot: bool, has_correlations: bool) -> list[str]:
    if text is None:
        return []
    if not has_plot:
        raise InputError("--kind needs --plot, the file to draw in")
    from dubio.plots.layout import require_kinds

    kinds = [x.strip().lower() for x in text.split(",")]
    require_kinds(kinds)
    if "correlation" in kinds and not has_correlations:
        raise InputError("--kind correlation needs --scan-correlation, as in syst=0,0.5,1")
    return kinds
