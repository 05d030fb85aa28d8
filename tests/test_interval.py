import numpy as np
import pytest
import reference
from reference import KAON, ONE_SIGMA, model, padded
from scipy import stats

import dubio

W_MASS = (
    [80360.2, 80366.5, 80354, 80375, 80440, 80336, 80270, 80415, 80433.5],
    np.hypot([2.4, 9.8, 23, 11, 43, 55, 46, 42, 6.4], [9.6, 12.5, 22, 20, 27, 39, 31, 31, 6.9]),
)


def test_wilks_for_three_whole_errors():
    """The roots of q = 1, from 30-digit arithmetic."""
    found = dubio.interval(padded([1, 3, 2.5], 1, 0.3), ONE_SIGMA, "wilks")
    assert (found.lower, found.upper) == pytest.approx(
        (1.5852256333481, 2.8541111018406), abs=1e-10
    )


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 1, 2])
def test_wilks_finds_every_piece_of_a_dense_scan(epsilon):
    rng = np.random.default_rng(3)
    values, errors = rng.normal(0, 3, (30, 6)), np.exp(rng.normal(-1, 1, (30, 6)))
    found = dubio.interval(model(values, errors, epsilon), 0.99, "wilks")
    for y, s, mu, pieces in zip(values, errors, found.mu, found.pieces, strict=True):
        grid, ends = reference.dense_grid(y, s), pieces[~np.isnan(pieces)]
        floor = reference.log_likelihood(y, s, epsilon, mu) - stats.chi2.ppf(0.99, 1) / 2
        assert reference.log_likelihood(y, s, epsilon, ends) == pytest.approx(floor, abs=1e-8)
        is_inside = reference.log_likelihood(y, s, epsilon, grid) > floor
        assert np.array_equal(np.searchsorted(ends, grid) % 2 == 1, is_inside)


@pytest.mark.parametrize(("count", "factor"), [(1, 1 + 3 * 0.04), (4, 1 + 0.04 * (4 - 1 / 4))])
def test_the_bartlett_factor_of_equal_measurements(count, factor):
    equal = padded(np.zeros(count), 1, 0.2)
    upper = dubio.interval(equal, ONE_SIGMA, "bartlett").upper
    assert dubio.likelihood_ratio(equal, upper) == pytest.approx(factor)


@pytest.mark.parametrize("method", ["wilks", "bartlett", "toys"])
def test_two_far_groups_give_two_pieces(method):
    found = dubio.interval(padded([0, 0.1, -0.1, 10, 10.1, 9.9], 1, 0.5), method=method)
    assert np.isnan(found.pieces[2:]).all()
    assert found.lower == found.pieces[0, 0] < 0 < found.pieces[0, 1] < 4
    assert found.pieces[1] == pytest.approx(10 - found.pieces[0, ::-1], abs=0.05)
    assert found.upper == found.pieces[1, 1]


@pytest.mark.parametrize("cl", [0.6827, 0.95])
@pytest.mark.parametrize("epsilon", [0, 0.2, 0.5, 1])
def test_one_measurement_gives_students_interval(epsilon, cl):
    found = dubio.interval(padded([0.0], 1, epsilon), cl)
    exact = stats.t.ppf((1 + cl) / 2, 0.5 / epsilon**2 if epsilon else np.inf)
    assert found.converged
    assert found.monte_carlo_error <= 0.01 * (found.upper - found.lower) / 2
    assert (found.lower, found.upper) == pytest.approx((-exact, exact), rel=0.02)


@pytest.mark.parametrize(
    ("data", "expected", "last_digits"),
    [
        (KAON, (493.6634, 493.638, 493.699), (1e-4, 1e-3)),
        (W_MASS, (80365.43, 80354.4, 80380.3), (0.01, 0.1)),
    ],
)
def test_reference_intervals_calibrated_once(data, expected, last_digits):
    found = dubio.interval(model(*data, 0.5), double_bootstrap=False, precision=0.003)
    assert found.mu == pytest.approx(expected[0], abs=last_digits[0] / 2)
    allowed = 0.02 * (expected[2] - expected[1]) / 2 + last_digits[1] / 2
    assert (found.lower, found.upper) == pytest.approx(expected[1:], abs=allowed)


def test_each_end_is_where_an_independent_conditional_test_puts_it():
    """Given ν s² + y², the point (y, √ν s) lies evenly on a sphere, whatever the true error."""
    values, errors, count = np.array([0.0, 0.4, 1.9]), np.array([0.5, 1.0, 0.7]), 200_000
    rng, freedom = np.random.default_rng(4), 0.5 / 0.8**2
    normal, chi_squared = rng.normal(size=(count, 3)), rng.chisquare(freedom, (count, 3))
    found = dubio.interval(padded(values, errors, 0.8), precision=0.005)
    for end in (found.lower, found.upper):
        size = np.sqrt((freedom * errors**2 + (values - end) ** 2) / (chi_squared + normal**2))
        toys = model(size * normal, size * np.sqrt(chi_squared / freedom), 0.8)
        observed = dubio.likelihood_ratio(padded(values, errors, 0.8), end)
        level = np.mean(dubio.likelihood_ratio(toys, 0.0) < observed)
        assert level == pytest.approx(0.6827, abs=0.007)


def test_the_stated_monte_carlo_error_bounds_the_spread_over_keys():
    found = [dubio.interval(model(*KAON, 0.5), key=key) for key in range(20)]
    ends, errors = (
        np.array([(x.lower, x.upper) for x in found]),
        [x.monte_carlo_error for x in found],
    )
    assert 0 < ends.std(0, ddof=1).max() < np.mean(errors) <= 0.01 * np.diff(ends).mean() / 2
    assert dubio.interval(model(*KAON, 0.5)).lower == found[0].lower


@pytest.mark.parametrize(("error", "count"), [(0.0117, 1), (0.0111, 2)])
def test_a_narrow_piece_near_the_threshold_does_not_depend_on_the_key(error, count):
    """An independent conditional test puts the level at μ = 20 at 0.71 and at 0.67."""
    for key in range(15):
        found = dubio.interval(padded([0, 1, 2, 20], [1, 1, 1, error], 0.5), key=key)
        assert found.converged
        assert np.isfinite(found.pieces[:, 0]).sum() == count


def test_a_piece_that_the_toys_cannot_decide_is_imprecise():
    keys = range(3)
    data = padded([0, 1, 2, 20], [1, 1, 1, 0.01133], 0.5)
    for found in (dubio.interval(data, key=key, precision=0.05) for key in keys):
        assert found.status == dubio.Status.IMPRECISE
        assert found.monte_carlo_error > 15


@pytest.mark.parametrize("distance", [1e4, 1e9, 1e11])
def test_a_huge_chi_squared_does_not_swamp_the_likelihood_ratio(distance):
    apart = padded([-distance, distance + 1], 1, 0)
    assert dubio.likelihood_ratio(apart, 1.5) == pytest.approx(2, rel=1e-4)
    for found, accuracy in (
        (dubio.interval(apart, ONE_SIGMA, "wilks"), 1e-4),
        (dubio.posterior(apart).interval(ONE_SIGMA), 1e-4),
        (dubio.interval(apart, ONE_SIGMA), 0.02),
    ):
        assert (found.lower, found.upper) == pytest.approx(
            0.5 + np.array([-1, 1]) / 2**0.5, abs=accuracy
        )


def test_wilks_at_a_tiny_level():
    upper = dubio.interval(padded([0.0], 1, 0), 1e-9, "wilks").upper
    assert upper == pytest.approx(1e-9 * np.sqrt(np.pi / 2), rel=1e-9, abs=0)


@pytest.mark.slow
def test_an_end_that_the_toys_cannot_fix_says_so():
    found = dubio.interval(padded([0.0], 1, 2), 0.99, precision=0.2)
    assert found.converged
    found = dubio.interval(model([0.0], 1, 2), 0.99, precision=0.001)
    assert found.status == dubio.Status.IMPRECISE
    assert found.upper == pytest.approx(stats.t.ppf(0.995, 0.125), abs=3 * found.monte_carlo_error)
