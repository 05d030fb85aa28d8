"""A study's TOML file."""

import itertools
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import pydantic
from pydantic import BeforeValidator, Field

from dubio.errors import InputError
from dubio.inference.interval import LEVELS_REMEDY, MAX_CALIBRATED_SIZE, is_calibratable
from dubio.io.files import EXAMPLE_PREFIX
from dubio.io.measurements import DEFAULT_EPSILON, read_measurements
from dubio.io.schema import Schema, load, validated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import MAX_MEASUREMENTS
from dubio.toys.ensembles import MAX_TOYS
from dubio.toys.variates import MAX_EPSILON

Method = Literal["weighted_mean", "pdg", "wilks", "bartlett", "posterior", "toys"]


def _as_axis(entry: Any) -> Any:
    return entry if isinstance(entry, list) else [entry]


def _as_count(entry: Any) -> Any:
    """Take 1e6, which TOML reads as a float, for the whole number that it is."""
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


_Positive = Annotated[float, Field(gt=0)]
_Axis = (BeforeValidator(_as_axis), Field(min_length=1))
_Epsilons = Annotated[list[Annotated[float, Field(ge=0, le=MAX_EPSILON)]], *_Axis]
_Shapes = Annotated[list[Annotated[float, Field(ge=0.25 / MAX_EPSILON**2)]], *_Axis]
_Rates = Annotated[list[_Positive], *_Axis]
_Levels = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], *_Axis]
_Methods = Annotated[list[Method], *_Axis]


class GridPoint(NamedTuple):
    settings: dict[str, float]  # as the user wrote them, for the results
    truth: ErrorOnError
    assumed: ErrorOnError


class Study(Schema):
    errors: Annotated[list[_Positive], Field(min_length=1, max_length=MAX_MEASUREMENTS)] | None = (
        None
    )
    data: str | None = None
    doubt: Literal["total"] | None = None
    epsilon: _Epsilons | None = None
    shape: _Shapes | None = None
    rate: _Rates | None = None
    assumed_epsilon: _Epsilons | None = None
    ensemble: Literal["cowan", "dagostini"] = "cowan"
    methods: _Methods = Field(list(get_args(Method)))
    cl: _Levels = Field([0.6827])
    toys: Annotated[int, BeforeValidator(_as_count), Field(ge=1, le=MAX_TOYS)] = 10_000
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.errors is None) == (self.data is None):
            raise ValueError('give either "errors" or "data"')
        if (self.shape is None) != (self.rate is None) or (self.shape and self.epsilon):
            raise ValueError('give either "epsilon", or "shape" with "rate"')
        if "toys" in self.methods:
            if not all(map(is_calibratable, self.cl)):
                raise ValueError(f'"cl": {LEVELS_REMEDY}')
            if len(self.errors or ()) > MAX_CALIBRATED_SIZE:
                raise ValueError(f'"errors": toys calibrate {MAX_CALIBRATED_SIZE} at most')
        return self

    def grid(self) -> list[GridPoint]:
        truths = [
            ({"epsilon": 0.5 / k**0.5, "shape": k, "rate": rate}, ErrorOnError(k, rate))
            for k, rate in itertools.product(self.shape or (), self.rate or ())
        ] or [
            ({"epsilon": epsilon}, ErrorOnError.from_epsilon(epsilon))
            for epsilon in self.epsilon or [DEFAULT_EPSILON]
        ]
        if self.assumed_epsilon is None:
            return [GridPoint(s | {"assumed_epsilon": s["epsilon"]}, law, law) for s, law in truths]
        return [
            GridPoint(
                settings | {"assumed_epsilon": assumed}, law, ErrorOnError.from_epsilon(assumed)
            )
            for (settings, law), assumed in itertools.product(truths, self.assumed_epsilon)
        ]


def load_study(source: str) -> Study:
    """Return the study in a file, with its `data` replaced by the errors found there."""
    study = load(Study, source, "study")
    if study.data is None:
        return study
    is_example = study.data.startswith(EXAMPLE_PREFIX)
    data = read_measurements(
        study.data if is_example else Path(source).parent / study.data, doubt=study.doubt
    )
    resolved = study.model_dump(exclude_none=True, exclude={"data"}) | {
        "errors": data.errors.tolist()
    }
    if study.epsilon is None and study.shape is None:
        if data.epsilon.ndim:
            raise InputError(
                f'{source}: {study.data} has an ε for each row; give one "epsilon" here'
            )
        resolved["epsilon"] = float(data.epsilon)
    return validated(Study, resolved, source)
