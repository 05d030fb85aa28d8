import hypothesis.strategies as st
import mpmath
import numpy as np
import pytest
from hypothesis import given
from scipy import integrate, stats

from dubio import ErrorOnError

positive = st.floats(0.05, 50)


@given(epsilon=st.floats(1e-4, 10))
def test_the_mappings_round_trip(epsilon):
    law = ErrorOnError.from_epsilon(epsilon)
    assert law.shape == law.rate == pytest.approx(1 / (4 * epsilon**2))
    for other in (
        ErrorOnError(shape=law.shape, rate=law.rate),
        ErrorOnError.from_repetitions(law.repetitions),
        ErrorOnError.from_epsilon_squared(epsilon**2),
    ):
        assert other.epsilon == pytest.approx(epsilon, rel=1e-12)


def test_the_values_of_figure_1():
    law = ErrorOnError.from_epsilon([0.2, 0.5, 1])
    assert law.shape == pytest.approx([6.25, 1, 0.25])
    assert law.repetitions == pytest.approx([13.5, 3, 1.5])


def test_dagostini_solves_equation_22():
    law = ErrorOnError.dagostini()
    assert (law.shape, law.rate) == pytest.approx((1.294539, 0.589079), abs=1e-6)
    assert law.ratio_moments() == pytest.approx((1, 1), abs=1e-12)
    assert np.isnan(law.repetitions)


@given(shape=positive, rate=positive, omega=positive, alpha=positive)
def test_equation_16(shape, rate, omega, alpha):
    scaled = alpha * ErrorOnError(shape, rate).omega_density(alpha * omega)
    assert scaled == pytest.approx(
        ErrorOnError(shape, alpha * rate).omega_density(omega), rel=1e-9, abs=1e-300
    )


@pytest.mark.parametrize(("shape", "rate"), [(2.5, 0.6), (6.25, 6.25), (30, 40)])
def test_moments_are_those_of_the_densities(shape, rate):
    law = ErrorOnError(shape, rate)
    for density, (mean, variance) in (
        (law.omega_density, law.omega_moments()),
        (law.ratio_density, law.ratio_moments()),
        (lambda w: law.variance_density(w, 3.0), law.variance_moments(3.0)),
    ):
        moments = [
            integrate.quad(lambda x, m=m, f=density: x**m * f(x), 0, np.inf)[0] for m in range(3)
        ]
        assert moments == pytest.approx([1, mean, variance + mean**2], rel=1e-6)


@pytest.mark.parametrize("epsilon", [0.2, 0.1, 1e-4, 1e-8])
def test_the_density_keeps_its_digits_at_small_epsilon(epsilon):
    omega = 1 + epsilon
    with mpmath.workdps(60):
        k = 1 / (4 * mpmath.mpf(epsilon) ** 2)
        expected = float(k**k * omega ** (k - 1) * mpmath.exp(-k * omega) / mpmath.gamma(k))
    assert ErrorOnError.from_epsilon(epsilon).omega_density(omega) == pytest.approx(
        expected, rel=1e-7
    )


def test_densities_at_their_edges():
    assert list(ErrorOnError(1, 2).omega_density([-1, 0, np.inf])) == [0, 2, 0]
    assert list(ErrorOnError(1, 1).ratio_density([0, 1e-120, np.inf])) == [0, 0, 0]
    assert list(ErrorOnError.from_epsilon(0).ratio_density([1, 1.1])) == [np.inf, 0]


def test_the_quoted_variance_is_a_scaled_chi_squared():
    w = np.array([0.1, 2.0, 9.0])
    expected = stats.chi2.pdf(w, 4, scale=2.5 / 4)
    assert ErrorOnError.from_repetitions(5).variance_density(w, 2.5) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [0.6, 11.9, 12.1, 1e3, 1e9])
def test_the_mean_ratio_keeps_its_digits(shape):
    with mpmath.workdps(50):
        k = mpmath.mpf(shape)
        expected = float(mpmath.sqrt(k) * mpmath.gamma(k - 0.5) / mpmath.gamma(k))
    assert ErrorOnError(shape, shape).ratio_moments()[0] == pytest.approx(expected, rel=1e-13)


def test_moments_that_do_not_exist_are_infinite():
    mean, variance = ErrorOnError.from_epsilon([0, 0.5, 1]).ratio_moments()
    assert mean == pytest.approx([1, np.sqrt(np.pi), np.inf])
    assert variance == pytest.approx([0, np.inf, np.inf])
