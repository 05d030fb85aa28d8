"""A study's results, from its merged shards."""

import dataclasses
import operator
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any, NamedTuple, Self

import jax
from scipy.sparse import csr_array

from dubio.errors import InputError
from dubio.inference.tail import TailSums, tail_from
from dubio.model.independent import Independent, Model
from dubio.numerics.precision import evaluate
from dubio.study.folder import Folder
from dubio.study.plan import Plan
from dubio.study.shards import Record, status_name, toy_columns
from dubio.study.tally import Tally

Row = dict[str, Any]
_DENSE_POINTS = 64  # a larger grid keeps its histograms sparse, which is slower and smaller


class Replay(NamedTuple):
    model: Model | None  # the experiment that the methods saw, if there are any
    tail_model: Model | None  # the one that counted for the tail, if there is one
    row: Row  # as a shard with a row for each toy has it


@dataclasses.dataclass(frozen=True)
class StudyResults:
    """Each table is a list of rows, which `pandas.DataFrame` takes."""

    plan: Plan = dataclasses.field(repr=False)
    tallies: dict[int, Tally] = dataclasses.field(repr=False)  # by grid point
    finished_shards: int
    environments: list[dict[str, str]]  # the devices and versions that made them
    damaged: list[str] = dataclasses.field(default_factory=list)  # files that were left out
    strays: list[str] = dataclasses.field(default_factory=list)  # no shards, but pandas reads them

    @classmethod
    def merged(cls, plan: Plan, records: Iterable[Record]) -> Self:
        tallies: dict[int, Tally] = {}
        finished, environments = 0, []
        for record in records:
            shard, tally = plan.shard(record.index), Tally.from_stored(record.tally)
            if len(plan.grid) > _DENSE_POINTS:
                tally.histograms = csr_array(tally.histograms)
            if tallies.setdefault(shard.point, tally) is not tally:
                tallies[shard.point].merge(tally)
            finished += 0 < shard.toys <= record.toys
            if record.environment not in environments:
                environments.append(record.environment)
        return cls(plan, dict(sorted(tallies.items())), finished, environments)

    @property
    def is_finished(self) -> bool:
        return self.finished_shards == self.plan.shard_count

    @property
    def results(self) -> list[Row]:
        """Coverage, bias and width. A failed experiment covers nothing."""
        rows = []
        for row, tally, (method, _, level) in self._cells(range(1)):
            row["coverage"], row["coverage_error"] = tally.fraction(
                tally.accepted[method, 0, level]
            )
            row["bias"], row["bias_error"] = tally.median_estimate(method)
            rows.append(row | {"median_width": tally.median_width(method, level)})
        return rows

    @property
    def power(self) -> list[Row]:
        """How often each alternative is rejected. A failed experiment rejects nothing."""
        rows = []
        for row, tally, place in self._cells(range(1, len(self.plan.tested))):
            power, error = tally.fraction(
                max(tally.toys - row["failed"] - tally.accepted[place], 0)
            )
            alternative = self.plan.tested[place[1]]
            rows.append(row | {"alternative": alternative, "power": power, "power_error": error})
        return rows

    @property
    def tails(self) -> list[Row]:
        """The chance that q at the true value reaches each threshold."""
        rows = []
        for point, tally in self.tallies.items():
            for q, sums in zip(self.plan.study.tail or (), tally.tails.T, strict=True):
                found = {k: x.item() for k, x in vars(evaluate(tail_from, TailSums(*sums))).items()}
                found |= {"failed": int(found["failed"]), "status": status_name(found["status"])}
                rows.append(self._labels(point) | {"q": q, "toys": tally.toys} | found)
        return rows

    @property
    def failures(self) -> list[Row]:
        """How many toys had each status but "converged", and the first of them, to replay."""
        return [
            self._labels(point)
            | {"method": method, "tested": tested, "status": status_name(status)}
            | {"count": count, "first_toys": toys}
            for point, tally in self.tallies.items()
            for (method, tested, status), (count, toys) in sorted(tally.troubles.items())
        ]

    def report(self) -> dict[str, Any]:
        """Return what `dubio study --json` prints."""
        tables = {name: getattr(self, name) for name in ("results", "power", "tails", "failures")}
        shards = {"finished": self.finished_shards, "total": self.plan.shard_count}
        return tables | {
            "settings": self.plan.contents["settings"],
            "size": len(self.plan.data["model"]["values"]),
            "doubt": self.plan.data["doubt"],
            "shards": shards | {"damaged": self.damaged, "strays": self.strays},
            "environments": self.environments,
        }

    def plot(self, file: str | PathLike[str] | None = None) -> Any:
        """Return a Matplotlib figure of the coverage, the power and the tails, and save it."""
        from dubio.report.study_plot import study_figure

        return study_figure(self.report(), file)

    def _repr_html_(self) -> str:
        from dubio.report.markup import for_notebook
        from dubio.report.study import study_sections

        return for_notebook(study_sections(self.report()))

    def replay(self, toy: int, point: int = 0) -> Replay:
        """Draw one toy of a grid point again, and put the methods to it."""
        plan = self.plan
        for name, index, count in (("toy", toy, plan.study.toys), ("point", point, len(plan.grid))):
            if not (hasattr(index, "__index__") and 0 <= operator.index(index) < count):
                raise InputError(f"{name} is {index!r}; give a whole number from 0 to {count - 1}")
        with jax.enable_x64(True):
            part = plan.experiments(point, toy, 1)
            row = {name: x[0].item() for name, x in toy_columns(plan, part).items()}
            is_tilted = plan.study.sampling == "importance"
            models = (
                _only_row(part.models()) if plan.methods else None,
                _only_row(part.models(is_tilted)) if plan.study.tail else None,
            )
        return Replay(*models, self._labels(point) | row)

    def _labels(self, point: int) -> Row:
        return {"point": point} | self.plan.grid[point].settings

    def _cells(self, tested: range) -> Iterator[tuple[Row, Tally, tuple[int, int, int]]]:
        for point, tally in self.tallies.items():
            for method, name in enumerate(self.plan.methods):
                for level, cl in enumerate(self.plan.study.cl):
                    for value in tested:
                        counts = {"toys": tally.toys, "failed": int(tally.failed[method, value])}
                        row = self._labels(point) | {"method": name, "cl": cl} | counts
                        yield row, tally, (method, value, level)


def open_study(folder: str | PathLike[str]) -> StudyResults:
    """Return the results of the shards in a folder of `dubio study --out`, finished or not."""
    opened, damaged = Folder.open(folder), []

    def records() -> Iterator[Record]:
        for index in opened.indices():
            if record := opened.read(index):
                yield record
            else:
                damaged.append(opened.file(index).name)

    merged = StudyResults.merged(opened.plan, records())
    return dataclasses.replace(merged, damaged=damaged, strays=opened.strays())


def _only_row(toys: Model) -> Model:
    """Return the one model of a batch, in NumPy arrays, which stay in float64."""
    toys = jax.device_get(toys)
    if isinstance(toys, Independent):
        return jax.tree.map(operator.itemgetter(0), toys)
    sources = tuple(
        dataclasses.replace(x, quoted_scale=x.quoted_scale.reshape(-1)) for x in toys.sources
    )
    return dataclasses.replace(toys, values=toys.values[0], sources=sources)
