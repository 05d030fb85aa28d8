"""Kernels over flat, concrete rows."""

from typing import Any

import jax
import numpy as np

from dubio.numerics.batching import Kernel, over_batch


def over_rows(kernel: Kernel, rows: tuple[Any, ...], **options: Any) -> Any:
    """Do as `over_batch`, with NumPy results, and with no second program for a single row.

    Searches shrink to one row now and then, and a block costs far less than compiling.
    """
    size = len(jax.tree.leaves(rows)[0])
    if size == 1:
        rows = jax.tree.map(lambda x: x.repeat(2, 0), rows)
    found = over_batch(kernel, (max(size, 2),), rows, **options)
    return jax.tree.map(lambda x: np.asarray(x)[:size], found)
