"""Independent measurements with a known error beside the doubted one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from general_reference import ONE_SIGMA, independent_deviance, law, least_squares, stat_and_syst
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dubio

ONE_HIGH = [16, 10.5, 9.5, 9], 1, 1
# Particle Data Group, 2026 listings (CC BY 4.0): values, stat and syst.
NEUTRON = (
    [877.82, 878.3, 877.7, 881.5, 880.2, 882.5, 880.7, 878.5, 887.7],
    [0.22, 1.6, 0.7, 0.7, 1.2, 1.4, 1.3, 0.7, 1.2],
    [0.20, 1.0, 0.4, 0.6, 0, 1.5, 1.2, 0.3, 1.9],
)
W_MASS = (
    [80360.2, 80366.5, 80354, 80375, 80433.5],
    [2.4, 9.8, 23, 11, 6.4],
    [9.6, 12.5, 22, 20, 6.9],
)
# The data and ε; then the best fit, the least Q and the ends of Δq = 1; and their decimals.
KNOWN_FITS = {
    "the plain mean in the wrong valley": (
        ([0, 0.1, -0.1, 12, 30, 31], 0.1, 1, 0.5),
        (0.101986, 49.72012, -0.382110, 0.609882),
        6,
    ),
    "a bias with two minima": (
        ([0, 0, 0, 8], [0.3, 0.3, 0.3, 1], 0.1, 1),
        (0.005981, 14.14876, -0.170482, 0.182449),
        6,
    ),
    "a precise outlier": (
        ([10, 10.2, 9.8, 10.1, 15], [0.3] * 4 + [0.001], [0.4] * 4 + [0.01], 0.5),
        (10.056633, 35.59902, 9.829512, 10.285786),
        6,
    ),
    "no known error": (([1, 3, 2.5], 0, 1, 0.3), (2.227904, 2.32906, 1.585226, 2.854111), 6),
    "epsilon 0": ((*ONE_HIGH, 0), (11.25, 15.625, 10.542893, 11.957107), 6),
    "epsilon 1e-9": ((*ONE_HIGH, 1e-9), (11.25, 15.625, 10.542893, 11.957107), 6),
    "epsilon 0.5": ((*ONE_HIGH, 0.5), (9.958752, 9.47697, 9.177953, 10.760716), 6),
    "epsilon 1": ((*ONE_HIGH, 1), (9.778097, 7.37920, 9.086799, 10.475767), 6),
    "epsilon 2": ((*ONE_HIGH, 2), (9.734836, 7.49884, 9.118881, 10.351693), 6),
    "neutron lifetime": ((*NEUTRON, 0.5), (878.15170, 27.14893, 877.89977, 878.47230), 5),
    "W mass": ((*W_MASS, 0.5), (80364.912, 12.40798, 80358.004, 80373.026), 3),
}


def wilks(model, cl=ONE_SIGMA):
    return dubio.interval(model, cl, "wilks")


@pytest.mark.parametrize(("data", "expected", "decimals"), KNOWN_FITS.values(), ids=KNOWN_FITS)
def test_known_fits(data, expected, decimals):
    model, (mu, deviance, *ends) = stat_and_syst(*data), expected
    best, found = dubio.fit(model), wilks(model)
    assert_allclose([best.mu, *found.pieces[0]], [mu, *ends], rtol=0, atol=10.0**-decimals)
    assert best.deviance == pytest.approx(deviance, abs=1e-5)
    assert np.isnan(found.pieces[1:]).all()


def test_two_far_groups_give_two_pieces():
    data = [0, 0.1, -0.1, 10, 10.1, 9.9], 0.1, 1, 0.5
    best, pieces = dubio.fit(stat_and_syst(*data)), wilks(stat_and_syst(*data)).pieces
    assert abs(best.mu - 5) == pytest.approx(4.790668, abs=1e-6)
    assert best.deviance == pytest.approx(35.22993, abs=1e-5)
    assert_allclose(pieces[:2], [[-0.2778729, 0.7499665], [9.2500335, 10.2778729]], atol=1e-7)
    assert_allclose(independent_deviance(*data, pieces[:2]), best.deviance + 1, atol=1e-10)
    assert np.isnan(pieces[2:]).all()


@pytest.mark.parametrize(("data", "mean", "error", "scale_factor"), [
    ([x[:8] for x in NEUTRON], 878.348626, 0.240537, 1.84285),
    (NEUTRON, 878.454552, 0.239171, 2.26089),
    (W_MASS, 80391.034, 5.937, 2.92845),
])  # fmt: skip
def test_epsilon_zero_is_the_weighted_mean(data, mean, error, scale_factor):
    model = stat_and_syst(*data, 0.0)
    found = wilks(model)
    assert_allclose([found.mu, found.upper - found.mu], [mean, error], atol=1e-4 * error, rtol=0)
    reduced = dubio.fit(model).deviance / (len(data[0]) - 1)
    assert reduced**0.5 == pytest.approx(scale_factor, abs=1e-5)


def test_w_mass_with_mild_doubt():
    found = wilks(stat_and_syst(*W_MASS, 0.2))
    expected = 80377.219, 80367.823, 80388.437
    assert_allclose([found.mu, found.lower, found.upper], expected, rtol=0, atol=1e-3)


# The outlier example of Cowan, Eur. Phys. J. C79, 133, recomputed to more digits.
@pytest.mark.parametrize(("middle", "epsilon", "mu", "deviance", "errors"), [
    (10, 0.01, 10, 5.0003, (-0.6325, 0.6325)),
    (10, 0.2, 10, 5.1118, (-0.6397, 0.6397)),
    (20, 0.01, 11.9979, 44.9768, (-0.6329, 0.6329)),
    (20, 0.2, 10.7477, 32.1827, (-0.7500, 0.7636)),
])  # fmt: skip
def test_cowans_outlier(middle, epsilon, mu, deviance, errors):
    model = stat_and_syst([8, 9, middle, 11, 12], 1, 1, epsilon)
    best = dubio.fit(model)
    found = [best.mu, best.deviance, *(wilks(model).pieces[0] - best.mu)]
    assert_allclose(found, [mu, deviance, *errors], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("middle", "factor", "ends"), [(10, 1.0565, (9.342, 10.658)), (20, 1.0617, (9.975, 11.535))]
)
def test_bartlett_factors_of_cowans_outlier(middle, factor, ends):
    model = stat_and_syst([8, 9, middle, 11, 12], 1, 1, 0.2)
    found = dubio.interval(model, ONE_SIGMA, "bartlett")
    assert_allclose(found.pieces[0], ends, rtol=0, atol=1e-3)
    assert dubio.likelihood_ratio(model, found.upper) == pytest.approx(factor, abs=1e-4)


@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([0.1, 0.5, 1.0, 2.0]))
def test_fit_and_pieces_match_a_dense_search(seed, size, epsilon):
    rng = np.random.default_rng(seed)
    stat, syst = 10 ** rng.uniform(-1, 1, size), 10 ** rng.uniform(-2, 1, size)
    data = 3 * rng.standard_t(2, size) * np.hypot(stat, syst), stat, syst, epsilon
    best, pieces = dubio.fit(stat_and_syst(*data)), wilks(stat_and_syst(*data), 0.95).pieces
    grid = np.linspace(data[0].min() - 5, data[0].max() + 5, 600)
    ratios = independent_deviance(*data, grid) - best.deviance
    assert independent_deviance(*data, best.mu) == pytest.approx(best.deviance, abs=1e-8)
    assert ratios.min() > -1e-8
    is_inside = ((grid[:, None] >= pieces[:, 0]) & (grid[:, None] <= pieces[:, 1])).any(1)
    assert (is_inside == (ratios < 3.8414588)).all()


@pytest.mark.parametrize(("unit", "offset"), [(1e-11, 0), (100, 0), (1e9, 0), (1, 1e9)])
def test_units_offsets_and_order_do_not_matter(unit, offset):
    model = stat_and_syst(np.array(ONE_HIGH[0][::-1]) * unit + offset, unit, unit, 0.5)
    found = wilks(model)
    numbers = (np.array([found.mu, found.lower, found.upper]) - offset) / unit
    assert_allclose(numbers, [9.958752, 9.177953, 10.760716], rtol=0, atol=1e-6)
    assert dubio.fit(model).deviance == pytest.approx(9.47697, abs=1e-5)


@pytest.mark.usefixtures("x64")
def test_derivatives_are_finite_down_to_epsilon_zero():
    @jax.jit
    @jax.grad
    def slopes(inputs):
        values, stat, syst, square = inputs
        eoe = dubio.ErrorOnError.from_epsilon_squared(square)
        return dubio.fit(dubio.independent(values, syst, eoe, stat=stat)).mu

    values, ones = jnp.array(ONE_HIGH[0], float), jnp.ones(4)
    by_values, by_stat, by_syst, by_square = slopes((values, ones, ones, 0.0))
    assert by_square == pytest.approx(-5.625)
    assert_allclose(by_values, 0.25)
    assert_allclose([by_stat, by_syst], [(11.25 - values) / 4] * 2)
    by_values, _, _, by_square = slopes((values, ones, ones, 0.25))
    assert by_square == pytest.approx(-0.974, abs=1e-3)  # dε² = dε here
    assert by_values[0] == pytest.approx(-0.0541, abs=1e-4)


@pytest.mark.parametrize(("changes", "message"), [
    ({"values": [1, np.nan, 2]}, r"values\[1\] is nan"),
    ({"errors": [1, 1, np.nan]}, r"errors\[2\] is nan"),
    ({"errors": [-1, 1, 1]}, r"errors\[0\] is -1"),
    ({"stat": [1, -1, 1]}, r"stat\[1\] is -1"),
    ({"stat": [1, 0, 1], "errors": [1, 0, 1]}, r"errors\[1\] is 0; so is stat"),
    ({"stat": [1, 1]}, r"stat \(2,\)"),
])  # fmt: skip
def test_bad_numbers_are_named(changes, message):
    arguments = {"values": [1, 3, 2], "errors": 1, "eoe": law(0.5), "stat": 1} | changes
    with pytest.raises(dubio.InputError, match=message):
        dubio.independent(**arguments)


def test_only_the_bad_rows_of_a_batch_fail():
    good = stat_and_syst(*ONE_HIGH, 0.5)
    values, syst, stat = (np.tile(x, (6, 1)) for x in (good.values, good.errors, good.stat))
    epsilon = np.full((6, 1), 0.5)
    values[1, 0], syst[2, 1], stat[3, 2], epsilon[4] = np.nan, np.nan, -1, -0.5
    found = dubio.fit(dubio.independent(values, syst, law(epsilon), stat=stat, mask=good.mask))
    assert_allclose(found.mu, [9.958752, *[np.nan] * 4, 9.958752], atol=1e-6)
    assert (found.status[1:5] == dubio.Status.INVALID_INPUT).all()


def test_leaving_one_out_gives_the_smaller_models():
    found = dubio.fit(dubio.leave_one_out(stat_and_syst(*NEUTRON, 0.5)))
    smaller = [dubio.fit(stat_and_syst(*np.delete(NEUTRON, i, 1), 0.5)) for i in range(9)]
    assert_allclose(found.mu, [x.mu for x in smaller], rtol=1e-12)
    assert_allclose(found.deviance, [x.deviance for x in smaller], rtol=1e-10)


def test_breakdown_is_least_squares_at_the_fitted_errors():
    values, stat, syst = map(np.array, NEUTRON)
    found = dubio.breakdown(stat_and_syst(*NEUTRON, 0.5))
    inflation = found.error_inflation["syst"]
    assert (np.isnan(inflation) == (syst == 0)).all()
    fitted = np.nan_to_num(inflation) * syst
    mu, variance, _ = least_squares(values, np.diag(stat**2 + fitted**2))
    assert_allclose([found.mu, found.error], [mu[0], variance[0, 0] ** 0.5], rtol=1e-10)
    assert_allclose(found.weights, variance[0, 0] / (stat**2 + fitted**2))
    biases = (values - mu) * fitted**2 / (stat**2 + fitted**2)
    assert_allclose(fitted**2, (syst**2 + 0.5 * biases**2) / 1.5)
    assert found.impacts["stat"] == pytest.approx(np.linalg.norm(found.weights * stat))
    assert found.impacts["syst"] == pytest.approx(np.linalg.norm(found.weights * fitted))
    assert_allclose(found.pulls, (values - mu) / np.hypot(stat, syst))


@pytest.mark.parametrize(("epsilon", "fractions", "mean"), [
    (0.2, (0.650, 0.934), 1.14),
    (0.5, (0.501, 0.822), 2.08),
])  # fmt: skip
def test_the_law_of_q_for_three_measurements(epsilon, fractions, mean):
    """The references come from 100,000 toys, so each fraction is good to 0.0016."""
    ratios = dubio.toy_likelihood_ratios(0, stat_and_syst([0] * 3, 0.3, 1, epsilon), 0.0, 200_000)
    assert ratios.min() >= 0
    assert_allclose([np.mean(ratios < 1), np.mean(ratios < 3.8415)], fractions, rtol=0, atol=0.006)
    assert ratios.mean() == pytest.approx(mean, rel=0.02)


def test_repetitions_refuse_what_they_would_ignore():
    eoe = dubio.ErrorOnError.from_repetitions(4)
    for model in dubio.independent([1, 2], 1, eoe, stat=9), dubio.correlated([1, 2], np.eye(2)):
        with pytest.raises(dubio.InputError, match="wholly doubted"):
            dubio.simulate_repetitions(0, model, 0.0, 10)


def test_no_minimum_hides_between_the_jumps_of_the_biases():
    rng, syst = np.random.default_rng(5), np.geomspace(0.02, 1, 9)
    for values in rng.normal(0, 4, (60, 9)):
        grid = independent_deviance(values, 1.0, syst, 1.0, np.linspace(-8, 8, 321))
        assert dubio.fit(stat_and_syst(values, 1.0, syst, 1.0)).deviance <= grid.min() + 1e-9
