"""The posterior of the coefficients, Eq. (19), with the fluxes integrated out.

The fluxes are 1 + A z. Given the coefficients, the rates are linear in z, and its Gaussian prior
counts as J more measurements, z = 0 ± 1. That is a correlated model with a design matrix, whose
solution integrates z out, determinant included, and whose sources may be doubted like any others.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dubio.model.correlated import Correlated, correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.solution import solve_at
from dubio.model.sources import Source
from dubio.model.system import System, system_of
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.sampling.targets import with_scales
from dubio.solar.billiards import Point
from dubio.solar.forward import response
from dubio.solar.inputs import SOLAR_MODEL, Inputs
from dubio.solar.series import TERMS


class Likelihood(NamedTuple):
    system: System
    response: Array  # (N + J, 1 + J, 13): the prediction at z = 0, and then its design matrix


def error_model(inputs: Inputs, eoe: ErrorOnError | None) -> Correlated:
    """Return the measurements, and then z. Each source of systematic error has one scale."""
    size, count = len(inputs.values), len(inputs.sources)
    sources = [Source(SOLAR_MODEL, np.pad(np.ones(count), (size, 0)), "none", eoe)]
    for name, (shifts, correlation) in inputs.systematics.items():
        sources.append(Source(name, np.pad(shifts, (0, count)), correlation, eoe))
    values, variances = (np.pad(x, (0, count)) for x in (inputs.values, inputs.stat**2))
    return correlated(values, np.diag(variances), sources, labels=[*inputs.labels, *inputs.sources])


def likelihood_of(inputs: Inputs, conversion: str, model: Correlated) -> Likelihood:
    count = len(inputs.sources)
    by_z = np.column_stack([np.ones(count), inputs.flux_factor])
    rates = np.einsum("njr,jk->nkr", response(inputs, conversion), by_z)
    prior = np.eye(1 + count)[1:, :, None] * np.eye(TERMS + 1)[TERMS]
    matrices, rows = system_of(model)
    system = System(matrices, jax.tree.map(lambda x: x[..., None], rows))
    return Likelihood(system, np.concatenate([rates, prior]))


def evaluated(likelihood: Likelihood, position: Array) -> Point:
    """Return the density of the coefficients and each ln τ, with the mean and covariance of z."""
    system, slopes = likelihood.system, likelihood.response[..., :TERMS]
    coefficients, log_scales = position[:TERMS], position[TERMS:]
    columns = computed_once(slopes @ coefficients + likelihood.response[..., TERMS:])
    system = system.with_rows(values=system.rows.values - columns[:, 0], design=columns[:, 1:])
    log_scales = log_scales if len(log_scales) else log_scales[:, :1]  # all chains then share V
    solution = solve_at(system, log_scales)
    alpha, z = solution.alpha[:, None], solution.beta
    by_columns = jnp.concatenate([alpha, alpha * z[None] - solution.estimator], 1)
    gradient = jnp.tensordot(slopes, computed_once(by_columns), ((0, 1), (0, 1)))
    local = with_scales(solution, log_scales, 0.0, gradient, None, coefficients)
    return Point(position, local.log_density, local.gradient, (z, solution.beta_covariance))
