"""Run a kernel for one dataset over a batch, whichever kind the model is."""

import functools
from collections.abc import Hashable
from typing import Any, TypeAlias

import jax
import numpy as np

from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model, checked_parameters
from dubio.model.system import System, over_systems, system_of, with_batch_axis
from dubio.numerics.batching import Kernel, each_row, over_batch
from dubio.numerics.precision import Array

Data: TypeAlias = Independent | System


def data_of(
    model: Model, parameters: Any = None, *, is_repeated: bool = False
) -> tuple[Any, Array, int]:
    """Return the arrays with the tested parameters last, the new order, and how many are tested.

    `is_repeated` appends an axis of length 1 to the batch axes.
    """
    tested = checked_parameters(model, parameters)
    order = np.array([*(i for i in checked_parameters(model, None) if i not in tested), *tested])
    if not isinstance(model, Correlated):
        return jax.tree.map(lambda x: x[..., None, :], model) if is_repeated else model, order, 1
    system = system_of(model)
    system = system.with_rows(design=system.rows.design[..., order])
    return with_batch_axis(system) if is_repeated else system, order, len(tested)


def over_datasets(
    kernel: Kernel,
    data: Data,
    batch: tuple[int, ...],
    arguments: tuple[Any, ...] = (),
    *,
    block: int = 1,
    **options: Any,
) -> Any:
    """Apply `kernel(dataset, *arguments, **options)` to each row. A system has L = 1."""
    if isinstance(data, System):
        return over_systems(_one_system(kernel), data, batch, arguments, **options)
    rows = (data.broadcast_to(batch), *arguments)
    return over_batch(_each_model(kernel), batch, rows, block=block, **options)


_each_model = functools.cache(each_row)


@functools.cache
def _one_system(kernel: Kernel) -> Kernel:
    def block_kernel(system: System, *arguments: Any, **options: Hashable) -> Any:
        result = kernel(system, *jax.tree.map(lambda x: x[0], arguments), **options)
        return jax.tree.map(lambda x: x[None], result)

    return block_kernel
