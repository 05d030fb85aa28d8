"""A source of systematic error, and the tidying of its correlation matrix."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import lax

from dubio.errors import InputError
from dubio.model.checks import common_shape, require, require_choice, require_law
from dubio.model.gamma import ErrorOnError
from dubio.numerics.precision import Array, as_floats, is_traced, namespace

_COEFFICIENTS = {"none": 0.0, "full": 1.0}
_COUNTED_EIGENVALUE = 1e-3
_LISTED_ENTRIES = 3


def static(default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A systematic error with the quoted covariance U_ij = shifts_i × correlation_ij × shifts_j.

    `correlation` is "none", "full", one coefficient or a matrix. With no `eoe`, or ε = 0, the
    source is known exactly. Otherwise one unknown scale multiplies all of U; or, with
    `per_measurement` or an ε for each, every measurement of an uncorrelated source has its own.
    `rank` replaces the count of independent biases, which is part of Cowan's model.
    """

    name: str = dataclasses.field(metadata={"static": True})
    shifts: Any
    correlation: Any
    eoe: ErrorOnError | None = None
    _: dataclasses.KW_ONLY
    per_measurement: bool = static(False)
    rank: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.correlation, str):
            require_choice(f"the correlation of {self.name!r}", self.correlation, _COEFFICIENTS)
            object.__setattr__(self, "correlation", _COEFFICIENTS[self.correlation])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Component:
    """A source as a model holds it. It has n scales: 1, or N if they are per measurement."""

    shifts: Array  # (..., N)
    correlation: Array | None  # (..., N, N); None if the scales are per measurement
    eoe: ErrorOnError  # (..., 1) or (..., n)
    rank: Array  # (..., n)
    quoted_scale: Array  # multiplies U; Cowan's toys vary it, and share the rest
    name: str = static()
    is_doubted: bool = static()
    has_own_rank: bool = static()

    @property
    def per_measurement(self) -> bool:
        return self.correlation is None

    @property
    def unit_covariance(self) -> Array:
        """U at a quoted scale of 1, or its diagonal if the scales are per measurement."""
        xp = namespace(self)
        shifts = xp.asarray(self.shifts)
        if self.correlation is None:
            return shifts**2
        return product(shifts[..., :, None], shifts[..., None, :], self.correlation)

    def as_source(self) -> Source:
        shifts = product(self.shifts, namespace(self).asarray(self.quoted_scale) ** 0.5)
        return Source(
            self.name,
            shifts,
            0.0 if self.correlation is None else self.correlation,
            self.eoe if self.is_doubted else None,
            per_measurement=self.per_measurement,
            rank=self.rank[..., 0] if self.has_own_rank else None,
        )


def aligned(*arrays: Array) -> list[Array]:
    """Return the arrays at one rank, so that they combine where rank promotion is forbidden."""
    xp = namespace(arrays)
    arrays = tuple(map(xp.asarray, arrays))
    rank = max(x.ndim for x in arrays)
    return [x[(None,) * (rank - x.ndim)] for x in arrays]


def product(*arrays: Array) -> Array:
    first, *others = aligned(*arrays)
    for other in others:
        first = first * other
    return first


def total(*arrays: Array) -> Array:
    return sum(aligned(*arrays))


def joined(parts: list[Array], axis: int, empty: tuple[int, ...]) -> Array:
    """Concatenate arrays whose batch axes broadcast. With none, the shape is `empty`."""
    if not parts:
        return np.zeros(empty)
    xp, batch = namespace(parts), np.broadcast_shapes(*(x.shape[:axis] for x in parts))
    spread = (
        x if x.shape[:axis] == batch else xp.broadcast_to(x, (*batch, *x.shape[axis:]))
        for x in parts
    )
    return xp.concatenate(list(spread), axis)


def stacked(sources: list[Component], size: int) -> Array:
    """Return the `unit_covariance` of sources that have one scale each, as (..., S, N, N)."""
    shifts = joined([x.shifts for x in sources], -1, (0,))
    shifts = shifts.reshape(*shifts.shape[:-1], len(sources), size)
    matrices = joined([x.correlation for x in sources], -2, (0, size))
    matrices = matrices.reshape(*matrices.shape[:-2], len(sources), size, size)
    return product(shifts[..., :, None], shifts[..., None, :], matrices)


def rounding_of(matrix: Array) -> float:
    """Return the size below which an eigenvalue of a correlation matrix is only rounding."""
    return 64 * matrix.shape[-1] * float(np.finfo(matrix.dtype).eps)


def frozen(array: Array) -> Array:
    return lax.stop_gradient(array) if is_traced(array) else np.asarray(array)


def restricted(matrix: Array, is_kept: Array, diagonal: float) -> Array:
    """Return the matrix with its other rows and columns replaced by `diagonal` × the identity."""
    xp = namespace(matrix, is_kept)
    matrix, left, right, filler = aligned(
        matrix, is_kept[..., :, None], is_kept[..., None, :], diagonal * xp.eye(matrix.shape[-1])
    )
    return xp.where(left & right, matrix, filler)


def ever_used(mask: Array, batch: tuple[int, ...]) -> Array:
    """Return which measurements count in any row that shares an array of this batch shape."""
    mask = mask.any(tuple(range(mask.ndim - 1 - len(batch))))
    shared = tuple(axis for axis in range(-mask.ndim, -1) if batch[axis + 1] == 1)
    return mask.any(shared, keepdims=True)


def eigenvalues(matrix: Array) -> Array:
    """Return them in ascending order, counting an entry that is not finite as zero."""
    xp = namespace(matrix)
    return xp.linalg.eigvalsh(frozen(xp.where(xp.isfinite(matrix), matrix, 0.0)))


def symmetrised(matrix: Array, owner: str, labels: list[str], scale: Any = 1) -> tuple[Array, Any]:
    """Return the mean of a matrix and its transpose, and notes on the entries that differed."""
    notes = []
    if not is_traced(matrix) and matrix.ndim == 2:
        pairs = np.argwhere(np.triu(np.abs(matrix - matrix.T) > 1e-9 * scale))
        notes = [
            f"{owner} is not symmetric: it has {matrix[i, j]:.6g} for ({labels[i]}, {labels[j]}) "
            f"and {matrix[j, i]:.6g} for ({labels[j]}, {labels[i]}). Their mean is used."
            for i, j in pairs[:_LISTED_ENTRIES]
        ]
        if len(pairs) > _LISTED_ENTRIES:
            notes.append(f"{owner} has {len(pairs) - _LISTED_ENTRIES} more such pairs.")
    return (matrix + matrix.mT) / 2, notes


def require_entries(
    owner: str, matrix: Array, is_valid: Array, labels: list[str], remedy: str
) -> None:
    if not is_traced(matrix, is_valid) and is_valid.ndim == 2 and not is_valid.all():
        i, j = np.argwhere(~is_valid)[0]
        raise InputError(f"{owner} is {matrix[i, j]:.12g} for ({labels[i]}, {labels[j]}); {remedy}")


def component(source: Source, mask: Array, labels: list[str]) -> tuple[Component, Array, list[str]]:
    """Return a checked source, whether it is valid in each row of a batch, and notes."""
    if not isinstance(source, Source):
        raise InputError(f"a source is {source!r:.60}; give dubio.Source(name, shifts, ...)")
    size, name = len(labels), f"source {source.name!r}"
    shifts = as_floats(f"the shifts of {name}", source.shifts)
    if shifts.shape[-1:] not in ((), (1,), (size,)):
        raise InputError(f"{name} has {shifts.shape[-1]} shifts; give one, or {size}")
    common_shape(**{f"the shifts of {name}": shifts.shape, "mask": mask.shape})
    xp = namespace(shifts, mask)
    shifts = xp.broadcast_to(shifts, (*shifts.shape[:-1], size))
    is_valid = ~product(~xp.isfinite(shifts), mask)
    require(f"{name}: shifts", shifts, is_valid, "give a finite shift")
    shifts = xp.where(product(xp.isfinite(shifts), ever_used(mask, shifts.shape[:-1])), shifts, 0.0)

    eoe = ErrorOnError.from_epsilon(0.0) if source.eoe is None else source.eoe
    require_law(f"the eoe of {name}", eoe)
    eoe = jax.tree.map(lambda x: namespace(x).atleast_1d(x), eoe)
    laws = eoe.epsilon_squared.shape[-1]
    if laws not in (1, size):
        raise InputError(f"{name} has {laws} values of ε; give one, or {size}")
    is_doubted = is_traced(eoe) or bool(
        np.any((eoe.epsilon_squared != 0) | (eoe.variance_scale != 1))
    )
    is_active = product(shifts != 0, mask)

    notes: list[str] = []
    if source.per_measurement or laws > 1:
        given = as_floats(f"the correlation of {name}", source.correlation)
        identity = np.eye(size) if given.shape[-2:] == (size, size) else 0
        if source.rank is not None or (not is_traced(given) and np.any(given != identity)):
            raise InputError(
                f"{name} has a scale or an ε for each measurement, which needs the "
                'correlation "none" and no rank'
            )
        correlation, are_valid, rank = None, is_valid.all(-1), is_active * 1.0
    else:
        correlation, is_in_range, notes = _matrix(source.correlation, is_active, name, labels)
        are_valid, rank = product(is_valid.all(-1), is_in_range), count_rank(correlation, is_active)
    if source.rank is not None:
        rank = as_floats(f"the rank of {name}", source.rank)
        is_count = (rank >= 1) & (rank <= size) & (rank % 1 == 0)
        require(f"the rank of {name}", rank, is_count, f"give a whole number from 1 to {size}")
        are_valid, rank = product(are_valid, is_count), rank[..., None]
    flags = {"is_doubted": is_doubted, "has_own_rank": source.rank is not None}
    return (
        Component(shifts, correlation, eoe, rank, np.ones(1), source.name, **flags),
        are_valid,
        notes,
    )


def _matrix(
    given: Any, is_active: Array, name: str, labels: list[str]
) -> tuple[Array, Array, list[str]]:
    owner, size = f"the correlation of {name}", len(labels)
    matrix = as_floats(owner, given)
    xp = namespace(matrix, is_active)
    if matrix.ndim == 0:
        require(owner, matrix, abs(matrix) <= 1, "give a coefficient from −1 to 1")
    if matrix.ndim == 0 or (matrix.shape[-2:] == (1, 1) and size > 1):
        matrix = xp.where(*aligned(np.eye(size, dtype=bool), 1.0, matrix))
    if matrix.shape[-2:] != (size, size):
        raise InputError(f"{owner} has shape {matrix.shape}; give one number, or {size} × {size}")
    common_shape(**{owner: matrix.shape[:-2], "its shifts": is_active.shape[:-1]})
    slack = rounding_of(matrix)
    is_in_range = xp.abs(restricted(matrix, is_active, 1.0)) <= 1 + slack
    require_entries(owner, matrix, is_in_range, labels, "give a coefficient from −1 to 1")
    matrix, identity = aligned(matrix, np.eye(size, dtype=bool))
    is_unit = ~product(identity & ~(abs(matrix - 1) <= 1e-6), is_active[..., None])
    require_entries(owner, matrix, is_unit, labels, "give 1 on the diagonal")
    matrix = xp.where(identity, 1.0, xp.where(abs(matrix) <= 1 + slack, matrix, 0.0))
    matrix, notes = symmetrised(matrix, f"The correlation of {name}", labels)
    return matrix, (is_in_range & is_unit).all((-2, -1)), notes


def count_rank(correlation: Array, is_active: Array) -> Array:
    counted = eigenvalues(restricted(correlation, is_active, 0.0)) > _COUNTED_EIGENVALUE
    return counted.sum(-1, keepdims=True) * 1.0


def repaired(source: Component, mask: Array, is_wanted: Array) -> Component:
    """Where wanted, clip the matrix's negative eigenvalues and restore its diagonal."""
    if source.correlation is None:
        return source
    matrix = restricted(
        source.correlation,
        product(ever_used(mask, source.correlation.shape[:-2]), source.shifts != 0),
        1.0,
    )
    xp = namespace(matrix, is_wanted)
    spectrum, axes = xp.linalg.eigh(frozen(matrix))
    is_needed = product(spectrum[..., 0] < -rounding_of(matrix), is_wanted)
    if not is_traced(is_needed) and not is_needed.any():
        return source
    clipped = (axes * xp.maximum(spectrum, 0.0)[..., None, :]) @ axes.mT
    root = xp.sqrt(xp.maximum(clipped.diagonal(0, -2, -1), 1e-30))
    change = clipped / root[..., :, None] / root[..., None, :] - frozen(matrix)
    matrix = total(source.correlation, product(is_needed[..., None, None], change))
    counted = count_rank(matrix, product(source.shifts != 0, mask))
    return dataclasses.replace(
        source, correlation=matrix, rank=source.rank if source.has_own_rank else counted
    )
