"""What the Hamiltonian samplers share. The chains are on the last axis of every array."""

from dubio.numerics.precision import Array, namespace

DIVERGENT = 1000.0  # a rise in the energy


def acceptance(rises: Array) -> Array:
    """Return the mean chance that proposals with these rises in the energy are taken."""
    xp = namespace(rises)
    return xp.exp(-xp.maximum(rises, 0.0)).mean()
