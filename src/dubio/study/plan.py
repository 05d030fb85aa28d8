"""A study with its data, cut into shards. It depends on no file and on no machine."""

import dataclasses
import functools
import hashlib
import json
from typing import Any, NamedTuple, Self

import numpy as np

from dubio.io.contents import DEFAULT_EPSILON
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model
from dubio.model.variations import with_epsilon, with_law
from dubio.numerics.batching import on_cpu, rows_within
from dubio.study.config import MAX_LABELLED_TOYS, GridPoint, Study
from dubio.study.experiments import Experiments, inner_toy_count
from dubio.study.methods import METHODS, average
from dubio.study.stored_model import as_stored, from_stored

_MICROSECONDS_PER_SHARD = 2_000_000  # on one core, roughly
_SHARD_TOYS = 2**6, 2**22
_TAIL_COST = 3
UNBINDING = ("toys", "data")  # the settings that may change between runs on one folder


class Shard(NamedTuple):
    point: int
    first: int
    toys: int


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    study: Study  # with `shard_toys` set
    data: dict[str, Any]  # the stored model, the studied parameter, the doubt and the file's ε
    _truths: dict[int, tuple[Model, float]] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, study: Study) -> Self:
        design = study.design
        size = study.shard_toys or usual_shard_toys(study, design.model)
        settings = study.model_dump(exclude_none=True) | {"shard_toys": size}
        return cls(
            Study.model_validate(settings), design._asdict() | {"model": as_stored(design.model)}
        )

    @classmethod
    def from_contents(cls, contents: dict[str, Any]) -> Self:
        return cls(Study(**contents["settings"]), contents["data"])

    @property
    def contents(self) -> dict[str, Any]:
        return {"settings": self.study.model_dump(exclude_none=True), "data": self.data}

    @functools.cached_property
    def identity(self) -> str:
        """A digest of all that a shard's contents depend on."""
        settings = {k: x for k, x in self.contents["settings"].items() if k not in UNBINDING}
        return hashlib.sha256(
            json.dumps([settings, self.data], sort_keys=True).encode()
        ).hexdigest()

    @functools.cached_property
    def model(self) -> Model:
        return from_stored(self.data["model"])

    @functools.cached_property
    def grid(self) -> list[GridPoint]:
        return self.study.grid(self.data["epsilon"])

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(self.study.methods or ()))

    @property
    def tested(self) -> list[float]:
        """The true value, and then the alternatives."""
        return [0.0, *(self.study.alternatives or ())]

    @property
    def shard_toys(self) -> int:
        assert self.study.shard_toys is not None
        return self.study.shard_toys

    @property
    def shard_count(self) -> int:
        return len(self.grid) * -(-self.study.toys // self.shard_toys)

    def shard(self, index: int) -> Shard:
        """The grid points take turns, so that more toys only append shards."""
        turn, point = divmod(index, len(self.grid))
        first = turn * self.shard_toys
        return Shard(point, first, min(self.shard_toys, self.study.toys - first))

    @property
    def part_toys(self) -> int:
        """How many experiments are in memory together."""
        numbers = self.model.size + 4 * len(self.study.cl) * len(self.tested)
        numbers += 2 * inner_toy_count(self.study.cl) * ("toys" in self.methods)
        numbers += len(self.study.tail or ())
        numbers *= 1 if isinstance(self.model, Independent) else 4
        return rows_within(2**22 if on_cpu() else 2**26, numbers)

    def experiments(self, point: int, first: int, count: int) -> Experiments:
        """Every grid point has the same variates, so differences along it are more precise."""
        study, laws = self.study, (self.data["parameter"], self.grid[point].assumed)
        place: Any = (
            study.ensemble,
            study.seed,
            np.array(study.cl),
            first,
            count,
            "bartlett" in self.methods,
        )
        return Experiments(self._truth(point)[0], *laws, *place)

    def scale(self, point: int) -> float:
        """Return the error of the weighted mean, which is the unit of the histograms."""
        return self._truth(point)[1]

    def _truth(self, point: int) -> tuple[Model, float]:
        if point not in self._truths:
            truth, (_, law, assumed) = self.model, self.grid[point]
            if assumed is not None and isinstance(truth, Correlated) and not truth.doubted:
                truth = with_epsilon(truth, DEFAULT_EPSILON)  # marks the sources that may change
                truth = with_epsilon(truth, 0.0)
            truth = truth if law is None else with_law(truth, law)
            self._truths[point] = truth, float(average(truth)[1].flat[self.data["parameter"]])
        return self._truths[point]


def usual_shard_toys(study: Study, model: Model) -> int:
    """Return a size that takes seconds. It must not depend on `toys`, or on the machine."""
    if isinstance(model, Correlated):
        fit = 2 + 0.1 * model.size**2 + 4e-3 * model.size**3
    else:
        fit = 4e-3 * model.size * max(model.size, 10) * (1 if model.stat is None else 8)
    fits = sum(METHODS[name].cost for name in study.methods or ())
    fits = fits * (1 + len(study.alternatives or ())) + _TAIL_COST * bool(study.tail)
    toys = rows_within(int(_MICROSECONDS_PER_SHARD / fit / fits), 1)
    most = MAX_LABELLED_TOYS // 4 if study.per_toy else _SHARD_TOYS[1]
    return min(max(toys, _SHARD_TOYS[0]), most)
