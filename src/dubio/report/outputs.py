"""Files that dubio writes: checked before the computation, and replaced whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from dubio.errors import InputError
from dubio.io.files import EXAMPLE_PREFIX, STANDARD_INPUT, examples

PathName = str | os.PathLike[str]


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
    target = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".dubio-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as problem:
        raise InputError(f"cannot write {path}: {problem.strerror}") from None
