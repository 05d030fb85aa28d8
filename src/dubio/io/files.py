"""Users' files, standard input and the shipped examples, as bytes and as text."""

import codecs
import dataclasses
import functools
import os
import sys
from importlib import resources
from importlib.resources.abc import Traversable
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from bs4 import UnicodeDammit

from dubio.errors import InputError

EXAMPLE_PREFIX = "example:"
PDG_PREFIX = "pdg:"
STANDARD_INPUT = "-"
MAX_FILE_BYTES = 2**21
MAX_NESTING = 20
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # the last takes any byte, as Windows does


@dataclasses.dataclass(frozen=True)
class File:
    """A source that has been read, since a pipe cannot be read twice."""

    name: str
    suffix: str
    folder: Path
    content: bytes

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def text(self) -> str:
        if self.content in (b"", codecs.BOM_UTF8):  # on which the decoder logs a warning
            return ""
        return UnicodeDammit(self.content, user_encodings=_ENCODINGS).unicode_markup or ""

    def beside(self, name: str | Path) -> "File":
        """Return a file that this one names."""
        path = self.folder / name
        if not os.path.isfile(path):
            raise InputError(f"{self}: it names {str(path)!r}, which is not a file")
        return opened(path)


Readable = str | PathLike[str] | File


def examples() -> dict[str, Traversable]:
    """Return the shipped data sets and studies, by name."""
    files = sorted(resources.files("dubio.examples").iterdir(), key=lambda file: file.name)
    return {Path(file.name).stem: file for file in files if file.name.endswith((".csv", ".toml"))}


def is_path(source: str) -> bool:
    return source != STANDARD_INPUT and not source.startswith((EXAMPLE_PREFIX, PDG_PREFIX))


def suffix(source: str | PathLike[str]) -> str:
    """Return the ending of a file's name, or of a shipped example's, in lower case."""
    return Path(_located(source).name).suffix.lower()


def opened(source: Readable, max_bytes: int = MAX_FILE_BYTES) -> File:
    """Read a file, standard input as `-`, or the shipped example `example:NAME`."""
    if isinstance(source, File):
        return source
    name, located = name_of(source), _located(source)
    try:
        if source == STANDARD_INPUT:
            content = _drained(sys.stdin.buffer, max_bytes) if sys.stdin else b""
        else:
            with located.open("rb") as stream:
                content = stream.read(max_bytes + 1)
    except (OSError, ValueError) as problem:
        raise InputError(f"{name}: {getattr(problem, 'strerror', None) or problem}") from None
    if len(content) > max_bytes:
        raise InputError(f"{name}: larger than the limit of {max_bytes // 2**20} MiB")
    return File(name, suffix(source), Path(str(located)).parent, content)


def name_of(source: Readable) -> str:
    return "standard input" if source == STANDARD_INPUT else str(source)


def read_text(source: Readable) -> str:
    return opened(source).text


@functools.lru_cache(maxsize=1)
def _drained(stream: BinaryIO, max_bytes: int) -> bytes:
    """Keep what a stream held, for a command that reads its source again."""
    return stream.read(max_bytes + 1)


def _located(source: str | PathLike[str]) -> Traversable:
    if not (isinstance(source, str) and source.startswith(EXAMPLE_PREFIX)):
        return Path(source)
    name, known = source.removeprefix(EXAMPLE_PREFIX), examples()
    if name not in known:
        raise InputError(f"{source}: no such example; choose from {', '.join(known)}")
    return known[name]
