"""Files that dubio writes: checked before the computation, and replaced whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from dubio.errors import InputError
from dubio.io.files import EXAMPLE_PREFIX, STANDARD_INPUT, examples

PathName = str | os.PathLike[str]
UNFINISHED = ".dubio-{}.tmp"  # a write in progress; Parquet readers skip a name with a dot first


def files_behind(source: PathName) -> list[PathName]:
    """Return the files that reading a source reads, which no output may replace."""
    if source == STANDARD_INPUT:
        return ["/dev/stdin"]
    if isinstance(source, str) and source.startswith(EXAMPLE_PREFIX):
        return [str(x) for x in examples().values()]
    return [os.path.abspath(source)]


def require_output(path: PathName, endings: Sequence[str], inputs: Iterable[PathName] = ()) -> None:
    """Refuse a file that cannot be written, or that is one of the `inputs` under any name."""
    if Path(path).suffix.lower() not in endings:
        raise InputError(f"cannot write {path}: give it a name that ends in {', '.join(endings)}")
    try:
        target = Path(os.path.realpath(path))
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: its folder does not exist")
        if target.exists():
            if not target.is_file():
                raise InputError(f"cannot write {path}: it exists, and is not a file")
            files = (x for source in inputs for x in files_behind(source))
            if any(os.path.exists(x) and target.samefile(x) for x in files):
                raise InputError(f"cannot write {path}: it is an input; choose another name")
            target.open("ab").close()
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as problem:
        raise InputError(f"cannot write {path}: {problem.strerror}") from None


def write(path: PathName, content: str | bytes) -> None:
    """Write a file, text as UTF-8. If that fails, an earlier file of that name is left as it is."""
    content = content.encode() if isinstance(content, str) else content
    try:
        write_whole(Path(os.path.realpath(path)), content)
    except OSError as problem:
        raise InputError(f"cannot write {path}: {problem.strerror}") from None


def write_whole(path: Path, content: bytes, is_new: bool = False) -> None:
    """Write atomically. A file that `is_new` gives way to one that another run has just made."""
    scratch = path.with_name(UNFINISHED.format(uuid.uuid4().hex))
    try:
        with scratch.open("xb") as stream:
            with contextlib.suppress(OSError):  # there is no earlier file, or no modes
                shutil.copymode(path, scratch)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if is_new:
            with contextlib.suppress(OSError):  # it exists, or this file system has no links
                os.link(scratch, path)
        if not (is_new and path.exists()):
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
