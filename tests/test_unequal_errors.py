"""Errors so unequal that the normal equations lose every digit, as toys at a large ε often are."""

import jax
import mpmath
import numpy as np
import pytest
from general_reference import independent_deviance, law
from numpy.testing import assert_allclose
from scipy import optimize

import dubio
from dubio.model.solution import solve_at
from dubio.model.system import Rows, System

X = np.array([-1, 1e-17, 0.3, 0.3, 1, 2.5])
VALUES = np.array([0.4, 1.3, 0.9, 2.2, 3.1, 5.0])


def exact_least_squares(errors, design):
    """Return β, its variances, α and the leverages, from the normal equations in 300 digits."""
    with mpmath.workdps(300):
        weights, design = mpmath.diag(errors.tolist()) ** -2, mpmath.matrix(design)
        covariance = (design.T * weights * design) ** -1
        estimator = covariance * design.T * weights
        rest, values = mpmath.eye(len(errors)) - design * estimator, mpmath.matrix(VALUES)
        found = estimator * values, covariance, weights * rest * values, rest
        beta, covariance, alpha, rest = (np.array(x.tolist(), float) for x in found)
    return np.hstack([*beta, covariance.diagonal(), *alpha, rest.diagonal()])


@pytest.mark.usefixtures("x64")
def test_a_solution_keeps_its_digits_for_any_weights():
    @jax.jit
    def numbers(system):
        found = solve_at(system, 0 * system.rows.quoted)
        return found.beta, found.beta_covariance.diagonal().T, found.alpha, found.leverages

    errors = 10 ** (-40 * np.random.default_rng(0).random((6, 40)) ** 2)
    design, ones = np.vander(X, 3), np.ones((6, 1))
    rows = Rows(VALUES[:, None], design[..., None], ones > 0, 0 * ones, errors**2, *[ones] * 3)
    expected = [exact_least_squares(own, design) for own in errors.T]
    assert_allclose(np.vstack(numbers(System(None, rows))).T, expected, rtol=1e-10)


@pytest.mark.parametrize("error", [1e-8, 1e-30])
def test_a_line_goes_through_a_point_with_almost_no_error(error):
    errors = np.where(np.arange(6) == 4, error, 0.5)
    model = dubio.independent(100 + VALUES, errors, law(0.5), stat=errors, design=np.vander(X, 2))

    def deviance(slope):
        residuals = np.delete(VALUES - VALUES[4] - slope * (X - X[4]), 4)
        return independent_deviance(residuals, 0.5, 0.5, 0.5, 0.0)

    best, found = optimize.minimize_scalar(deviance, (1, 2)), dubio.fit(model)
    expected = best.x, 100 + VALUES[4] - best.x * X[4], best.fun
    assert_allclose([*found.mu, found.deviance], expected, atol=1e-6)


@pytest.mark.parametrize("epsilon", [1.0, 2.0])
def test_toys_of_two_groups_have_the_ratios_of_the_tested_group_alone(epsilon):
    design = np.array([[0, 1]] * 3 + [[1, 1]] * 3)
    model = dubio.independent(np.zeros(6), 1.0, law(epsilon), design=design)
    arguments = 1, model, np.zeros(2), 2000
    toys = dubio.simulate(*arguments)
    group = dubio.independent(toys.values[:, :3], toys.total_errors[:, :3], law(epsilon))
    assert toys.total_errors.min() < 1e-7
    ratios = dubio.toy_likelihood_ratios(*arguments, parameters=1)
    assert np.isfinite(ratios).all()
    assert np.sum(abs(ratios - dubio.likelihood_ratio(group, 0.0)) > 1e-3) <= 2
