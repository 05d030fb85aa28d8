"""Confidence regions for two parameters, with any others profiled."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import InputError, Status
from dubio.inference.calibration import PILOT_TAIL
from dubio.inference.dataset import Dataset, analyse
from dubio.inference.interval import analytic_threshold, checked_settings, ready_for_toys
from dubio.inference.laws import toy_threshold
from dubio.inference.thresholds import wilks_threshold
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.independent import Model, with_arguments
from dubio.model.status import HasStatus, downgrade, result_of
from dubio.numerics.precision import Array, namespace
from dubio.numerics.roots import implicit_root, solve
from dubio.toys.budgets import Budget, budget_of
from dubio.toys.ensembles import checked_count
from dubio.toys.variates import key_words

_ANCHORS = 8  # the points on each outline at which toys are drawn
_ROUNDS = (0.0, 0.1, 0.25, 1.0)  # of the toys; each round moves the anchors to the last outline
_GROWTH = 1.2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Contour(HasStatus):
    """The region is the union of one outline for each maximum of the likelihood inside it."""

    mu: Array  # (..., 2): the best fit
    pieces: Array  # (..., pieces, points, 2), from the best fit's on, padded with NaN
    monte_carlo_error: Array  # of an outline, relative to its size; zero without toys
    status: Array

    @property
    def points(self) -> Array:
        """The outline about the best fit, of shape (..., points, 2)."""
        return self.pieces[..., 0, :, :]


def contour(
    model: Model,
    cl: Any = 0.6827,
    method: str = "toys",
    *,
    parameters: tuple[int, int] = (0, 1),
    points: int = 64,
    key: Any = 0,
    precision: Any = 0.02,
) -> Contour:
    """Return the joint confidence region of two parameters, by a method of `interval`."""
    cl, precision = checked_settings(model, cl, method, precision)
    model, cl, precision = with_arguments(model, cl=cl, precision=precision)
    if model.parameter_shape < (2,) or np.shape(parameters) != (2,):
        raise InputError(
            "a contour needs a design matrix, and the indices of two of its parameters"
        )
    if not 8 <= checked_count("points", points, 8) <= 4096:
        raise InputError(f"points is {points}; give 4096 at most")
    data, batch = data_of(model, parameters)[0], model.batch_shape
    if method != "toys":
        options = {"points": points, "is_corrected": method == "bartlett"}
        return over_datasets(_analytic, data, batch, (cl,), **options)
    words = key_words(key)
    arguments = cl, precision, namespace(words).broadcast_to(words, (*batch, 2))
    return over_datasets(
        _calibrated, data, batch, arguments, points=points, budget=budget_of(model)
    )


def _angles(count: int) -> Array:
    return 2 * np.pi * np.arange(count) / count


def _outlines(dataset: Dataset, thresholds: Array, is_exact: bool = False) -> Array:
    """Return where rays from each mode first leave the region, of shape (2, modes, rays).

    `thresholds` has shape (modes, rays). The rays are even in the mode's own error ellipse.
    """
    modes, profile, shape = dataset.modes, dataset.profile, thresholds.shape
    assert modes is not None
    axes = jnp.linalg.cholesky(jnp.moveaxis(modes.covariances, -1, 0))
    circle = np.stack([np.cos(_angles(shape[1])), np.sin(_angles(shape[1]))])
    directions = jnp.einsum("mij,jr->imr", axes, circle).reshape(2, -1)
    depths = lax.stop_gradient(thresholds - (modes.deviances - dataset.least)[:, None])
    is_inside = (modes.exists[:, None] & (depths > 0)).ravel()
    centres, directions = (
        jnp.repeat(modes.places, shape[1], 1),
        jnp.where(is_inside[None], directions, 0.0),
    )
    problem = profile, thresholds.ravel(), centres, directions, is_inside
    fixed = lax.stop_gradient(problem)

    def widen(state: Any) -> Any:
        inner, outer, is_short = state
        inner, outer = (
            jnp.where(is_short, outer, inner),
            jnp.where(is_short, outer * _GROWTH, outer),
        )
        return inner, outer, is_inside & (_surplus(outer, fixed) <= 0) & (outer < 1e4)

    # At the mode's own scales q is a paraboloid, which lies above the profile.
    start = jnp.sqrt(jnp.maximum(depths.ravel(), 0.0)) * 0.999
    inner, outer, _ = lax.while_loop(lambda state: state[2].any(), widen, (start, start, is_inside))
    radii = solve(lambda radii: _surplus(radii, fixed), inner, outer, (inner + outer) / 2)
    radii = jnp.where(outer < 1e4, radii, jnp.nan)
    if is_exact:
        radii = implicit_root(_exact_surplus, radii, problem)
    return (centres + directions * radii[None]).reshape(2, *shape)


def _surplus(radii: Array, problem: Any, method: str = "at") -> Array:
    profile, thresholds, centres, directions, is_inside = problem
    ratios = getattr(profile, method)(centres + directions * radii[None])
    return jnp.where(is_inside, ratios / thresholds - 1, 0.0)


def _exact_surplus(radii: Array, problem: Any) -> Array:
    return _surplus(radii, problem, "exactly_at")


def _analytic(data: Data, cl: Array, points: int, is_corrected: bool) -> Contour:
    dataset = analyse(data, 2)
    threshold, status = analytic_threshold(dataset, cl, is_corrected)
    thresholds = jnp.full((len(dataset.landmarks.anchors), points), threshold)
    return _assembled(dataset, thresholds, _outlines(dataset, thresholds, True), 0 * cl, status)


def _calibrated(
    data: Data, cl: Array, precision: Array, words: Array, points: int, budget: Budget
) -> Contour:
    dataset, cl, precision = ready_for_toys(data, cl, precision, 2)
    modes, pilot = dataset.modes, PILOT_TAIL / jnp.minimum(cl, 1 - cl)
    assert modes is not None
    # A radius goes as the threshold's root, whose error follows from the density of χ².
    needed = 4 * cl / (1 - cl) / (precision * wilks_threshold(cl, 2)) ** 2
    toys, heights = jnp.minimum(needed, budget.most / 4), modes.deviances - dataset.least

    def at_anchor(place: tuple[Array, Array, Array]) -> Array:
        point, count, is_wanted = place

        def drawn() -> Array:
            return jnp.stack(toy_threshold(dataset, point, words, cl, 0 * cl, count, 2, budget)[:2])

        return lax.cond(is_wanted, drawn, lambda: jnp.zeros(2))

    def one_round(found: Array, fraction: Array) -> tuple[Array, None]:
        anchors = _outlines(dataset, found[..., 0]).reshape(2, -1).T
        is_near = jnp.where(
            fraction == 0, heights < dataset.ceiling(cl), heights < 1.5 * found[..., 0].max(1)
        )
        counts = jnp.full(len(anchors), jnp.maximum(fraction * toys, pilot))
        places = anchors, counts, jnp.repeat(modes.exists & is_near, _ANCHORS)
        return lax.map(at_anchor, places).reshape(found.shape), None

    # Thresholds of zero put the first anchors on the modes themselves.
    found = lax.scan(one_round, jnp.zeros((len(heights), _ANCHORS, 2)), jnp.array(_ROUNDS))[0]
    thresholds = jax.vmap(
        lambda x: jnp.interp(_angles(points), _angles(_ANCHORS), x, period=2 * np.pi)
    )(found[..., 0])
    status = downgrade(dataset.status, jnp.isfinite(found).all(), Status.NOT_FINITE)
    error = jnp.max(found[0, :, 1] / found[0, :, 0]) / 2
    result = _assembled(dataset, thresholds, _outlines(dataset, thresholds), error, status)
    return dataclasses.replace(
        result, status=downgrade(result.status, toys >= needed, Status.IMPRECISE)
    )


def _assembled(
    dataset: Dataset, thresholds: Array, outlines: Array, error: Array, status: Array
) -> Contour:
    assert dataset.modes is not None
    is_inside = dataset.modes.exists & (dataset.modes.deviances - dataset.least < thresholds.max(1))
    status = dataset.with_every_mode(status, lambda _: thresholds.max())
    pieces = dataset.offset[None, None] + jnp.einsum("ij,jmr->mri", dataset.basis, outlines)
    status = downgrade(
        status, (jnp.isfinite(pieces).all((1, 2)) | ~is_inside).all(), Status.NOT_FINITE
    )
    pieces = jnp.where(is_inside[:, None, None], pieces, jnp.nan)[
        jnp.argsort(~is_inside, stable=True)
    ]
    best = dataset.offset + dataset.basis @ dataset.best
    return result_of(Contour, status, best, pieces, error)
