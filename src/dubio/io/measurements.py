"""A file of measurements, in any format, as a model with its labels and notes."""

import dataclasses
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.fitting.asymmetric import at_fitted_errors, derived_at_fitted_errors
from dubio.io.assembly import Epsilon, assemble
from dubio.io.contents import (
    DOUBTS,
    Contents,
    Prediction,
    groups_of,
    require_usable_errors,
    what_is_doubted,
)
from dubio.io.files import Readable, name_of
from dubio.io.formats import read_contents
from dubio.model.checks import require_choice
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Model
from dubio.model.variations import with_total_doubted


@dataclasses.dataclass(frozen=True)
class Measurements:
    labels: list[str]
    upper: Model  # with every upper error
    lower: Model | None  # with every lower error; None if no error is asymmetric
    doubt: str  # what was doubted
    epsilon: Epsilon  # shared by all that is doubted; else by row, or by doubted source
    parameters: list[str]  # empty for a plain average
    title: str
    unit: str
    caveats: list[str]
    groups: dict[str, list[int]]
    predictions: list[Prediction]
    by_source: tuple[Model, Model] | None = None  # both sides, before their totals were doubted

    def model(self) -> Model:
        """Return the model, with any asymmetric error taken at the fitted point."""
        if self.lower is None:
            return self.upper
        if self.by_source is None:
            return at_fitted_errors(self.upper, self.lower)
        law = ErrorOnError.from_epsilon(self.epsilon)
        return derived_at_fitted_errors(*self.by_source, lambda x: with_total_doubted(x, law))


def read(source: str | PathLike[str], *, epsilon: Any = None, doubt: str | None = None) -> Model:
    """Return the model for a file, standard input as `-`, `example:NAME` or `pdg:ID`.

    A file is a table (text or xlsx), TOML, a HEPData table, or YAML of gvm-combinations.
    ε is `epsilon`, else the file's, else 0.5. It applies to the systematic errors where the file
    separates them, and with `doubt="total"` to the total errors.

    >>> read("example:kaon-mass").size
    6
    """
    return read_measurements(source, epsilon=epsilon, doubt=doubt).model()


def read_measurements(
    source: Readable, *, epsilon: Any = None, doubt: str | None = None
) -> Measurements:
    return read_at_epsilons(source, [epsilon], doubt=doubt)[0]


def read_at_epsilons(
    source: Readable, epsilons: Sequence[Any], *, doubt: str | None = None
) -> list[Measurements]:
    """Return the measurements at each ε, from one reading. None is the source's own."""
    if doubt is not None:
        require_choice("doubt", doubt, DOUBTS)
    contents = read_contents(source)
    require_usable_errors(contents)
    return [_measurements(name_of(source), contents, x, doubt) for x in epsilons]


def _measurements(source: str, contents: Contents, epsilon: Any, doubt: str | None) -> Measurements:
    try:
        doubt = what_is_doubted(doubt, contents.separates_syst)
        upper, epsilon_used = assemble(contents, 0, epsilon, doubt)
        lower = assemble(contents, 1, epsilon, doubt).model if contents.is_asymmetric else None
        by_source = None
        if lower and doubt == "total" and contents.is_correlated and contents.separates_syst:
            up, down = (assemble(contents, side, epsilon, "syst").model for side in (0, 1))
            by_source = up, down
    except InputError as problem:
        raise InputError(f"{source}: {problem}") from None
    return Measurements(
        labels=[row.label for row in contents.rows],
        upper=upper,
        lower=lower,
        doubt=doubt,
        epsilon=epsilon_used,
        parameters=contents.parameters,
        title=contents.title,
        unit=contents.unit,
        caveats=contents.caveats,
        groups=groups_of(contents.rows),
        predictions=[_with_epsilon(prediction, epsilon) for prediction in contents.predictions],
        by_source=by_source,
    )


def _with_epsilon(prediction: Prediction, epsilon: Any) -> Prediction:
    """The caller's ε replaces that of a doubted prediction too, so that 0 trusts everything."""
    if epsilon is None or np.ndim(epsilon) or not prediction.epsilon:
        return prediction
    return dataclasses.replace(prediction, epsilon=float(epsilon))
