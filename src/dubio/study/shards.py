"""One shard: its toys are run, and become the bytes of a Parquet file.

The file's metadata holds its totals, and a checksum of the whole file. So reading a folder's totals
needs no Parquet parser, and finds any damage.
"""

import functools
import json
import platform
import zlib
from importlib import metadata
from typing import Any, NamedTuple

import jax
import numpy as np

from dubio.errors import Status
from dubio.inference.tail import TailSums
from dubio.numerics.batching import confined, devices
from dubio.study.experiments import Experiments, Fits
from dubio.study.methods import METHODS
from dubio.study.plan import Plan
from dubio.study.tally import TAIL, Tally

FORMAT = 1
_CHECKSUM = b'{"dubio_checksum": "'
_BLANK = b"0" * 8


class Record(NamedTuple):
    """What an intact shard says of itself."""

    format: int
    study: str  # the plan's identity
    index: int  # type: ignore[assignment]
    environment: dict[str, str]
    tally: dict[str, Any]

    @property
    def toys(self) -> int:
        return self.tally["toys"]


def run_shard(plan: Plan, index: int, cores: int) -> bytes:
    """Return the file. It does not depend on how many `cores` it may use."""
    shard, study, usable = plan.shard(index), plan.study, devices()
    end = shard.first + shard.toys
    with jax.enable_x64(True), confined(cores, usable[index % len(usable)]):
        tally, rows, step = Tally.empty(plan, plan.scale(shard.point)), [], plan.part_toys
        for first in range(shard.first, end, step):
            part = plan.experiments(shard.point, first, min(step, end - first))
            _add_part(tally, plan, part)
            rows += [toy_columns(plan, part)] if study.per_toy else []
        if plan.methods and shard.first < study.widths:
            count = min(end, study.widths) - shard.first
            leading = plan.experiments(shard.point, shard.first, count)
            tally.widths = np.array([METHODS[name].widths(leading) for name in plan.methods])
        record = Record(FORMAT, plan.identity, index, environment(), tally.as_stored())
    if study.per_toy:
        columns = {name: np.concatenate([x[name] for x in rows]) for name in rows[0]}
    else:
        columns = _summary_columns(plan, tally, shard.first)
    return _encoded(record, plan.grid[shard.point].settings, shard.point, columns)


def _add_part(tally: Tally, plan: Plan, part: Experiments) -> None:
    tally.toys += part.count
    for row, name in enumerate(plan.methods):
        for column, tested in enumerate(plan.tested):
            outcome = part.once(
                (name, tested), functools.partial(METHODS[name].outcome, part, tested)
            )
            tally.add_outcome(row, column, outcome)
            if tested not in plan.tested[:column]:
                tally.add_status(name, tested, outcome.status, part.first)
    if plan.study.tail:
        fits = _tail_fits(plan, part)
        tally.add_tail(fits.ratios, fits.weights, plan.study.tail)
        tally.add_status(TAIL, 0.0, fits.status, part.first)


def _tail_fits(plan: Plan, part: Experiments) -> Fits:
    if plan.study.sampling == "importance":
        return part.fits(is_tilted=True)
    return part.fits()._replace(weights=jax.numpy.ones(part.count))


def toy_columns(plan: Plan, part: Experiments) -> dict[str, np.ndarray]:
    """Return each toy's results. What a failed toy accepts is NaN."""
    columns: dict[str, Any] = {"toy": np.arange(part.first, part.first + part.count)}
    if {"wilks", "bartlett", "toys"} & set(plan.methods):
        columns["q"] = part.fits().ratios
    for name in plan.methods:
        for tested in plan.tested:
            outcome = part.once(
                (name, tested), functools.partial(METHODS[name].outcome, part, tested)
            )
            covered = np.where(np.isfinite(outcome.estimates), np.asarray(outcome.covered), np.nan)
            at = f"_at_{tested!r}" if tested else ""
            columns.setdefault(f"{name}_estimate", outcome.estimates)
            columns[f"{name}_status{at}"] = outcome.status
            for cl, each in zip(plan.study.cl, covered, strict=True):
                columns[f"{name}_covered_{cl!r}{at}"] = each
    if plan.study.tail:
        fits = _tail_fits(plan, part)
        columns |= {"tail_q": fits.ratios, "tail_weight": fits.weights, "tail_status": fits.status}
    return {name: np.asarray(x) for name, x in columns.items()}


def _summary_columns(plan: Plan, tally: Tally, first: int) -> dict[str, np.ndarray]:
    """Return a row for each method, tested value and level, and for each threshold of the tail."""
    rows: list[dict[str, Any]] = [
        {"method": plan.methods[method], "tested": plan.tested[tested], "cl": plan.study.cl[level]}
        | {"failed": tally.failed[method, tested], "accepted": accepted}
        for (method, tested, level), accepted in np.ndenumerate(tally.accepted)
    ]
    for q, sums in zip(plan.study.tail or (), map(TailSums._make, tally.tails.T), strict=True):
        rows.append({"method": TAIL, "q": q, **sums._asdict(), "failed": int(sums.failed)})
    rows = [row | {"first": first, "toys": tally.toys} for row in rows]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def _encoded(record: Record, settings: dict[str, Any], point: int, columns: dict) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    length = len(next(iter(columns.values())))
    labels = {"point": point} | {
        name: x if isinstance(x, float) else np.nan for name, x in settings.items()
    }
    table = pa.table({name: np.full(length, x) for name, x in labels.items()} | columns)
    sink = pa.BufferOutputStream()
    with parquet.ParquetWriter(sink, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        text = json.dumps({"dubio_checksum": _BLANK.decode()} | record._asdict())
        writer.add_key_value_metadata({"dubio": text})
    return sealed(sink.getvalue().to_pybytes())


def sealed(content: bytes) -> bytes:
    """Write into a file the checksum that it has while that place holds zeros."""
    before, marker, after = content.rpartition(_CHECKSUM)
    after = after[len(_BLANK) :]
    checksum = zlib.crc32(marker + _BLANK + after, zlib.crc32(before))
    return b"".join([before, marker, b"%08x" % checksum, after])


def decoded(content: bytes) -> Record | None:
    """Return a shard's record, or None if any byte of it is damaged."""
    if (start := content.rfind(_CHECKSUM)) < 0 or sealed(content) != content:
        return None
    fields = json.JSONDecoder().raw_decode(content[start:].decode("latin-1"))[0]
    return Record(*map(fields.get, Record._fields))


def environment() -> dict[str, str]:
    """Return what must be the same for two runs to agree to the last bit."""
    return _versions() | {"device": devices()[0].device_kind, "machine": platform.machine()}


@functools.cache
def _versions() -> dict[str, str]:
    names = "dubio", "jax", "jaxlib", "numpy", "scipy", "pyarrow"
    return {name: metadata.version(name) for name in names}


def status_name(code: int) -> str:
    return Status(code).name.lower()
