"""Users' files and the shipped examples, as text."""

from importlib import resources
from importlib.resources.abc import Traversable
from os import PathLike
from pathlib import Path

from bs4 import UnicodeDammit

from dubio.errors import InputError

EXAMPLE_PREFIX = "example:"
MAX_FILE_BYTES = 2**21


def examples() -> dict[str, Traversable]:
    """Return the shipped data sets and studies, by name."""
    files = sorted(resources.files("dubio.examples").iterdir(), key=lambda file: file.name)
    return {Path(file.name).stem: file for file in files if file.name.endswith((".csv", ".toml"))}


def read_text(source: str | PathLike[str]) -> str:
    """Return the text of a file, or of the shipped example `example:NAME`."""
    file: Traversable = Path(source)
    if isinstance(source, str) and source.startswith(EXAMPLE_PREFIX):
        name, known = source.removeprefix(EXAMPLE_PREFIX), examples()
        if name not in known:
            raise InputError(f"{source}: no such example; choose from {', '.join(known)}")
        file = known[name]
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as problem:
        raise InputError(f"{source}: {problem.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
