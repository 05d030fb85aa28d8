"""What the Hamiltonian samplers share. The chains are on the last axis of every array."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dubio.numerics.precision import Array, namespace

DIVERGENT = 1000.0  # a rise in the energy


def by_chain(is_taken: Array, new: Any, old: Any) -> Any:
    """Return the pytree that is `new` in the chains where it `is_taken`, and else `old`."""
    return jax.tree.map(
        lambda x, y: jnp.where(lax.broadcast_to_rank(is_taken, x.ndim), x, y), new, old
    )


def acceptance(rises: Array) -> Array:
    """Return the mean chance that proposals with these rises in the energy are taken."""
    xp = namespace(rises)
    return xp.exp(-xp.maximum(rises, 0.0)).mean()
