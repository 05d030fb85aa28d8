"""How many toys a model can afford, from its shape alone."""

from typing import NamedTuple

from dubio.model.correlated import Correlated
from dubio.model.independent import Model
from dubio.model.system import LARGE_STEP, lane_count, step_cost
from dubio.numerics.batching import on_cpu, rows_within

GROUPS = 24  # of toys, whose spread gives a Monte Carlo error; it divides every costly block
_MICROSECONDS = 20e6  # for the toys at one point
_HURRIED_MICROSECONDS = 1.5e6  # for a large model, on the command line


class Budget(NamedTuple):
    block: int  # toys to bootstrap together
    most: float  # toys at one point
    is_costly: bool  # whether a control variate is cheap beside a toy
    spacing: float = 0.2  # of the points, in the coordinate of the landmarks


def budget_of(model: Model, is_hurried: bool = False) -> Budget:
    """The costs are rough ones for a CPU core. They set limits, and so are the same everywhere."""
    size = model.size
    if isinstance(model, Correlated):
        shared = sum(not source.per_measurement for source in model.doubted)
        scales = shared + size * (len(model.doubted) - shared)
        is_diagonal = model.known_covariance is None and all(
            x.per_measurement for x in model.sources
        )
        (parameters,) = model.parameter_shape or (1,)
        step = step_cost(size, scales, None if is_diagonal else shared, parameters)
        lanes = lane_count(size, scales)
        block = GROUPS * -(-(4 if on_cpu() else 1) * lanes // GROUPS)
        if step > LARGE_STEP:  # its q is nearer a parabola, and its threshold flatter
            time = _HURRIED_MICROSECONDS if is_hurried else _MICROSECONDS
            spacing = min(step / 40 + 0.2, 0.8)
            return Budget(block, max(time / (80 * step), 3.0 * block), True, spacing)
        return Budget(block, min(_MICROSECONDS / (40 * step), 2**22), True)
    block = 408 if on_cpu() else GROUPS * rows_within(2**19 // GROUPS, size)
    most = max(2**24 * min(1.0, (16 / size) ** 2), 2**20)  # a toy's cost grows as N²
    if model.stat is None:
        return Budget(block, most, size > 16)
    return Budget(block, most / 4, True)
