"""A user's own model: any JAX function that predicts the values of an ordinary model."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import numpy as np

from dubio.custom.curve import Curve, Layout, curve_of
from dubio.custom.maxima import Optimizer
from dubio.errors import InputError
from dubio.model.correlated import MAX_CORRELATED, MAX_PARAMETERS
from dubio.model.independent import Model, require_model
from dubio.numerics.precision import Array, evaluate, is_traced, namespace

MAX_STARTS = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CustomModel:
    """An immutable pytree; build it with `custom_model`. Only `data` has batch axes."""

    data: Model
    curve: Curve
    starts: Array  # (S, P)
    optimizer: Optimizer = dataclasses.field(metadata={"static": True})

    @property
    def values(self) -> Array:
        return self.data.values

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.data.batch_shape

    @property
    def size(self) -> int:
        """N, counting masked measurements."""
        return self.data.size

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each number among the parameters, in the order of their indices."""
        return self.curve.layout.names

    def predict(self, mu: Any) -> Array:
        """Return the prediction (..., N), for parameters that may have leading axes."""
        return evaluate(_predicted, self.curve, self.curve.layout.flattened("mu", mu))

    def with_data(self, data: Model) -> Self:
        """Return the same prediction for other measurements, as many as before."""
        _require_data(data)
        if data.size != self.size:
            raise InputError(f"data has {data.size} measurements; the prediction has {self.size}")
        return dataclasses.replace(self, data=data)


def custom_model(
    predict: Callable[[Any], Array],
    start: Any,
    data: Model,
    *,
    starts: Iterable[Any] = (),
    optimizer: Any = None,
    steps: int = 1000,
) -> CustomModel:
    """Return the model in which `predict(parameters)` is the mean of the values in `data`.

    `start` is a pytree of rough parameters, and `starts` are further ones. `data` gives the values
    and all their errors. `optimizer` is optax's, by default L-BFGS, and takes `steps` at most.

    >>> import dubio
    >>> data = dubio.independent([1.0, 2.1, 3.9], 0.1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> custom_model(lambda p: p["base"] ** np.arange(3.0), {"base": 1.5}, data).names
    ('base',)
    """
    _require_data(data)
    layout = Layout.of(start)
    if not 1 <= len(layout.names) <= MAX_PARAMETERS:
        raise InputError(f"start has {len(layout.names)} numbers; give 1 to {MAX_PARAMETERS}")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            f"optimizer is {optimizer!r}; give one of optax's, such as optax.adam(0.1)"
        )
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= 10**6:
        raise InputError(f"steps is {steps!r}; give a whole number from 1 to 1,000,000")
    curve, flat = curve_of(predict, layout, data.size), _checked_starts(layout, start, starts)
    model = CustomModel(data, curve, flat, Optimizer(optimizer, int(steps)))
    if not is_traced(curve, flat, data.mask):
        is_used = np.reshape(data.mask, (-1, data.size)).any(0)
        values = np.asarray(evaluate(_predicted, curve, flat[0]))
        if (is_bad := ~np.isfinite(values) & is_used).any():
            raise InputError(
                f"at the start, the prediction of measurement {is_bad.argmax()} is "
                f"{values[is_bad.argmax()]}; give a start where it is finite"
            )
    return model


def _require_data(data: Any) -> None:
    require_model(data)
    if data.parameter_shape:
        raise InputError("data has a design matrix; leave it out, as predict takes its place")
    if data.size > MAX_CORRELATED:
        raise InputError(f"there are {data.size} measurements; the limit is {MAX_CORRELATED}")


def _checked_starts(layout: Layout, start: Any, others: Any) -> Array:
    if isinstance(others, dict) or not isinstance(others, Iterable):
        raise InputError("starts must be a list, of pytrees that each have the form of the start")
    others = list(others)
    if len(others) > MAX_STARTS:
        raise InputError(f"there are {len(others)} starts; the limit is {MAX_STARTS}")
    rows = [layout.flattened("start", start), *(layout.flattened("starts", x) for x in others)]
    if any(row.ndim > 1 for row in rows):
        raise InputError("each of the starts must have the shapes of the start")
    flat = namespace(rows).stack(rows)
    if not is_traced(flat) and not np.isfinite(flat).all():
        name = layout.names[np.isfinite(flat).all(0).argmin()]
        raise InputError(f"a start of {name} is not finite; give a rough value")
    return flat


@jax.jit
def _predicted(curve: Curve, flat: Array) -> Array:
    values = jax.vmap(curve)(flat.reshape(-1, flat.shape[-1]))
    return values.reshape(*flat.shape[:-1], -1)
