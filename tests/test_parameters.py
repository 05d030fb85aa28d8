"""Design matrices: several parameters, their profile intervals and their contours."""

import numpy as np
import pytest
from general_reference import (
    ONE_SIGMA,
    Problem,
    independent_deviance,
    law,
    least_squares,
    random_problem,
)
from numpy.testing import assert_allclose
from scipy import optimize, stats

import dubio

LINE = random_problem(3, parameters=2)
GAUSSIAN = dubio.with_epsilon(LINE.model(), 0.0)
MU, COVARIANCE, CHI_SQUARED = least_squares(LINE.values, LINE.covariance, LINE.design)


def test_epsilon_zero_is_least_squares():
    best, errors = dubio.fit(GAUSSIAN), COVARIANCE.diagonal() ** 0.5
    assert_allclose([*best.mu, best.deviance], [*MU, CHI_SQUARED])
    found = dubio.interval(GAUSSIAN, ONE_SIGMA, "bartlett")
    assert_allclose([found.lower, found.mu, found.upper], [MU - errors, MU, MU + errors])
    parts = dubio.breakdown(GAUSSIAN)
    assert_allclose(parts.weights, COVARIANCE @ np.linalg.solve(LINE.covariance, LINE.design).T)
    assert_allclose(parts.error, errors)


@pytest.mark.parametrize("seed", range(5))
def test_fit_and_profile_intervals_match_the_biases(seed):
    problem = random_problem(seed, 4 + seed % 3, parameters=2)
    best, found = problem.solve(), dubio.fit(problem.model())
    assert_allclose([*found.mu, found.deviance], [*best.mu, best.deviance], atol=1e-6)
    lower = dubio.interval(problem.model(), ONE_SIGMA, "bartlett").lower
    for index in (0, 1):
        ratio = problem.solve({index: lower[index]}).deviance - best.deviance
        assert ratio == pytest.approx(problem.bartlett([index])[0], abs=1e-6)
        profiled = dubio.likelihood_ratio(problem.model(), lower[index], parameters=index)
        assert profiled == pytest.approx(ratio, abs=1e-6)


def test_parameters_are_chosen_by_index():
    model = LINE.model()
    both = dubio.interval(model, method="wilks")
    assert_allclose(
        dubio.interval(model, method="wilks", parameters=[1, 0]).upper, both.upper[::-1]
    )
    slope = dubio.interval(model, method="wilks", parameters=1)
    assert np.shape(slope.upper) == ()
    assert slope.upper == pytest.approx(both.upper[1])
    found = dubio.tension(model, prediction=both.upper[0], parameter=0, method="wilks")
    assert found.p_value == pytest.approx(1 - 0.6827)


def test_toys_test_the_chosen_parameter_about_all_the_true_ones():
    truth = np.array([3.0, -1.0])
    toys = dubio.simulate(1, GAUSSIAN, truth, 1000)
    estimates = least_squares_of_each(toys.values)
    expected = (estimates[:, 0] - truth[0]) ** 2 / COVARIANCE[0, 0]
    ratios = dubio.toy_likelihood_ratios(1, GAUSSIAN, truth, 1000, parameters=0)
    assert_allclose(ratios, expected, atol=1e-9)
    assert stats.kstest(ratios, stats.chi2(1).cdf).pvalue > 1e-3


def least_squares_of_each(values):
    return values @ np.linalg.solve(LINE.covariance, LINE.design) @ COVARIANCE


def test_a_line_ignores_an_outlier_at_its_end():
    x = np.arange(6.0)
    values = 1 + 2 * x + np.array([0.1, -0.2, 0.15, 0, -0.1, -25])
    design = np.vander(x, 2, True)
    found = dubio.fit(dubio.independent(values, 0.2, law(0.5), stat=0.1, design=design))

    def deviance(mu):
        return independent_deviance(values - design @ mu, 0.1, 0.2, 0.5, 0.0)

    best = optimize.minimize(deviance, [1.0, 2.0], method="Nelder-Mead", tol=1e-9)
    assert_allclose([*found.mu, found.deviance], [*best.x, best.fun], atol=1e-6)
    assert_allclose(found.mu, [1, 2], atol=0.1)
    assert least_squares(values, np.eye(6), design)[0][1] < 0


def test_a_badly_scaled_polynomial_fits_like_a_centred_one():
    years = np.array([1990.0, 1995, 2003, 2011, 2016, 2024])
    values = np.array([1.0, 2.5, 2.0, 9.0, 3.5, 6.0])
    designs = np.vander(years, 4), np.vander((years - 2007) / 17, 4)
    raw, centred = (dubio.fit(dubio.independent(values, 0.3, law(0.5), design=x)) for x in designs)
    assert raw.deviance == pytest.approx(centred.deviance, rel=1e-6)
    assert_allclose(designs[0] @ raw.mu, designs[1] @ centred.mu, atol=1e-6)


def test_the_contour_at_epsilon_zero_is_the_error_ellipse():
    for order in (0, 1), (1, 0):
        found = dubio.contour(GAUSSIAN, 0.9, "wilks", parameters=order, points=16)
        assert_allclose(found.mu, MU[list(order)])
        offsets = found.points[:, order] - MU
        whitened = np.linalg.solve(np.linalg.cholesky(COVARIANCE), offsets.T)
        assert_allclose((whitened**2).sum(0), stats.chi2.ppf(0.9, 2))
        assert_allclose(whitened.mean(1), 0, atol=1e-9)  # so the points go all the way round
        assert np.isnan(found.pieces[1:]).all()


def ratios_on(problem, outline):
    held = [problem.solve(dict(enumerate(point))).deviance for point in outline]
    return np.array(held) - problem.solve().deviance


def test_q_is_the_corrected_threshold_all_round_a_contour():
    found = dubio.contour(LINE.model(), 0.9, "bartlett", points=16)
    threshold = stats.chi2.ppf(0.9, 2) * LINE.bartlett([0, 1])[0]
    assert_allclose(ratios_on(LINE, found.points[::2]), threshold, atol=1e-6)


def test_two_modes_get_two_outlines():
    values, design = np.array([0, 0.1, 10, 10.3, 5, 5.2]), np.eye(2)[[0, 0, 0, 0, 1, 1]]
    problem = Problem(values, np.eye(6) / 100, np.ones(6), 0.5, design=design)
    pieces = dubio.contour(problem.model(), 0.6827, "wilks", points=16).pieces
    assert np.isnan(pieces[2:]).all()
    assert pieces[0, :, 0].max() < 5 < pieces[1, :, 0].min()
    outline = pieces[:2, ::4].reshape(-1, 2)
    assert_allclose(ratios_on(problem, outline), stats.chi2.ppf(0.6827, 2), atol=1e-6)
    intervals = dubio.interval(problem.model(), method="wilks").pieces
    assert np.isfinite(intervals[..., 0]).sum(-1).tolist() == [2, 1]


def with_design(design, **options):
    return dubio.correlated([1, 2, 4], np.eye(3), design=design, **options)


REFUSALS = {
    r"design has shape \(3,\)": lambda: with_design([1, 2, 3]),
    "only 1 of its 2": lambda: with_design([[1, 2], [2, 4], [3, 6]]),
    "only 2 of its 3": lambda: with_design(np.eye(3), mask=[True, True, False]),
    r"design is nan for \(1, 0\)": lambda: with_design([[1], [np.nan], [1]]),
    "last axis of 2 parameters": lambda: dubio.log_likelihood(GAUSSIAN, 1.0),
    "indices from 0 to 1": lambda: dubio.interval(GAUSSIAN, parameters=2),
    "give distinct indices": lambda: dubio.contour(GAUSSIAN, parameters=(1, 1)),
    "contour needs a design matrix": lambda: dubio.contour(with_design(None)),
    "name one with parameter=": lambda: dubio.tension(GAUSSIAN, prediction=1.0),
}


@pytest.mark.parametrize(("message", "call"), REFUSALS.items(), ids=REFUSALS)
def test_bad_designs_and_indices_are_refused(message, call):
    with pytest.raises(dubio.InputError, match=message):
        call()
