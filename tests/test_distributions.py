import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import log_density
from scipy import integrate, stats

import dubio
from dubio.sampling.distributions import DoubtedNormal, ErrorRatio, observe

pytestmark = pytest.mark.usefixtures("x64")
LAW = dubio.ErrorOnError(1.5, 0.6)
STUDENT = stats.t(3, 1.0, 2 * 0.4**0.5)
POINTS = np.array([-30.0, 0.5, 4.0])


def test_a_whole_error_gives_students_t():
    law = DoubtedNormal(1.0, 2.0, LAW)
    np.testing.assert_allclose(law.log_prob(POINTS), STUDENT.logpdf(POINTS), rtol=1e-12)
    assert stats.kstest(law.sample(jax.random.key(0), (20_000,)), STUDENT.cdf).pvalue > 0.01


def test_a_known_error_is_convolved():
    law = DoubtedNormal(1.0, 2.0, LAW, stat=1.5)
    exact = [
        integrate.quad(lambda z, y=y: stats.norm.pdf(z) * STUDENT.pdf(y - 1.5 * z), -9, 9)[0]
        for y in POINTS
    ]
    np.testing.assert_allclose(law.log_prob(POINTS), np.log(exact), atol=1e-6)
    rng = np.random.default_rng(0)
    other = STUDENT.rvs(20_000, rng) + rng.normal(0, 1.5, 20_000)
    assert stats.ks_2samp(law.sample(jax.random.key(0), (20_000,)), other).pvalue > 0.01


@pytest.mark.parametrize("stat", [None, 1.5])
def test_no_doubt_gives_a_gaussian_and_its_gradient(stat):
    def total(loc):
        law = DoubtedNormal(loc, 2.0, dubio.ErrorOnError.from_epsilon(0.0), stat=stat)
        return law.log_prob(POINTS).sum()

    width = np.hypot(2, stat or 0)
    value, slope = jax.value_and_grad(total)(1.0)
    assert value == pytest.approx(stats.norm.logpdf(POINTS, 1, width).sum(), abs=1e-6)
    assert slope == pytest.approx((POINTS - 1).sum() / width**2, rel=1e-6)


def test_the_ratio_follows_the_gamma_law():
    law, omega, ratios = ErrorRatio(LAW), stats.gamma(1.5, scale=1 / 0.6), np.array([0.2, 1, 30])
    exact = omega.logpdf(ratios**-2) + np.log(2 / ratios**3)
    np.testing.assert_allclose(law.log_prob(ratios), exact, rtol=1e-12)
    assert stats.kstest(law.sample(jax.random.key(0), (20_000,)) ** -2, omega.cdf).pvalue > 0.01


def test_observe_adds_an_independent_dataset():
    data = dubio.independent([*POINTS, np.nan], 2.0, LAW, mask=[1, 1, 1, 0])
    found = log_density(lambda: observe("y", data, 1.0), (), {}, {})[0]
    assert found == pytest.approx(STUDENT.logpdf(POINTS).sum())


def test_observe_adds_the_scales_of_a_correlated_dataset():
    shifts = np.array([1.0, 2.0, 0.5])
    data = dubio.correlated(POINTS, np.eye(3), [dubio.Source("gain", shifts, "full", LAW)])

    def model():
        observe("y", data, numpyro.sample("mu", numpyro.distributions.Normal()) * shifts)

    found = log_density(model, (), {}, {"mu": 0.5, "y_ratios": np.array([3.0])})[0]
    given = stats.multivariate_normal(shifts / 2, np.eye(3) + 9 * np.outer(shifts, shifts))
    priors = stats.norm.logpdf(0.5) + np.log(LAW.ratio_density(3.0))
    assert found == pytest.approx(given.logpdf(POINTS) + priors)
    with pytest.raises(dubio.InputError, match="predicted has shape"):
        observe("y", data, np.zeros(2))
