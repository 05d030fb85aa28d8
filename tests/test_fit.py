import hypothesis.strategies as st
import numpy as np
import pytest
import reference
from hypothesis import given
from reference import KAON, model, padded
from scipy import integrate, optimize, stats

import dubio


@given(mu=st.floats(-5, 8), epsilon=st.floats(0.1, 1))
def test_cowans_profile_is_dagostinis_marginal(mu, epsilon):
    values, errors, k = [1.0, 3.0], [1.0, 0.5], 1 / (4 * epsilon**2)

    def profiled(y, s, mu):
        def minus_log(log_v):
            v = np.exp(log_v)
            return -stats.norm.logpdf(y, mu, v**0.5) - stats.gamma.logpdf(s**2, k, scale=v / k)

        return -optimize.minimize_scalar(minus_log, bounds=(-8, 8), options={"xatol": 1e-8}).fun

    def marginal(y, s, mu):
        log_omega = np.linspace(-60, 6, 8001)
        omega = np.exp(log_omega)
        joint = stats.norm.pdf(y, mu, s / omega**0.5) * stats.gamma.pdf(omega, k, scale=1 / k)
        return np.log(integrate.trapezoid(joint * omega, log_omega))

    def total(term, mu):
        return sum(term(y, s, mu) for y, s in zip(values, errors, strict=True))

    here, there = dubio.log_likelihood(padded(values, errors, epsilon), [mu, 2.0])
    assert here == pytest.approx(total(marginal, mu), abs=1e-8)
    assert here - there == pytest.approx(total(profiled, mu) - total(profiled, 2.0), abs=1e-8)


def test_the_likelihood_is_students_with_an_epsilon_for_each_measurement():
    epsilon, mu = np.array([0.01, 0.1, 0.3, 0.5, 1, 2]), np.linspace(493, 494, 7)
    expected = reference.log_likelihood(*KAON, epsilon, mu)
    assert dubio.log_likelihood(model(*KAON, epsilon), mu) == pytest.approx(expected, rel=1e-11)


def test_unequal_shape_and_rate_rescale_the_errors():
    found = dubio.log_likelihood(dubio.independent(*KAON, dubio.ErrorOnError(1.3, 0.6)), 493.67)
    errors = KAON[1] * np.sqrt(0.6 / 1.3)
    assert found == pytest.approx(reference.log_likelihood(KAON[0], errors, 0.5 / 1.3**0.5, 493.67))


def test_three_whole_errors():
    assert dubio.fit(padded([1, 3, 2.5], 1, 0.3)).mu == pytest.approx(2.227904, abs=1e-6)


def test_a_symmetric_pair_does_not_return_its_stationary_mean():
    assert abs(dubio.fit(padded([-5.0, 5.0], 1, 0.5)).mu) == pytest.approx(np.sqrt(23), abs=1e-9)


@pytest.mark.parametrize("epsilon", [0.05, 0.5, 1, 2, [0.1, 0.2, 0.5, 1, 1.5, 0.05]])
def test_the_fit_is_the_global_maximum(epsilon):
    rng = np.random.default_rng(1)
    values, errors = 3 * rng.standard_t(2, (60, 6)), np.exp(rng.normal(0, 1.5, (60, 6)))
    found = dubio.fit(model(values, errors, epsilon))
    assert found.converged.all()
    for y, s, mu in zip(values, errors, found.mu, strict=True):
        ours, best = reference.log_likelihood(
            y, s, epsilon, [mu, reference.best_fit(y, s, epsilon)]
        )
        assert ours >= best - 1e-9


def test_a_peak_narrower_than_the_rounding_is_hit_exactly():
    values, errors = [0.48, 1.18576847, -0.2, 1.21], [6e-3, 1.9e-25, 7e-11, 5e-5]
    assert dubio.fit(padded(values, errors, 2)).mu == 1.18576847


@pytest.mark.parametrize("size", [1, 33])
def test_other_sizes(size):
    rng = np.random.default_rng(size)
    values, errors = rng.standard_t(2, size), rng.uniform(0.1, 2, size)
    assert dubio.fit(model(values, errors, 0.7)).mu == pytest.approx(
        reference.best_fit(values, errors, 0.7), abs=1e-6
    )


def test_the_likelihood_ratio_is_zero_at_the_fit_and_positive_elsewhere():
    kaon = model(*KAON, 0.5)
    mu = np.append(np.linspace(493.6, 493.75, 50), dubio.fit(kaon).mu)
    log_l = reference.log_likelihood(*KAON, 0.5, mu)
    ratios = dubio.likelihood_ratio(kaon, mu)
    assert ratios == pytest.approx(2 * (log_l[-1] - log_l), abs=1e-10)
    assert ratios.min() == 0


def test_a_maximum_just_short_of_a_kink_is_not_stepped_over():
    values, stat = np.array([[7.858, -3.562], [29, 55]]), np.array([[0.7, 3.125], [6.161, 1.057]])
    batch = model(values, 1, 0.5, stat=stat)
    biases, grid = np.linspace(0, 1, 2001)[:, None, None], np.linspace(*values.T, 2001).T
    for row, found in enumerate(dubio.fit(batch).mu):
        residuals = values[row, :, None] - grid[row]
        terms = ((1 - biases) * residuals / stat[row, :, None]) ** 2
        deviances = (terms + 3 * np.log1p((biases * residuals) ** 2 / 2)).min(0).sum(0)
        alone = dubio.fit(model(values[row], 1, 0.5, stat=stat[row])).mu
        assert (found, alone) == pytest.approx([grid[row, deviances.argmin()]] * 2, abs=0.02)
