"""The keys and types of a TOML file of measurements."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from dubio.io.contents import DEFAULT_EPSILON
from dubio.io.schema import Schema, as_list
from dubio.model.correlated import MAX_CORRELATED

MAX_DEGREE = 10


def _shape_of(entry: Any) -> str:
    return "list" if isinstance(entry, list) else "table" if isinstance(entry, dict) else "number"


def _as_coefficients(entry: Any) -> Any:
    return {entry: 1.0} if isinstance(entry, str) else entry


_Name = Annotated[str, Field(min_length=1)]
_Size = Annotated[float, Field(ge=0)]


class Asymmetric(Schema):
    plus: _Size
    minus: float  # of either sign


_Error = Annotated[
    Annotated[_Size, Tag("number")] | Annotated[Asymmetric, Tag("table")],
    Discriminator(lambda entry: "table" if isinstance(entry, dict) else "number"),
]
_Shifts = Annotated[
    Annotated[float, Tag("number")]
    | Annotated[list[float], Tag("list")]
    | Annotated[dict[str, float], Tag("table")],
    Discriminator(_shape_of),
]
_Correlation = Any  # its forms depend on the labels, so `correlations.py` checks it


class MeasurementEntry(Schema):
    label: _Name | None = None
    value: float
    error: _Error | None = None
    stat: _Error | None = None
    syst: _Error | None = None
    epsilon: _Size | None = None
    group: str = ""
    measures: Annotated[dict[_Name, float], BeforeValidator(_as_coefficients)] | None = None
    x: float | None = None
    reference: str = ""
    note: str = ""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.error is not None and (self.stat, self.syst) != (None, None):
            raise ValueError('give either "error", or "stat" and "syst"')
        if self.epsilon is not None and (self.error, self.syst) == (None, None):
            raise ValueError('"epsilon" applies to "error" or "syst"; give one, or remove it')
        return self


class SourceEntry(Schema):
    name: _Name
    shifts: _Shifts
    correlation: _Correlation
    epsilon: _Size | None = None
    per_measurement: bool = False
    rank: Annotated[int, Field(ge=1, le=MAX_CORRELATED)] | None = None
    reference: str = ""
    note: str = ""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.per_measurement and (self.correlation != "none" or self.rank):
            raise ValueError('"per_measurement" needs correlation = "none", and no "rank"')
        return self


class PredictionEntry(Schema):
    label: _Name
    value: float
    error: _Size = 0.0
    epsilon: _Size = 0.0
    reference: str = ""
    note: str = ""


class Description(Schema):
    title: str = ""
    unit: str = ""
    reference: str = ""
    caveats: Annotated[list[str], BeforeValidator(as_list)] = Field([])
    epsilon: _Size = DEFAULT_EPSILON


class MeasurementFile(Description):
    polynomial: Annotated[int, Field(ge=1, le=MAX_DEGREE)] | None = None
    error_correlation: _Correlation = "none"
    stat_correlation: _Correlation = "none"
    syst_correlation: _Correlation = "none"
    measurement: Annotated[list[MeasurementEntry], BeforeValidator(as_list)] = Field([])
    source: Annotated[list[SourceEntry], BeforeValidator(as_list)] = Field([])
    prediction: Annotated[list[PredictionEntry], BeforeValidator(as_list)] = Field([])
