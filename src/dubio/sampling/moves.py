"""Markov chains that jump between charts, and follow Hamilton's equations within one.

A chain's state is a chart j and its u, with the density w_j φ(u) p(z)/q(z), where z is the chart's
point and q the mixture. Then z has exactly the posterior p, however poor q is. Both moves turn u
and a fresh momentum through an angle, which leaves φ alone, and pass a Metropolis test:

    a jump          draws a new chart, and turns by a right angle or not at all
    a trajectory    keeps its chart, and turns in steps between kicks from the gradient of ln(p/q)
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr

from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import by_lane
from dubio.numerics.precision import Array
from dubio.sampling.charts import Charts
from dubio.sampling.metropolis import DIVERGENT, acceptance
from dubio.sampling.targets import Target
from dubio.toys.variates import draw

WINDOW = 50  # draws between adaptations
_ACCEPTANCE = 0.8
_LONGEST_STEP = 1.3
_HARDEST_KICK = 1.5
_MOST_STEPS = 32
_MOST_SWEEPS = 12
_AUTOCORRELATION_TIME = 2.0  # in draws, which further sweeps aim for


class State(NamedTuple):
    """The chains are on the last axis."""

    labels: Array
    normal: Array
    log_ratio: Array
    force: Array
    log_density: Array
    mu: Array
    spread: Array
    conditioning: Array


class Draws(NamedTuple):
    """Each array has shape (draws, ..., chains)."""

    mu: Array
    log_density: Array
    conditioning: Array
    is_divergent: Array


class _Tuning(NamedTuple):
    step: Array
    sweeps: Array  # for one draw, each a jump and a trajectory


def run_chains(
    target: Target, charts: Charts, words: Array, chains: int, warmup: int, draws: int
) -> Draws:
    """Return the draws after the warm-up. Nothing adapts while they are made."""
    size, count, dtype = len(charts.centres), len(charts.factors), charts.centres.dtype
    warm, kept = -(-warmup // WINDOW), -(-draws // WINDOW)

    def noise(tick: Array) -> tuple[Array, Array]:
        indices = tick * chains + jnp.arange(chains, dtype=jnp.uint32)
        normal = computed_once(draw(words, indices, size + 3, jnp.zeros(1, dtype))[0])
        return normal[3:], ndtr(normal[:3])

    def window(carried: Any, index: Array) -> tuple[Any, Draws]:
        charts, state, tuning, tick = carried
        is_warming = index < warm

        def move(turn: Array, carried: Any) -> Any:
            state, step, is_divergent, tick = carried
            is_jump = turn % 2 == 0
            state, error = _moved(target, charts, state, step, is_jump, *noise(tick))
            tuned = step * jnp.exp((acceptance(error) - _ACCEPTANCE) / (2.0 + index))
            step = jnp.where(is_warming & ~is_jump, jnp.clip(tuned, 1e-3, _LONGEST_STEP), step)
            return state, step, is_divergent | (~is_jump & (error > DIVERGENT)), tick + 1

        def one_draw(carried: Any, _: None) -> Any:
            state, step, tick = carried
            start = state, step, jnp.zeros(chains, bool), tick
            state, step, is_divergent, tick = lax.fori_loop(0, 2 * tuning.sweeps, move, start)
            mu = state.mu
            if state.spread.size:
                mu += (state.spread * noise(tick)[0][None, :count]).sum(1)
            found = Draws(mu, state.log_density, state.conditioning, is_divergent)
            return (state, step, tick + 1), (found, state.labels, state.normal)

        (state, step, tick), (found, labels, normal) = lax.scan(
            one_draw, (state, tuning.step, tick), length=WINDOW
        )
        adapted = charts.adapted(labels.ravel(), jnp.moveaxis(normal, 1, 0).reshape(size, -1))
        is_adapted = (index < warm - 1) & jnp.isfinite(adapted.inverse_factors).all()
        charts = jax.tree.map(lambda *x: jnp.where(is_adapted, *x), adapted, charts)
        state = state._replace(log_ratio=jnp.where(is_adapted, jnp.nan, state.log_ratio))
        needed = jnp.round(tuning.sweeps * _correlation_time(found) / _AUTOCORRELATION_TIME + 0.2)
        needed = jnp.clip(jnp.nan_to_num(needed), 1, _MOST_SWEEPS).astype(jnp.int32)
        sweeps = jnp.where(is_warming & (index >= warm // 2), needed, tuning.sweeps)
        return (charts, state, _Tuning(step, sweeps), tick), found

    # The chains start spread over the charts, so that any that cannot mix will disagree.
    labels = _chosen(jnp.cumsum(charts.weights**0.25), (jnp.arange(chains) + 0.5) / chains)
    normal, nothing = noise(jnp.uint32(0))[0] / 2, jnp.full(chains, jnp.nan, dtype)
    spread = jnp.zeros_like(jax.eval_shape(target, normal).spread)
    state = State(labels, normal, nothing, normal, nothing, normal[:count], spread, nothing)
    start = charts, state, _Tuning(jnp.asarray(0.7, dtype), jnp.int32(1)), jnp.uint32(1)
    found = lax.scan(window, start, jnp.arange(warm + kept, dtype=dtype))[1]
    return jax.tree.map(lambda x: x[warm:].reshape(-1, *x.shape[2:])[:draws], found)


def _chosen(ends: Array, levels: Array) -> Array:
    return (ends[:, None] < (levels * ends[-1])[None]).sum(0).astype(jnp.int32)


def _moved(
    target: Target,
    charts: Charts,
    state: State,
    step: Array,
    is_jump: Array,
    momentum: Array,
    uniform: Array,
) -> tuple[State, Array]:
    """Return the next state, and the rise in energy of the proposal.

    A chain whose ratio is NaN has new charts. It stays where it is, to be evaluated again.
    """
    is_stale = jnp.isnan(state.log_ratio)
    labels = _chosen(jnp.cumsum(charts.weights), uniform[0])
    labels = jnp.where(is_jump & ~is_stale, labels, state.labels)
    own = computed_once(charts.take(labels))
    kick = jnp.where(is_jump, 0.0, step * (0.3 + uniform[1]))
    angle = jnp.where(is_jump, jnp.where((uniform[1] < 0.6) & ~is_stale, jnp.pi / 2, 0.0), kick)
    cosine, sine, half = computed_once((jnp.cos(angle)[None], jnp.sin(angle)[None], kick[None] / 2))

    def impulse(state: State) -> Array:
        """Any force keeps the chain exact, so a steep wall need not fling it away."""
        most = _HARDEST_KICK + half * jnp.abs(state.normal)
        return jnp.clip(half * state.force, -most, most)

    def leap(_: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        here, momentum = carried
        momentum = momentum + impulse(here)
        normal = computed_once(cosine * here.normal + sine * momentum)
        there = _evaluated(target, charts, own, labels, normal)
        return there, cosine * momentum - sine * here.normal + impulse(there)

    steps = jnp.where(is_jump, 1, jnp.clip(jnp.round(1.5 / step), 1, _MOST_STEPS)).astype(jnp.int32)
    new, last = lax.fori_loop(0, steps, leap, (state, momentum))
    kinetic = (new.normal**2 + last**2 - state.normal**2 - momentum**2).sum(0) / 2
    error = jnp.where(is_jump, 0.0, kinetic) - new.log_ratio + state.log_ratio
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    is_taken = is_stale | (uniform[2] < jnp.exp(-error))
    return by_lane(is_taken, new, state), error


def _evaluated(target: Target, charts: Charts, own: Charts, labels: Array, normal: Array) -> State:
    points, pull_back = jax.vjp(own.points, normal)
    points = computed_once(points)
    local, (mixture, slopes) = target(points), jax.vjp(charts.log_density, points)
    (force,) = pull_back(local.gradient - slopes(jnp.ones_like(mixture))[0])
    log_ratio = local.log_density - mixture
    is_sound = jnp.isfinite(log_ratio) & jnp.isfinite(force).all(0)
    return State(
        labels,
        normal,
        jnp.where(is_sound, log_ratio, -jnp.inf),
        jnp.where(is_sound[None], force, 0.0),
        jnp.where(is_sound, local.log_density, -jnp.inf),
        local.mu,
        local.spread,
        local.conditioning,
    )


def _correlation_time(found: Draws) -> Array:
    """Return the longest among the parameters and the density, roughly."""
    series = jnp.concatenate([found.mu, found.log_density[:, None]], 1)
    series = series - series.mean((0, 2), keepdims=True)
    series = jnp.tanh(series / jnp.abs(series).mean((0, 2), keepdims=True))
    series = series - series.mean((0, 2), keepdims=True)
    lagged = sum((series[lag:] * series[:-lag]).mean((0, 2)) for lag in (1, 2, 3, 4))
    return 1 + 2 * jnp.nanmax(lagged / (series**2).mean((0, 2)))
