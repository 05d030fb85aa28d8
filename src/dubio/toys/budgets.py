"""How many toys a model can afford, from its shape alone."""

from typing import NamedTuple

from dubio.model.correlated import Correlated
from dubio.model.independent import Model
from dubio.model.system import lane_count
from dubio.numerics.batching import on_cpu, rows_within

GROUPS = 24  # of toys, whose spread gives a Monte Carlo error; it divides every costly block
_MICROSECONDS = 20e6  # for the toys at one point


class Budget(NamedTuple):
    block: int  # toys to bootstrap together
    most: float  # toys at one point
    is_costly: bool  # whether a control variate is cheap beside a toy


def budget_of(model: Model) -> Budget:
    """The costs are rough ones for a CPU core. They set limits, and so are the same everywhere."""
    size = model.size
    if isinstance(model, Correlated):
        shared = sum(not source.per_measurement for source in model.doubted)
        scales = shared + size * (len(model.doubted) - shared)
        is_diagonal = model.known_covariance is None and all(
            x.per_measurement for x in model.sources
        )
        algebra = 0.0 if is_diagonal else size**2 * (2.5e-4 * size + 1.1e-4 * shared)
        (parameters,) = model.parameter_shape or (1,)
        cost = 40 * (0.1 + 0.01 * scales + 2e-3 * size * parameters**2 + algebra)
        lanes = lane_count(size, scales)
        block = GROUPS * -(-(4 if on_cpu() else 1) * lanes // GROUPS)
        return Budget(block, min(max(_MICROSECONDS / cost, 1000.0), 2**22), True)
    block = 408 if on_cpu() else GROUPS * rows_within(2**19 // GROUPS, size)
    most = max(2**24 * min(1.0, (16 / size) ** 2), 2**20)  # a toy's cost grows as N²
    if model.stat is None:
        return Budget(block, most, size > 16)
    return Budget(block, most / 4, True)
