"""Which moments of a correlated model's posterior exist.

Inflating a set A of sources together has the tail of a Student's t whose degrees of freedom are
Σ 2k + rank([U_A, X]) − P. It widens μ_p if those sources can mimic a change of μ_p. Only two
degrees of freedom or fewer remove a variance, so the rank off the design is 0 or 1, and the
heaviest set has one source, or two that are parallel off the design.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.model.system import Centred, diagonal_of
from dubio.numerics.precision import Array


class Tails(NamedTuple):
    """Degrees of freedom. Those above 2 may be overstated."""

    parameters: Array  # (P,)
    pairs: Array  # (P,): counting only the sets of two sources
    scales: Array  # (K,): of each √τ


class _Split(NamedTuple):
    """Each source, whitened and at unit trace, as a part of rank one and a remainder."""

    leading: Array  # (K, N): the part of rank one is this vector's square
    remainder: Array  # (K,): the trace off the design that it leaves
    mimicked: Array  # (K, P): the remainder's variance along each parameter


def tails_of(centred: Centred) -> Tails:
    """Return the tails of a system with one row."""
    system, basis = lax.stop_gradient((centred.system, centred.basis[..., 0]))
    rows, size = system.rows, len(system.rows.mask)
    if len(rows.rank) == 0:
        return Tails(jnp.full(len(basis), jnp.inf), jnp.full(len(basis), jnp.inf), jnp.zeros(0))
    whitening = jnp.where(rows.mask, lax.rsqrt(diagonal_of(system, rows.quoted)), 0.0)[:, 0]
    design = rows.design[..., 0] * whitening[:, None]  # orthonormal
    directions = basis / jnp.abs(basis).max(1, keepdims=True)
    readout = design @ (directions / jnp.linalg.norm(directions, axis=1, keepdims=True)).T
    off_design = jnp.eye(size) - design @ design.T
    zero = 8 * size * float(jnp.finfo(design.dtype).eps)

    own = len(rows.rank) - system.shared_count
    leading = jnp.tile(jnp.eye(size), (own // size, 1))
    split = _Split(leading, jnp.zeros(own), jnp.zeros((own, len(basis))))
    if system.matrices is not None:
        sources = system.matrices.doubted * whitening[None, :, None] * whitening[None, None]
        shared = _split(sources, off_design, readout, zero)
        split = _Split(*map(jnp.concatenate, zip(split, shared, strict=True)))

    off, along = split.leading @ off_design, split.leading @ readout
    lengths = (off**2).sum(1)
    is_off = lengths > zero
    is_doubted, doubt = rows.doubt[:, 0] > 0, rows.doubt[:, 0]
    freedom = jnp.where(is_doubted & (split.remainder <= zero), 1 / doubt, jnp.inf)
    mimics = split.mimicked + jnp.where(is_off[:, None], 0.0, along**2) > zero
    alone = jnp.where(mimics, (freedom + is_off)[:, None], jnp.inf).min(0)

    inverse = lax.rsqrt(jnp.where(is_off, lengths, 1.0))[:, None]
    cosines = (off * inverse) @ (off * inverse).T
    is_pair = is_off[:, None] & is_off[None] & (jnp.abs(cosines) >= 1 - zero)
    together = jnp.where(is_pair, freedom[:, None] + freedom[None] + 1, jnp.inf)

    def heaviest_pair(slopes: Array) -> Array:
        gaps = slopes[:, None] - jnp.sign(cosines) * slopes[None]
        is_distinct = gaps**2 > zero * (1 + slopes[:, None] ** 2 + slopes[None] ** 2)
        return jnp.where(is_distinct, together, jnp.inf).min()

    paired = lax.map(heaviest_pair, (along * inverse).T)
    return Tails(jnp.minimum(alone, paired), paired, freedom + is_off)


def _split(sources: Array, off_design: Array, readout: Array, zero: float) -> _Split:
    """Take one step of a pivoted Cholesky factorisation of the part off the design."""
    traces = jnp.trace(sources, axis1=1, axis2=2)
    sources = sources / jnp.where(traces > 0, traces, 1.0)[:, None, None]
    columns = jnp.einsum("sij,jk->sik", sources, off_design)
    diagonal = (columns * off_design[None]).sum(1)
    pivot = jnp.argmax(diagonal, 1)
    size = jnp.where(diagonal.sum(1) > zero, diagonal.max(1), jnp.inf)
    leading = columns[jnp.arange(len(pivot)), :, pivot] * lax.rsqrt(size)[:, None]
    remainder = diagonal.sum(1) - ((leading @ off_design) ** 2).sum(1)
    along = jnp.einsum("ip,sij,jp->sp", readout, sources, readout)
    # The rounding of the leading part grows as its pivot shrinks.
    mimicked = along - (leading @ readout) ** 2 * (1 + zero / size)[:, None]
    return _Split(leading, remainder, mimicked)


def has_moment(freedom: Array, order: int) -> Array:
    return freedom > order * (1 + 16 * float(jnp.finfo(freedom.dtype).eps))
