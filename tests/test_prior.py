import jax
import jax.numpy as jnp
import numpy as np
import pytest
from line_reference import BREAKS, ERRORS, VALUES, Integrated, assert_agrees, student
from scipy import stats

import dubio
from dubio import Status

LAW = dubio.ErrorOnError(1.3, 0.6)
MODEL = dubio.independent(VALUES, ERRORS, LAW)
ALONE = [True, False, False, False]


def likelihood(mu):
    return student(mu, 1.3, 0.6)


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, 10), (16, 16.5), (60, np.inf)])
def test_bounds_truncate_the_posterior(bounds):
    found = dubio.posterior(MODEL, prior=dubio.prior(lower=bounds[0], upper=bounds[1]))
    assert_agrees(found, Integrated(likelihood, *bounds), 1e-6)


def test_a_bound_far_in_a_gaussian_tail():
    model = dubio.independent(np.full(4, -500.0), 2.0, dubio.ErrorOnError.from_epsilon(0))
    found = dubio.posterior(model, prior=dubio.prior(lower=0))
    # The density is exp(−500 μ − μ²/2).
    assert found.mean == pytest.approx(1 / 500 - 2 / 500**3, rel=1e-8)


@pytest.mark.parametrize(("mean", "std"), [(10, 3), (9.7, 1e-4), (400, 0.01), (0, 1e3)])
def test_a_normal_prior_is_found_however_narrow_or_far(mean, std):
    found = dubio.posterior(MODEL, prior=dubio.normal_prior(mean, std, lower=1))
    density = stats.truncnorm((1 - mean) / std, np.inf, mean, std).pdf
    breaks = (*BREAKS, *(mean + std * np.array([-9, 0, 9])))
    assert_agrees(
        found, Integrated(lambda mu: likelihood(mu) * density(mu), 1, breaks=breaks), 1e-6
    )


def test_a_gaussian_in_conflict_with_its_prior_has_the_closed_form():
    model = dubio.independent(np.zeros(4), 2.0, dubio.ErrorOnError.from_epsilon(0))
    found = dubio.posterior(model, prior=dubio.normal_prior(300, 1))
    expected = (
        150,
        0.5**0.5,
        stats.multivariate_normal.logpdf(np.zeros(4), [300] * 4, 4 * np.eye(4) + 1),
    )
    assert (found.mean, found.std, found.log_evidence) == pytest.approx(expected, rel=1e-9)


def two_peaks(places, mu):
    return jax.nn.logsumexp(jax.scipy.stats.norm.logpdf(mu, places, 1e-4)) - np.log(2)


@pytest.mark.parametrize("places", [(30, 32), (18, 18.3), (17, 19), (-40, 55)])
def test_each_narrow_peak_of_a_prior_gets_its_weight(places):
    places = np.array(places, float)
    found = dubio.posterior(MODEL, prior=dubio.prior(jax.tree_util.Partial(two_peaks, places)))
    weights = [likelihood(x) for x in places]
    assert found.mean == pytest.approx(np.average(places, weights=weights), abs=1e-6)


def test_a_top_hat_that_closes_over_a_traced_slope(x64):
    def mean(slope):
        prior = dubio.prior(lambda mu: jax.scipy.stats.uniform.logpdf(mu, 25, 2) + slope * mu)
        return dubio.posterior(MODEL, prior=prior).mean

    expected = Integrated(likelihood, 25, 27).moments()
    assert jax.jvp(mean, (0.0,), (1.0,)) == pytest.approx((expected[0], expected[1] ** 2))


def power(exponent, mu):
    return exponent * jnp.log(mu)


def test_a_power_law_prior_sets_its_own_bound_and_which_moments_exist():
    def found(exponent, **bounds):
        prior = dubio.prior(jax.tree_util.Partial(power, exponent), **bounds)
        return dubio.posterior(dubio.independent(VALUES, ERRORS, LAW, mask=ALONE), prior=prior)

    def density(mu):
        return student(mu, 1.3, 0.6, VALUES[:1], ERRORS[:1]) * mu**-0.5

    assert_agrees(found(-0.5, lower=0), Integrated(density, 0), 1e-6)
    assert found(-0.5).mean == pytest.approx(found(-0.5, lower=0).mean, abs=1e-6)
    # The likelihood falls as μ^−3.6.
    assert np.isfinite(found(0.5).std)
    assert (found(0.6).std, np.isfinite(found(0.6).mean)) == (np.inf, True)
    assert np.isnan(found(1.6).mean)
    for improper in (found(2.6), found(-1.0), found(-1.0, lower=0)):
        assert improper.status == Status.IMPROPER
        assert np.isnan(improper.median)


@pytest.mark.slow
def test_derivatives_by_the_bounds_and_the_prior(x64):
    def summaries(x):
        prior = dubio.normal_prior(x[0], x[1], lower=x[2])
        found = dubio.posterior(dubio.independent(VALUES, ERRORS, LAW), prior=prior)
        return jnp.stack([found.mean, found.std, found.median, found.log_evidence])

    at, steps = np.array([14.0, 3.0, 16.0]), 1e-5 * np.eye(3)
    expected = np.transpose([(summaries(at + x) - summaries(at - x)) / 2e-5 for x in steps])
    np.testing.assert_allclose(jax.jit(jax.jacrev(summaries))(at), expected, atol=1e-6)


@pytest.mark.slow
def test_a_sampled_posterior_takes_a_prior_and_knows_when_its_draws_are_too_few():
    own = dubio.Source("error", ERRORS, "none", LAW, per_measurement=True)
    model = dubio.correlated(VALUES, None, [own])
    found = dubio.posterior(model, prior=dubio.normal_prior(15, 2, lower=14), draws=2**13)
    density = stats.truncnorm(-0.5, np.inf, 15, 2).pdf
    expected = Integrated(lambda mu: likelihood(mu) * density(mu), 14).moments()
    assert found.converged
    assert (found.mean, found.std, found.log_evidence) == pytest.approx(expected, abs=0.03)
    for far in ((300, 1), (300, 30), (1000, 100), (1e6, 1e4)):
        found = dubio.posterior(model, prior=dubio.normal_prior(*far), draws=2**13)
        assert found.status == Status.UNSAMPLED
        assert np.isnan(found.median)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dubio.prior(lower=2, upper=1), "below the upper"),
        (lambda: dubio.prior(0), "give a function"),
        (lambda: dubio.normal_prior(0, 0), "positive"),
        (lambda: dubio.posterior(MODEL, prior=jnp.abs), "dubio.prior"),
        (lambda: dubio.posterior(MODEL, prior=dubio.prior(lower=[0, 1])), "shape"),
        (lambda: dubio.posterior(MODEL, prior=dubio.prior(lambda mu: jnp.ones(3))), "one number"),
    ],
)
def test_a_bad_prior_is_refused(call, message):
    with pytest.raises(dubio.InputError, match=message):
        call()
