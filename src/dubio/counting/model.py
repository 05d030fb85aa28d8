"""Prosper's cross-section example: n ~ Poisson(σ × efficiency × luminosity + background)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dubio.counting.inputs import checked, checked_events, checked_mean, together
from dubio.model.checks import require_choice, require_law
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent
from dubio.model.terms import Terms, make_terms
from dubio.numerics.precision import Array

NUISANCES = ("background", "efficiency", "luminosity")
MAX_EPSILON = 1.0
_FINEST_ERROR = 1e-9  # relative; a finer one is dropped, as rounding would swamp it
_WIDEST_ERROR = 2.0  # relative, for a factor


class Data(NamedTuple):
    """An experiment as the kernels see it: the two factors are in units of their nominal values.

    The last axis of all but the count is that of NUISANCES. An error of zero fixes a value.
    """

    observed: Array
    values: Array
    errors: Array
    epsilon: Array

    def taken(self, index: Any) -> "Data":
        return Data(*(x[index] for x in self))


def constraints(values: Array, errors: Array, epsilon: Array) -> Terms:
    """Return the likelihood's terms for the measured values. A fixed value gives no deviance."""
    is_free = errors > 0
    law = ErrorOnError.tree_unflatten(None, (epsilon**2, 0 * epsilon + 1))
    return make_terms(Independent(values, errors + ~is_free, law, is_free, None))


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """A batch of counting experiments; build it with `experiment`."""

    data: Data  # with one flat batch axis
    exposure: np.ndarray  # efficiency × luminosity, in the shape of the batch

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.exposure.shape

    def against(self, **arrays: np.ndarray) -> tuple[Any, ...]:
        """Return flat data, the exposure and the flat arrays, after broadcasting them all."""
        index = np.arange(self.exposure.size).reshape(self.batch_shape)
        index, *others = together(experiment=index, **arrays)
        flat = (x.ravel() for x in others)
        return self.data.taken(index.ravel()), np.asarray(self.exposure.ravel()[index]), *flat


def experiment(
    count: Any,
    *,
    background: Any = 0.0,
    background_error: Any = 0.0,
    efficiency: Any = 1.0,
    efficiency_error: Any = 0.0,
    luminosity: Any = 1.0,
    luminosity_error: Any = 0.0,
    eoe: ErrorOnError | Mapping[str, ErrorOnError] | None = None,
) -> Experiment:
    """Return an experiment whose three nuisance parameters have Gaussian measurements.

    Errors are absolute. `eoe` doubts them all, or those that a mapping names, as in
    `{"background": law}`. All numbers broadcast, and form a batch.
    """
    laws = eoe if isinstance(eoe, Mapping) else dict.fromkeys(() if eoe is None else NUISANCES, eoe)
    for name, law in laws.items():
        require_choice("a key of eoe", name, NUISANCES)
        require_law("eoe", law)
    given = {"count": checked_events("count", count)}
    pairs = (background, background_error), (efficiency, efficiency_error)
    for name, pair in zip(NUISANCES, (*pairs, (luminosity, luminosity_error)), strict=True):
        given |= _measurement(name, *pair, laws.get(name) or ErrorOnError.from_epsilon(0.0))
    observed, *columns = together(**given)
    values, errors, epsilon = (np.stack(columns[i::3], -1).reshape(-1, 3) for i in range(3))
    units = np.where([False, True, True], values, 1.0)
    errors = np.where(errors > _FINEST_ERROR * np.maximum(values, units), errors, 0.0)
    data = Data(observed.ravel(), values / units, errors / units, epsilon * (errors > 0))
    return Experiment(data, units.prod(1).reshape(observed.shape))


def checked_measurement(
    name: str, value: Any, error: Any, labels: tuple[str, str]
) -> tuple[np.ndarray, ...]:
    """Return the value and error of a nuisance parameter, which messages call by the `labels`."""
    if name == "background":
        return checked_mean(labels[0], value), checked_mean(labels[1], error)
    remedy = "give a positive value, from 1e-100 to 1e100"
    value = checked(labels[0], value, lambda x: (x >= 1e-100) & (x <= 1e100), remedy)
    error = checked(labels[1], error, lambda x: x >= 0, "give zero or a positive error")
    value, error = together(**dict(zip(labels, (value, error), strict=True)))
    remedy = f"give an absolute error, of at most twice the {name}"
    checked(labels[1], error, lambda x: x <= _WIDEST_ERROR * value.reshape(x.shape), remedy)
    return value, error


def checked_epsilon(name: str, epsilon: Any) -> np.ndarray:
    remedy = f"a counting experiment takes ε from 0 to {MAX_EPSILON:g}"
    return checked(name, epsilon, lambda x: (x >= 0) & (x <= MAX_EPSILON), remedy)


def _measurement(name: str, value: Any, error: Any, law: ErrorOnError) -> dict[str, np.ndarray]:
    label = f"{name}_error"
    value, error = checked_measurement(name, value, error, (name, label))
    epsilon = checked_epsilon("epsilon", law.epsilon)
    error, scale = together(**{label: error, "eoe": np.asarray(law.variance_scale)})
    return {name: value, label: error * np.sqrt(scale), f"the {name}'s eoe": epsilon}
