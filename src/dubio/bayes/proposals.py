"""Importance proposals for ln τ: equal mixtures of products of log-inverse-gamma laws."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.bayes.draws import Draws
from dubio.bayes.scale_law import descent, finite_shape
from dubio.model.gamma import log_peak_density
from dubio.model.system import Rows
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.variates import MAX_EPSILON, draw

_LEAST_SHAPE = 0.25 / MAX_EPSILON**2
_LARGEST_GAP = 30.0


class Proposal(NamedTuple):
    """C components, each with a mode and a shape for every scale."""

    centres: Array  # (K, C)
    shapes: Array
    ceilings: Array  # for evaluating its draws

    def take(self, components: Array) -> "Proposal":
        return Proposal(*(x[:, components] for x in self))

    def draw(self, words: Array, component: Array, indices: Array) -> Array:
        """Return ln τ of shape (K, L) from one component."""
        epsilon = lax.rsqrt(4 * self.shapes[:, component])
        return self.centres[:, component, None] - draw(words, indices, len(epsilon), epsilon)[1]

    def log_densities(self, log_scales: Array) -> Array:
        """Return each component's, of shape (C, n), at ln τ of shape (K, n).

        It is linear in x, e^−x and descent(x). The last replaces e^−x for a mode near zero, where
        large shapes would make the other two cancel.
        """
        centres, inverse = self.centres, computed_once(jnp.exp(-log_scales))
        rates, is_near = jnp.exp(centres), centres < 1
        slopes = [jnp.where(is_near, -jnp.expm1(centres), 1.0), ~is_near * rates, is_near * rates]
        features = [log_scales, inverse, descent(log_scales, inverse)]
        constants = jnp.where(is_near, descent(-centres, rates), -centres - 1)
        heights = (log_peak_density(self.shapes) - self.shapes * constants).sum(0)
        matrix = jnp.concatenate([self.shapes * x for x in slopes])
        return heights[:, None] - matrix.T @ jnp.concatenate(features)


class Moments(NamedTuple):
    """Running means that determine some components, about fixed laws. Each has shape (K, C)."""

    origin: Proposal
    growth: Array  # of 1/τ, less 1
    descent: Array

    @classmethod
    def of(cls, laws: Proposal) -> "Moments":
        return cls(
            laws, jnp.zeros_like(laws.shapes), (1 + 1 / (6 * laws.shapes)) / (2 * laws.shapes)
        )

    def blended(self, log_scales: Array, log_weights: Array, rate: Array) -> "Moments":
        """Move towards the means of draws (K, n) with weights (C, n).

        The largest weights are cut to a common value, lest one draw decide all the scales.
        """
        weights = jnp.exp(log_weights - log_weights.max(1, keepdims=True))
        cut = lax.top_k(weights.astype(jnp.float32), math.isqrt(weights.shape[1]))[0][:, -1:]
        weights = jnp.minimum(weights, jnp.maximum(cut, 1e-30).astype(weights.dtype))
        weights = weights / weights.sum(1, keepdims=True)
        gaps = jnp.maximum(log_scales[:, None] - self.origin.centres[..., None], -_LARGEST_GAP)
        growth = computed_once(jnp.expm1(-gaps))
        means = [(weights[None] * x).sum(2) for x in (growth, descent(gaps, 1 + growth))]
        growth, spread = (
            jnp.where(jnp.isfinite(new), old + rate * (new - old), old)
            for old, new in zip(self[1:], means, strict=True)
        )
        return Moments(self.origin, growth, spread)

    def laws(self) -> Proposal:
        """Return the likeliest gamma laws, with the shapes by Minka's approximation."""
        shift = -jnp.log1p(jnp.maximum(self.growth, 1e-6 - 1))
        gap = self.descent - descent(shift, jnp.exp(-shift))
        gap = jnp.maximum(gap, 0.01 / self.origin.shapes)
        shapes = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        shapes = jnp.maximum(shapes, _LEAST_SHAPE)
        return Proposal(self.origin.centres + shift, shapes, self.origin.ceilings)


def local_laws(rows: Rows, draws: Draws, ceilings: Array) -> Proposal:
    """Return a component for each draw, which approximates the posterior around it."""
    information = draws.leverages**2 / jnp.maximum(rows.rank, 1)  # a lower bound: wide is safe
    return Proposal(draws.updated, finite_shape(rows.doubt) + information / 2, ceilings)


def lowered(proposal: Proposal, amounts: Array) -> Proposal:
    """Return the components times τ to these powers, which makes their right tails heavier."""
    shapes = jnp.maximum(proposal.shapes - amounts, _LEAST_SHAPE)
    return Proposal(proposal.centres + jnp.log(proposal.shapes / shapes), shapes, proposal.ceilings)


def bridged(proposal: Proposal) -> Proposal:
    """Return components that reach from the quoted errors up to the inflated ones."""
    inflation = jnp.maximum(proposal.centres, 0.0)
    shapes = jnp.maximum(1 / (1 / proposal.shapes + inflation), _LEAST_SHAPE)
    return Proposal(proposal.centres - inflation, shapes, proposal.ceilings)


def scattered(proposal: Proposal) -> Proposal:
    """Move the components about a width apart, so that equal ones can go different ways."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], proposal.shapes.shape)
    steps = jnp.asarray(signs / math.sqrt(len(signs)), proposal.shapes.dtype)
    return proposal._replace(centres=proposal.centres + steps * lax.rsqrt(proposal.shapes + 1))


def resample(log_weights: Array, count: int) -> Array:
    """Return indices at evenly spaced quantiles of the weights."""
    ends = jnp.cumsum(jnp.exp(log_weights - log_weights.max()))
    levels = (jnp.arange(count) + 0.5) / count * ends[-1]
    return jnp.minimum((ends[None] < levels[:, None]).sum(1), len(ends) - 1)
