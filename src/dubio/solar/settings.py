"""The schema of solar.toml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from dubio.io.schema import Schema
from dubio.solar.physics import MAX_ENERGY

_Name = Annotated[str, Field(min_length=1, max_length=60)]
_File = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
_Energy = Annotated[float, Field(ge=1e-3, le=MAX_ENERGY)]
_Charge = Annotated[int, Field(ge=0, le=100)]
_Error = Annotated[float, Field(ge=0, le=1)]


class SourceSettings(Schema):
    name: _Name
    flux: Annotated[float, Field(gt=0, le=1e20)]
    relative_error: _Error
    exponents: dict[str, Annotated[float, Field(ge=-1e3, le=1e3)]] = Field(default_factory=dict)
    spectrum: _File | None = None
    endpoint: _Energy | None = None
    daughter_charge: _Charge | None = None
    lines: Annotated[list[_Energy], Field(min_length=1, max_length=20)] | None = None
    weights: list[_Error] | None = None

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if [self.spectrum, self.endpoint, self.lines].count(None) != 2:
            raise ValueError('give exactly one of "spectrum", "endpoint" and "lines"')
        if (self.endpoint is None) != (self.daughter_charge is None):
            raise ValueError('"endpoint" and "daughter_charge" go together')
        if self.lines is None and self.weights is None:
            return self
        weights = [1.0] if self.weights is None else self.weights
        if len(weights) != len(self.lines or ()) or abs(sum(weights) - 1) > 0.01:
            raise ValueError('give one of the "weights" for each of the "lines", with a sum of 1')
        return self


class TargetSettings(Schema):
    name: _Name
    cross_section: _File
    threshold: _Energy
    ground_state_below: _Energy | None = None
    daughter_charge: _Charge | None = None

    @model_validator(mode="after")
    def _has_a_whole_ground_state(self) -> Self:
        if (self.ground_state_below is None) != (self.daughter_charge is None):
            raise ValueError('"ground_state_below" and "daughter_charge" go together')
        return self


class RecoilSettings(Schema):
    name: _Name
    table: _File
    resolution: Annotated[
        list[Annotated[float, Field(ge=-10, le=10)]], Field(min_length=3, max_length=3)
    ]


class Settings(Schema):
    title: str = ""
    notes: list[str] = Field(default_factory=list)
    rates: _File
    recoil: RecoilSettings
    target: Annotated[list[TargetSettings], Field(min_length=1, max_length=12)]
    model_errors: dict[str, _Error] = Field(default_factory=dict)
    source: Annotated[list[SourceSettings], Field(min_length=1, max_length=12)]

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        experiments = [*(x.name for x in self.target), self.recoil.name]
        for kind, names in (
            ("sources", [x.name for x in self.source]),
            ("targets or detectors", [x.casefold() for x in experiments]),
        ):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f'two {kind} are named "{repeated[0]}"')
        for source in self.source:
            if unknown := [x for x in source.exponents if x not in self.model_errors]:
                raise ValueError(
                    f'source "{source.name}" has an exponent for "{unknown[0]:.40}", which is not '
                    "in [model_errors]"
                )
        return self
