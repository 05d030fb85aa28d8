"""A study's folder: a manifest and one file for each shard.

A file appears whole or not at all, and a shard's name fixes its toys. So any number of runs may
share a folder without locks: at worst, two of them compute the same shard.
"""

import contextlib
import dataclasses
import json
import os
import re
import time
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self

from dubio.errors import InputError
from dubio.io.outputs import UNFINISHED, write_whole
from dubio.study.plan import UNBINDING, Plan
from dubio.study.shards import FORMAT, Record, decoded, environment
from dubio.study.stored_model import are_alike

# Parquet readers skip names that begin with an underscore or a dot.
MANIFEST = "_manifest.json"
_ABANDONED_SECONDS = 3600
_SHARD = re.compile(r"shard-(\d{8}|[1-9]\d{8,})\.parquet")


@dataclasses.dataclass(frozen=True)
class Folder:
    path: Path
    plan: Plan

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Self:
        """Return an existing folder, with the plan of its manifest."""
        folder = cls(Path(path), _planned(_manifest(Path(path)), Path(path)))
        study = folder.plan.study.model_copy(update={"toys": folder._toys_at_least(folder.plan)})
        return cls(folder.path, Plan(study, folder.plan.data))

    @classmethod
    def prepare(cls, path: str | PathLike[str], plan: Plan, is_size_free: bool) -> Self:
        """Make the folder, or check that it holds this study, and then take its data from it."""
        path = Path(path)
        with _reported(path):
            path.mkdir(parents=True, exist_ok=True)
            if not (path / MANIFEST).exists():
                cls(path, plan)._begin()
            manifest = _manifest(path)
            stored = _planned(manifest, path)
            _require_same(path, stored, plan, is_size_free)
            own = {name: getattr(plan.study, name) for name in UNBINDING}
            if (toys := cls(path, stored)._toys_at_least(plan)) != stored.study.toys:
                manifest["settings"]["toys"] = toys
                write_whole(path / MANIFEST, json.dumps(manifest, indent=1).encode())
        for file in path.glob(UNFINISHED.format("*")):
            with contextlib.suppress(OSError):
                if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    file.unlink()
        return cls(path, Plan(stored.study.model_copy(update=own), stored.data))

    def _toys_at_least(self, asked: Plan) -> int:
        """Return the toys asked for, or as many as the last shards reach if that is more."""
        last = filter(None, map(self.read, self.indices()[-len(self.plan.grid) :]))
        return max([asked.study.toys, *(self.plan.shard(x.index).first + x.toys for x in last)])

    def _begin(self) -> None:
        plan = self.plan
        # Shards that have lost their manifest must be this study's. A run that began at the same
        # moment writes its manifest before any shard, and that one then decides.
        try:
            next(filter(None, map(self.read, self.indices())), None)
        except InputError:
            if not (self.path / MANIFEST).exists():
                raise
        manifest = {"format": FORMAT, "study": plan.identity, "seed": plan.study.seed}
        manifest |= {"environment": environment(), **plan.contents}
        write_whole(self.path / MANIFEST, json.dumps(manifest, indent=1).encode(), is_new=True)

    def file(self, index: int) -> Path:
        return self.path / f"shard-{index:08d}.parquet"

    def indices(self) -> list[int]:
        return sorted(int(found[1]) for found in map(_SHARD.fullmatch, self._visible()) if found)

    def strays(self) -> list[str]:
        return sorted(name for name in self._visible() if not _SHARD.fullmatch(name))

    def _visible(self) -> list[str]:
        with _reported(self.path):
            return [name for name in os.listdir(self.path) if not name.startswith(("_", "."))]

    def read(self, index: int) -> Record | None:
        """Return a shard's record, or None if it is missing, damaged or a copy of another."""
        file = self.file(index)
        try:
            record = decoded(file.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as problem:
            raise InputError(f"{file}: {problem.strerror}") from None
        if record and (record.format, record.study) != (FORMAT, self.plan.identity):
            raise InputError(f"{file}: it belongs to another study; move it out of the folder")
        return record if record and record.index == index else None

    def write(self, record: Record, content: bytes) -> None:
        """Store a shard, unless a longer run has already stored more of its toys."""
        stored = self.read(record.index)
        if stored is None or stored.toys < record.toys:
            with _reported(self.path, " The finished shards are kept, and a new run resumes."):
                write_whole(self.file(record.index), content)


def _manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path}: not a study's folder, as it has no {MANIFEST}")
    with _reported(path):
        content = (path / MANIFEST).read_bytes()
    try:
        manifest = json.loads(content)
        version = manifest["format"]
    except (ValueError, LookupError, TypeError):
        raise _damaged(path) from None
    if version != FORMAT:
        raise InputError(f"{path}: its format is {version!r:.20}, and this dubio reads {FORMAT}")
    return manifest


def _planned(manifest: dict[str, Any], path: Path) -> Plan:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        plan = Plan.from_contents(manifest)
        if plan.identity == manifest["study"]:
            return plan
    raise _damaged(path)


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path / MANIFEST}: damaged or edited; delete it, and run the same study on the folder"
    )


def _require_same(path: Path, stored: Plan, plan: Plan, is_size_free: bool) -> None:
    old, new = stored.study.model_dump(), plan.study.model_dump()
    free = (*UNBINDING, "shard_toys") if is_size_free else UNBINDING
    changes = [
        f'"{name}" is {old[name]!r:.40} there and {new[name]!r:.40} here'
        for name in old
        if name not in free and old[name] != new[name]
    ]
    if changes or not are_alike(stored.data, plan.data):
        raise InputError(
            f"{path}: it holds another study ({'; '.join(changes) or 'the data differ'}). "
            'Only "toys" may change; choose another folder'
        )


@contextlib.contextmanager
def _reported(path: Path, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise InputError(f"{path}: {problem.strerror}.{remedy}") from None
