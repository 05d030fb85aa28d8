"""Users' files and the shipped examples, as text."""

from importlib import resources
from importlib.resources.abc import Traversable
from os import PathLike
from pathlib import Path

from bs4 import UnicodeDammit

from dubio.errors import InputError

EXAMPLE_PREFIX = "example:"
PDG_PREFIX = "pdg:"
MAX_FILE_BYTES = 2**21


def examples() -> dict[str, Traversable]:
    """Return the shipped data sets and studies, by name."""
    files = sorted(resources.files("dubio.examples").iterdir(), key=lambda file: file.name)
    return {Path(file.name).stem: file for file in files if file.name.endswith((".csv", ".toml"))}


def suffix(source: str | PathLike[str]) -> str:
    """Return the ending of a file's name, or of a shipped example's, in lower case."""
    return Path(_located(source).name).suffix.lower()


def read_text(source: str | PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the text of a file, or of the shipped example `example:NAME`."""
    try:
        with _located(source).open("rb") as stream:
            content = stream.read(max_bytes + 1)
    except OSError as problem:
        raise InputError(f"{source}: {problem.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{source}: larger than the limit of {max_bytes // 2**20} MiB")
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def _located(source: str | PathLike[str]) -> Traversable:
    if not (isinstance(source, str) and source.startswith(EXAMPLE_PREFIX)):
        return Path(source)
    name, known = source.removeprefix(EXAMPLE_PREFIX), examples()
    if name not in known:
        raise InputError(f"{source}: no such example; choose from {', '.join(known)}")
    return known[name]
