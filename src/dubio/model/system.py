"""A correlated model as the kernels see it: plain arrays, with the batch on the last axis.

Its K unknown scales come in one order: N for each source that has one per measurement, and then
one for each of the S others.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import Status
from dubio.model.correlated import Correlated
from dubio.model.sources import aligned, joined, product, stacked, total
from dubio.model.status import downgrade, measurement_status
from dubio.numerics.batching import Kernel, on_cpu, over_batch
from dubio.numerics.derivatives import no_second_derivative
from dubio.numerics.matrices import orthonormalise, wide_inner, with_diagonal_added
from dubio.numerics.precision import Array, is_traced, namespace

LARGE_STEP = 8.0


class Matrices(NamedTuple):
    """What many rows share. Without them, the covariance is diagonal."""

    known: Array  # (N, N)
    doubted: Array  # (S, N, N)


class Rows(NamedTuple):
    """Outside a kernel the batch axes come first; inside, one axis L comes last."""

    values: Array  # (N, L)
    design: Array  # (N, P, L); a parameter that is held fixed has a column of zeros
    mask: Array  # (N, L)
    known: Array  # (N, L), variances beside the known matrix; huge where masked
    quoted: Array  # (K, L): the variance at τ = 1, or the multiple of a shared source's matrix
    variance_scale: Array  # (K, L): the λ/k that is included in `quoted`
    doubt: Array  # (K, L): 2ε²
    rank: Array  # (K, L)


class System(NamedTuple):
    matrices: Matrices | None
    rows: Rows

    @property
    def shared_count(self) -> int:
        return 0 if self.matrices is None else self.matrices.doubted.shape[-3]

    @property
    def is_large(self) -> bool:
        """Whether a solution is too costly to try many starts for every toy. Rows must be last."""
        size, parameters = self.rows.design.shape[:2]
        shared = None if self.matrices is None else self.shared_count
        return step_cost(size, len(self.rows.rank), shared, parameters) > LARGE_STEP

    def with_rows(self, **fields: Array) -> "System":
        return System(self.matrices, self.rows._replace(**fields))

    def take(self, lanes: Array) -> "System":
        """Return these rows. A leaf with one row stands for all of them."""

        def own(x: Array) -> Array:
            return x if x.shape[-1] == 1 else jnp.take(x, lanes, -1, mode="clip")

        return System(self.matrices, jax.tree.map(own, self.rows))


_ROW_AXES = Rows(1, 2, 1, 1, 1, 1, 1, 1)


def system_of(model: Correlated) -> System:
    """Return the model's arrays, with the batch axes first. An invalid row has NaN values."""
    size, doubted = model.size, model.doubted
    certain = [source for source in model.sources if not source.is_doubted]
    full = [source for source in certain if not source.per_measurement]
    shared = [source for source in doubted if not source.per_measurement]
    matrices = None
    if model.known_covariance is not None or full or shared:
        known = np.zeros((size, size)) if model.known_covariance is None else model.known_covariance
        matrices = Matrices(total(known, stacked(full, size).sum(-3)), stacked(shared, size))

    def each_scale(field: str) -> Array:
        parts = [(operator.attrgetter(field)(x), x.per_measurement) for x in doubted]
        return joined([product(x, np.ones(size)) if is_own else x for x, is_own in parts], -1, (0,))

    own = [x.unit_covariance for x in doubted if x.per_measurement] + [np.ones(len(shared))]
    variance_scale = each_scale("eoe.variance_scale")
    xp = namespace(model.values, model.is_valid)
    variances = [x.unit_covariance for x in certain if x.per_measurement]
    # A scale exists only where there is an error to doubt, so the model changes at zero.
    variances += [
        no_second_derivative(x.shifts, x.shifts == 0)
        for x in doubted
        if x.per_measurement and is_traced(x.shifts)
    ]
    rows = Rows(
        xp.where(*aligned(model.is_valid[..., None], model.values, np.nan)),
        np.ones((size, 1)) if model.design is None else model.design,
        model.mask,
        total(np.zeros(size), *variances),
        product(joined(own, -1, ()), each_scale("quoted_scale"), variance_scale),
        variance_scale,
        2 * each_scale("eoe.epsilon_squared"),
        each_scale("rank"),
    )
    return System(matrices, rows)


def with_batch_axis(system: System) -> System:
    """Append an axis of length 1 to the batch axes."""

    def expand(x: Array, axes: int) -> Array:
        return x if x.ndim == axes else x[(..., None, *[slice(None)] * axes)]

    matrices = system.matrices and jax.tree.map(expand, system.matrices, Matrices(2, 3))
    return System(matrices, jax.tree.map(expand, system.rows, _ROW_AXES))


def step_cost(size: int, scales: int, shared: int | None, parameters: int) -> float:
    """Return the rough microseconds of one solution. `shared` is None if V is diagonal."""
    algebra = 0.0 if shared is None else size**2 * (2.5e-4 * size + 1.1e-4 * shared)
    return 0.1 + 0.01 * scales + 2e-3 * size * parameters**2 + algebra


def lane_count(size: int, scales: int = 0) -> int:
    """Return how many covariances of N = `size` to invert together."""
    if not on_cpu():
        return max(2**23 // (size**2 + 8 * scales), 8)
    return 16 * int(np.clip(1024 // size**2, 0 if size > 100 else 1, 8)) + 8


def over_systems(
    kernel: Kernel,
    system: System,
    batch: tuple[int, ...],
    arguments: tuple[Any, ...] = (),
    *,
    block: int = 1,
    blocks_per_call: int = 1,
    **options: Any,
) -> Any:
    """Apply `kernel(system, *arguments, **options)` to blocks of rows, as `over_batch` does.

    The kernel gets the system's rows on their last axis. Its arguments and results have them first.
    """

    def spread(x: Array, axes: int) -> Array:
        return namespace(x).broadcast_to(x, (*batch, *x.shape[x.ndim - axes :]))

    shared, own = system.matrices, None
    if shared is not None and (shared.known.ndim > 2 or shared.doubted.ndim > 3):
        shared, own, block = None, jax.tree.map(spread, shared, Matrices(2, 3)), 1
    rows = (own, jax.tree.map(spread, system.rows, _ROW_AXES), *arguments)
    options |= {"block": block, "blocks_per_call": blocks_per_call}
    return over_batch(_adapted(kernel), batch, rows, shared=shared, **options)


@functools.cache
def _adapted(kernel: Kernel) -> Kernel:
    def block_kernel(
        own: Any, rows: Rows, *arguments: Any, shared: Any = None, **options: Any
    ) -> Any:
        matrices = shared if own is None else jax.tree.map(lambda x: x[0], own)
        rows = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), rows)
        return kernel(System(matrices, rows), *arguments, **options)

    return block_kernel


class Centred(NamedTuple):
    """A system about its rough fit, with an orthonormal design: μ = offset + basis × β.

    The basis is upper triangular, so fixing the last few μ is fixing the last few β.
    """

    system: System
    offset: Array  # (P, L)
    basis: Array  # (P, P, L)
    inverse_basis: Array
    status: Array  # (L,)

    def to_mu(self, beta: Array) -> Array:
        return self.offset + (self.basis * beta[None]).sum(1)

    def to_beta(self, mu: Array) -> Array:
        """Return the last β for the last μ, of shape (tested, L)."""
        last = -len(mu)
        return (self.inverse_basis[last:, last:] * (mu - self.offset[last:])[None]).sum(1)


def centre(system: System) -> Centred:
    """Record each row's status, make masked and invalid entries harmless, and change the basis."""
    rows = system.rows
    variances = diagonal_of(system, rows.quoted)
    is_valid = jnp.isfinite(rows.values) & jnp.isfinite(rows.design).all(1)
    is_valid &= (variances > 0) & (variances < jnp.inf)
    status = measurement_status(rows.values.T, jnp.sqrt(variances).T, rows.mask.T, is_valid.T)
    is_law = (
        (rows.doubt >= 0) & (rows.doubt < jnp.inf) & (rows.quoted >= 0) & (rows.quoted < jnp.inf)
    )
    status = downgrade(status, (is_law | (rows.rank == 0)).all(0), Status.INVALID_INPUT)

    is_used = rows.mask & (status == Status.CONVERGED)[None]
    is_scale = is_law & (rows.rank > 0) & (status == Status.CONVERGED)[None]
    # A masked row is drowned by a variance far above its own.
    largest = float(jnp.finfo(variances.dtype).max) / 64
    own = lax.stop_gradient(jnp.where(jnp.isfinite(variances), variances, 0.0))
    huge = jnp.clip(1e16 * own, largest**0.6, largest)
    status = downgrade(status, (rows.mask | (own < 1e-6 * largest)).all(0), Status.NOT_FINITE)
    whitening = jnp.where(is_used, 1 / jnp.sqrt(variances), 0.0)
    design = jnp.where(is_used[:, None], rows.design, 0.0)
    values = jnp.where(is_used, rows.values, 0.0)
    whitened = lax.stop_gradient((design * whitening[:, None], values * whitening))
    inverse_basis, basis, rough, is_independent = orthonormalise(*whitened)
    turned = (design[:, :, None] * basis[None]).sum(1)
    offset = (basis * rough[None]).sum(1)
    cleaned = Rows(
        values - (design * offset[None]).sum(1),
        turned,
        is_used,
        jnp.where(is_used, rows.known, huge),
        jnp.where(is_scale, rows.quoted, 0.0),
        jnp.where(is_scale, rows.variance_scale, 1.0),
        jnp.where(is_scale, rows.doubt, 0.0),
        jnp.where(is_scale, rows.rank, 0.0),
    )
    status = downgrade(status, is_independent, Status.INVALID_INPUT)
    return Centred(System(system.matrices, cleaned), offset, basis, inverse_basis, status)


def held_at(system: System, beta: Array) -> System:
    """Return the system with its last parameters fixed at `beta`, of shape (tested, L)."""
    design, last = system.rows.design, -len(beta)
    values = system.rows.values - (design[:, last:] * beta[None]).sum(1)
    return system.with_rows(values=values, design=design.at[:, last:].set(0.0))


def split_scales(system: System, numbers: Array) -> tuple[Array, Array]:
    """Return the per-measurement entries of (K, L) as (sources, N, L), and the shared ones."""
    size, own = len(system.rows.mask), len(numbers) - system.shared_count
    return numbers[:own].reshape(own // size, size, numbers.shape[-1]), numbers[own:]


def diagonal_of(system: System, variances: Array) -> Array:
    """Return the diagonal of V, of shape (N, L), where the sources have these variances."""
    own, shared = split_scales(system, variances)
    diagonal = system.rows.known + own.sum(0)
    if system.matrices is None:
        return diagonal
    known, doubted = system.matrices
    return diagonal + known.diagonal()[:, None] + doubted.diagonal(0, 1, 2).T @ shared


def covariance_of(system: System, variances: Array, is_unrolled: bool = False) -> Array:
    """Return V, of shape (N, N, L), or (N, L) if it is diagonal."""
    own, shared = split_scales(system, variances)
    diagonal = system.rows.known + own.sum(0)
    if system.matrices is None:
        return diagonal
    (known, doubted), size = system.matrices, len(diagonal)
    table = doubted.reshape(-1, size**2)
    summed = wide_inner(table[..., None], shared[:, None]) if is_unrolled else table.T @ shared
    return with_diagonal_added(summed.reshape(size, size, -1) + known[..., None], diagonal)
