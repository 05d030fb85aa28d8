import numpy as np
import pytest
import reference
from reference import KAON, ONE_SIGMA, model, padded
from scipy import stats

import dubio


def test_dagostinis_published_kaon_mass():
    found = dubio.posterior(dubio.independent(*KAON, dubio.ErrorOnError(1.3, 0.6)))
    assert (found.mean, found.std) == pytest.approx((493.6678, 0.0161), abs=5e-5)
    # His figures are Monte Carlo output; these are the same quantities by quadrature.
    assert found.error_inflation == pytest.approx(
        [0.8794, 0.9671, 0.8337, 0.8451, 2.1553, 2.9160], abs=5e-5
    )
    expected = [493.63937, 493.65554, 493.66661, 493.68073, 493.69643]
    assert found.quantile([0.025, 0.25, 0.5, 0.75, 0.975]) == pytest.approx(expected, abs=5e-6)


@pytest.mark.parametrize(
    ("values", "epsilon", "expected"),
    [
        ([1, 3, 2.5], 0.3, (2.20822, 0.66482, 1.55584, 2.21416, 2.85904)),
        ([0, 0.1, -0.1, 10, 10.1, 9.9], 0.5, (5, 4.70370, 0.02021, 5, 9.97979)),
    ],
)
def test_known_posteriors(values, epsilon, expected):
    found = dubio.posterior(padded(values, 1, epsilon))
    lower, upper = found.interval(ONE_SIGMA)
    assert (found.mean, found.std, lower, found.median, upper) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("epsilon", [0.01, 0.2, 0.499, 0.5, 0.7, 0.5**0.5, 1, 2])
def test_one_measurement_is_students_t_with_only_the_moments_that_exist(epsilon):
    found, freedom = dubio.posterior(padded([3.0], 2.0, epsilon)), round(0.5 / epsilon**2, 12)
    assert found.log_evidence == pytest.approx(0, abs=1e-9)
    assert found.mean == pytest.approx(3 if freedom > 1 else np.nan, abs=1e-7, nan_ok=True)
    assert found.std == pytest.approx(2 * stats.t.std(freedom) if freedom > 2 else np.inf, rel=1e-7)
    prior = dubio.ErrorOnError.from_epsilon(epsilon).ratio_moments()[0] if freedom > 1 else np.inf
    assert found.error_inflation[0] == pytest.approx(prior, rel=1e-7)
    for cl in (0.5, 0.95, 1 - 5.7e-7):
        tails = stats.t.cdf(found.interval(cl), freedom, 3, 2)
        assert (tails[0], 1 - tails[1]) == pytest.approx(((1 - cl) / 2,) * 2, rel=1e-6)


@pytest.mark.parametrize("epsilon", [0.05, 0.3, 1, 2, [0.1, 0.2, 0.5, 1, 1.5, 0.05]])
def test_narrow_peaks_and_several_modes_against_a_dense_grid(epsilon):
    rng = np.random.default_rng(2)
    for _ in range(4):
        errors = np.exp(rng.normal(-2, 3, 6))
        values = (errors + np.mean(epsilon)) * rng.normal(size=6)
        found = dubio.posterior(model(values, errors, epsilon))

        def integral(data=(values, errors, epsilon), **options):
            return reference.posterior_integrals(*data, **options)

        evidence = integral()
        assert found.log_evidence == pytest.approx(np.log(evidence), abs=1e-7)
        assert integral(upto=found.median) / evidence == pytest.approx(0.5, abs=1e-7)
        second = integral(factor=lambda mu, mean=found.mean: (mu - mean) ** 2) / evidence
        assert found.std == pytest.approx(np.sqrt(second), rel=1e-7)
        assert integral(factor=lambda mu: mu) / evidence == pytest.approx(
            found.mean, abs=1e-7 * found.std
        )


def test_a_gaussian_peak_far_from_every_measurement():
    found = dubio.posterior(padded([0, 1000], 0.1, 0))
    assert (found.mean, found.median, found.std) == pytest.approx(
        (500, 500, 0.1 / 2**0.5), rel=1e-7
    )


def test_it_covers_exactly_in_dagostinis_ensemble():
    count, truth = 20_000, model(np.zeros(6), np.linspace(1, 2, 6), 1.0)
    lower, upper = dubio.posterior(dubio.simulate(3, truth, 1.0, count, "dagostini")).interval(
        0.6827
    )
    for tail in (lower > 1, upper < 1):
        assert stats.binomtest(int(tail.sum()), count, (1 - 0.6827) / 2).pvalue > 1e-3
