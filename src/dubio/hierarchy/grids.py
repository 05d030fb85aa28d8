"""Eq. (32): a scan's posteriors, combined with weights over its grid."""

from typing import Any

import jax
import numpy as np

from dubio.errors import InputError
from dubio.hierarchy.hyperprior import Hyperprior, log_probabilities
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import with_arguments
from dubio.numerics.precision import Array, as_floats, evaluate, is_traced, namespace


def model_over(scan: Any, weights: Any, by_evidence: Any) -> Hyperprior:
    """Unless it is `by_evidence`, which broadcasts against the batch, its own evidence is 1."""
    shapes, rates = namespace(scan).broadcast_arrays(scan.shapes[:, None], scan.rates[None])
    if callable(weights):
        cells = _cells("shapes", scan.shapes)[:, None] * _cells("rates", scan.rates)[None]
        weights = as_floats("weights", evaluate(weights, shapes, rates)) * cells
    log_weights = log_probabilities(weights, shapes.shape)
    base, by_evidence = with_arguments(scan.model, by_evidence=by_evidence)
    xp = namespace(scan, log_weights)
    evidences = xp.asarray(scan.log_evidence).reshape(*scan.model.batch_shape, -1)
    log_weights, evidences, by_evidence = xp.broadcast_arrays(
        log_weights, evidences, by_evidence[..., None]
    )
    log_weights = log_weights - xp.where(by_evidence, 0.0, evidences)
    laws = ErrorOnError(shapes.ravel(), rates.ravel())
    names = ("mean", "std", "log_evidence", "status")
    known = jax.tree.map(lambda x: x.reshape(*x.shape[:-2], -1), {x: vars(scan)[x] for x in names})
    known |= {"error_inflation": None, "monte_carlo_error": np.zeros(known["mean"].shape)}
    return Hyperprior(base, laws, log_weights, known)


def _cells(name: str, axis: Array) -> Array:
    """Return the trapezoid rule's weights."""
    xp, steps = namespace(axis), namespace(axis).diff(axis)
    if not is_traced(axis) and not ((steps > 0).all() or (steps < 0).all()):
        raise InputError(f"to integrate a density over the grid, give the {name} in order")
    return abs(xp.pad(steps, (1, 0)) + xp.pad(steps, (0, 1))) / 2 if len(steps) else np.ones(1)
