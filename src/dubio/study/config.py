"""A study's TOML file."""

import functools
import itertools
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from dubio.errors import InputError
from dubio.inference.interval import (
    LEVELS_REMEDY,
    MAX_CALIBRATED_SIZE,
    is_calibratable,
    require_calibratable,
)
from dubio.io.contents import DEFAULT_EPSILON
from dubio.io.files import is_path
from dubio.io.measurements import read_measurements
from dubio.io.schema import Schema, as_list, load, validated
from dubio.model.checks import require_choice
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import MAX_MEASUREMENTS, Independent, Model, independent
from dubio.model.variations import with_epsilon, with_total_doubted
from dubio.study.methods import METHODS
from dubio.toys.ensembles import MAX_TOYS
from dubio.toys.variates import MAX_EPSILON

DEFAULT_METHODS = ("weighted_mean", "pdg", "wilks", "bartlett", "posterior", "toys")
MAX_LABELLED_TOYS = 2**20  # in a shard that has a row for each, which is built in memory
MAX_WIDTHS = 100_000


def _as_count(entry: Any) -> Any:
    """Take 1e6, which TOML reads as a float, for the whole number that it is."""
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


_Positive = Annotated[float, Field(gt=0)]
_Axis = (BeforeValidator(as_list), Field(min_length=1))
_Epsilons = Annotated[list[Annotated[float, Field(ge=0, le=MAX_EPSILON)]], *_Axis]
_Shapes = Annotated[list[Annotated[float, Field(ge=0.25 / MAX_EPSILON**2)]], *_Axis]
_Rates = Annotated[list[_Positive], *_Axis]
_Levels = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], *_Axis]
_Methods = Annotated[list[Literal[*METHODS]], *_Axis]  # type: ignore[valid-type]
_Count = Annotated[int, BeforeValidator(_as_count)]


class GridPoint(NamedTuple):
    settings: dict[str, Any]  # as the user wrote them, for the results
    truth: ErrorOnError | None  # None keeps the data file's own
    assumed: ErrorOnError | None  # None assumes the truth


class Design(NamedTuple):
    model: Model  # its values are ignored
    parameter: int  # the one that is studied
    doubt: str
    epsilon: Any  # the file's


class Study(Schema):
    errors: Annotated[list[_Positive], Field(min_length=1, max_length=MAX_MEASUREMENTS)] | None = (
        None
    )
    stat: Annotated[list[Annotated[float, Field(ge=0)]], *_Axis] | None = None
    data: str | None = None
    parameter: str | None = None
    doubt: Literal["total", "syst"] | None = None
    epsilon: _Epsilons | None = None
    shape: _Shapes | None = None
    rate: _Rates | None = None
    assumed_epsilon: _Epsilons | None = None
    ensemble: Literal["cowan", "dagostini"] = "cowan"
    methods: _Methods | None = None
    cl: _Levels = Field([0.6827])
    alternatives: Annotated[list[float], *_Axis] | None = None
    tail: Annotated[list[Annotated[float, Field(ge=0)]], *_Axis] | None = None
    sampling: Literal["importance", "plain"] | None = None
    toys: Annotated[_Count, Field(ge=1, le=MAX_TOYS)] = 10_000
    widths: Annotated[_Count, Field(ge=0, le=MAX_WIDTHS)] = 1000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    shard_toys: Annotated[_Count, Field(ge=1, le=MAX_TOYS)] | None = None
    per_toy: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, table: Any) -> Any:
        """A study of the tail has no methods unless it names some."""
        if not isinstance(table, dict):
            return table
        if table.get("tail") is None:
            return {"methods": list(DEFAULT_METHODS)} | table
        return {"sampling": "importance"} | table

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.errors is None) == (self.data is None):
            raise ValueError('give either "errors" or "data"')
        if self.stat and len(self.stat) not in ((1, len(self.errors)) if self.errors else ()):
            raise ValueError('"stat" goes with "errors": give one number, or one for each')
        if self.errors and self.doubt == "syst" and not self.stat:
            raise ValueError('to doubt "syst", give "stat" beside "errors"')
        if (self.shape is None) != (self.rate is None) or (self.shape and self.epsilon):
            raise ValueError('give either "epsilon", or "shape" with "rate"')
        if self.sampling and not self.tail:
            raise ValueError('"sampling" goes with "tail"')
        if self.alternatives and not self.methods:
            raise ValueError('"alternatives" need "methods" to test them')
        if self.per_toy and (self.shard_toys or 0) > MAX_LABELLED_TOYS:
            raise ValueError(f'with "per_toy", "shard_toys" is {MAX_LABELLED_TOYS:,} at most')
        if {"toys", "profiled_epsilon", "profiled_variance"} & set(self.methods or ()):
            if not all(map(is_calibratable, self.cl)):
                raise ValueError(f'"cl": {LEVELS_REMEDY}')
            if len(self.errors or ()) > MAX_CALIBRATED_SIZE:
                raise ValueError(f'"errors": toys calibrate {MAX_CALIBRATED_SIZE} at most')
        return self

    @functools.cached_property
    def design(self) -> Design:
        """The experiment to repeat. Of an asymmetric error, it takes the working size."""
        if self.data is not None:
            data = read_measurements(self.data, doubt=self.doubt)
            return Design(data.model(), self._index(data.parameters), data.doubt, data.epsilon)
        law = ErrorOnError.from_epsilon(DEFAULT_EPSILON)
        model = independent(np.zeros_like(self.errors), self.errors, law, stat=self.stat)
        doubt = self.doubt or ("syst" if self.stat else "total")
        model = with_total_doubted(model, law) if doubt == "total" else model
        return Design(model, self._index([]), doubt, DEFAULT_EPSILON)

    def _index(self, parameters: list[str]) -> int:
        if self.parameter is not None and not parameters:
            raise InputError('"parameter" needs a "data" file with several parameters')
        if self.parameter is None and len(parameters) <= 1:
            return 0
        require_choice('"parameter"', self.parameter, parameters)
        return parameters.index(str(self.parameter))

    def grid(self, own_epsilon: Any) -> list[GridPoint]:
        """Return the grid, which has the design's `own_epsilon` if the study gives no law."""
        truths: list[tuple[dict[str, Any], ErrorOnError | None]] = [
            ({"epsilon": 0.5 / k**0.5, "shape": k, "rate": rate}, ErrorOnError(k, rate))
            for k, rate in itertools.product(self.shape or (), self.rate or ())
        ]
        truths += [({"epsilon": x}, ErrorOnError.from_epsilon(x)) for x in self.epsilon or ()]
        truths = truths or [({"epsilon": own_epsilon}, None)]
        if self.assumed_epsilon is None:
            return [
                GridPoint(s | {"assumed_epsilon": s["epsilon"]}, law, None) for s, law in truths
            ]
        return [
            GridPoint(
                settings | {"assumed_epsilon": assumed}, law, ErrorOnError.from_epsilon(assumed)
            )
            for (settings, law), assumed in itertools.product(truths, self.assumed_epsilon)
        ]


def load_study(source: str) -> Study:
    """Return the study in a file. A `data` file of whole errors and one ε is replaced by those."""
    study = load(Study, source, "study")
    resolved = study.model_dump(exclude_none=True)
    if study.data is not None and is_path(study.data):
        resolved["data"] = str(Path(source).parent / study.data)
    study = validated(Study, resolved, source)
    try:
        model, _, _, epsilon = study.design
        if "toys" in (study.methods or ()):
            require_calibratable(
                model if study.epsilon is None else with_epsilon(model, 0.5), np.array(study.cl)
            )
    except InputError as problem:
        raise InputError(f"{source}: {problem}") from None
    is_unset = study.epsilon is None and study.shape is None
    is_replaced = study.data is not None and (isinstance(epsilon, float) or not is_unset)
    if is_replaced and isinstance(model, Independent) and model.stat is None:
        resolved |= {"data": None, "errors": model.errors.tolist()}
        resolved |= {"epsilon": epsilon} if is_unset else {}
        return validated(Study, resolved, source)
    return study
