"""What is combined: a file, or a model from Python."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from dubio.errors import InputError
from dubio.io.assembly import Epsilon
from dubio.io.files import PDG_PREFIX, File, opened
from dubio.io.measurements import Measurements, read_at_epsilons
from dubio.io.outputs import PathName, files_behind
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model
from dubio.model.variations import with_epsilon
from dubio.numerics.precision import is_traced


class Reading(NamedTuple):
    name: str
    measurements: list[Measurements]  # at each ε
    files: list[PathName]  # all that were read


@dataclasses.dataclass(frozen=True)
class _WatchedFile(File):
    """A file that notes the further files that it names."""

    named: list[PathName] = dataclasses.field(default_factory=list)

    def beside(self, name: str | Path) -> File:
        self.named.append((self.folder / name).absolute())
        return super().beside(name)


def reading_of(
    source: PathName | Model, epsilons: Sequence[float | None], doubt: str | None
) -> Reading:
    """An ε of None is the source's own."""
    if isinstance(source, str) and source.startswith(PDG_PREFIX):
        return Reading(source, read_at_epsilons(source, epsilons, doubt=doubt), [])
    if isinstance(source, str | os.PathLike):
        file = _WatchedFile(**vars(opened(source)))
        found = read_at_epsilons(file, epsilons, doubt=doubt)
        return Reading(file.name, found, [*files_behind(source), *file.named])
    if not isinstance(source, Independent | Correlated):
        raise InputError(
            f"source is a {type(source).__name__}; give a file's name, or a model from "
            "dubio.independent or correlated"
        )
    if is_traced(source) or source.batch_shape or not np.all(source.mask):
        raise InputError("combine takes one dataset: no batch, no mask, and outside jit")
    model = jax.device_get(source)
    own = "total" if isinstance(model, Independent) and model.stat is None else "syst"
    if doubt is not None:
        raise InputError("a model already says what is doubted, so leave doubt out")
    models = (model if x is None else with_epsilon(model, x) for x in epsilons)
    return Reading("model", [_measurements(x, own) for x in models], [])


def _measurements(model: Model, doubt: str) -> Measurements:
    if model.batch_shape:
        raise InputError("epsilon must be one number for a model; scan_epsilon takes several")
    return Measurements(
        labels=[str(i + 1) for i in range(model.size)],
        upper=model,
        lower=None,
        doubt=doubt,
        epsilon=_epsilon_of(model),
        parameters=[f"μ{i}" for count in model.parameter_shape for i in range(count)],
        title="",
        unit="",
        caveats=[],
        groups={},
        predictions=[],
    )


def _epsilon_of(model: Model) -> Epsilon:
    def listed(epsilon: np.ndarray) -> float | list[float]:
        return epsilon.tolist() if np.ptp(epsilon) else float(epsilon[0])

    if isinstance(model, Independent):
        return listed(model.eoe.epsilon)
    by_source = {x.name: listed(x.eoe.epsilon) for x in model.doubted}
    first = next(iter(by_source.values()), 0.0)
    is_shared = isinstance(first, float) and all(x == first for x in by_source.values())
    return first if is_shared else by_source
