import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import stats as laws
from scipy import integrate, special, stats

import dubio
from dubio import counting

POWERS = st.floats(0.2, 4) | st.floats(-4, -0.2)


def gaussian(**options):
    return counting.jeffreys_prior(
        lambda x, y: laws.norm.logpdf(y, x["mean"], x["std"]),
        "real",
        location=lambda x: (x["mean"], x["std"]),
        **options,
    )


def poisson(mean):
    return counting.jeffreys_prior(
        lambda x, n: laws.poisson.logpmf(n, mean(x)),
        "counts",
        location=lambda x: (mean(x), mean(x) ** 0.5),
    )


@given(count=st.integers(0, 50), p=POWERS, a=st.floats(0.1, 3))
def test_the_invariant_prior_makes_inferences_independent_of_p(count, p, a):
    own = counting.poisson_posterior(count, p=p, q=1 - a / p)
    assert counting.poisson_posterior(count, p=p, a=a).shape == pytest.approx(own.shape)
    assert own.quantile([0.1, 0.9]) == pytest.approx(stats.gamma.ppf([0.1, 0.9], count + a))
    assert own.moment([1, 2.5]) == pytest.approx(special.poch(count + a, [1, 2.5]))


@given(count=st.integers(0, 50), p=st.floats(1.1, 4))
def test_a_flat_prior_makes_them_depend_on_p(count, p):
    both = counting.poisson_posterior(count, p=[1, p], q=0)
    assert np.diff(both.mean) == pytest.approx(p - 1)
    assert np.diff(both.quantile(0.9)) > p - 1


def test_the_flat_limit_for_no_events():
    limits = counting.poisson_posterior([0, 0], q=[0, 0.5]).quantile(0.9)
    assert limits == pytest.approx([np.log(10), stats.chi2.ppf(0.9, 1) / 2], abs=1e-11)
    assert round(limits[0], 4) == 2.3026


@pytest.mark.parametrize(("p", "q"), [(2, 0.3), (-1, 2), (0.5, -1)])
def test_the_densities_are_likelihood_times_prior(p, q):
    def product(mu_p):
        return stats.poisson.pmf(3, mu_p ** (1 / p)) * mu_p**-q

    posterior, at = counting.poisson_posterior(3, p=p, q=q), np.array([0.4, 2.0])
    expected = product(at) / integrate.quad(product, 0, np.inf)[0]
    assert posterior.power_density(at) == pytest.approx(expected)
    assert posterior.density(at) == pytest.approx(stats.gamma.pdf(at, posterior.shape))
    assert posterior.cdf(at) == pytest.approx(stats.gamma.cdf(at, posterior.shape))
    assert posterior.density([-1, 0]).tolist() == [0, 0]


def test_moments_diverge_or_keep_their_digits():
    moments = counting.poisson_posterior([0, 1e9], a=1).moment([-1, 2])
    assert moments == pytest.approx([np.inf, (1e9 + 1) * (1e9 + 2)], rel=1e-12)


def test_far_quantiles_keep_their_digits_or_are_refused():
    counts, levels = np.array([[0], [3], [100]]), np.array([1e-100, 1e-20, 1e-12, 0.3, 1 - 1e-6])
    posterior = counting.poisson_posterior(counts)
    np.testing.assert_allclose(
        posterior.quantile(levels), stats.gamma.ppf(levels, counts + 0.5), 1e-6
    )
    with pytest.raises(dubio.InputError, match="1e-10 below 1"):
        posterior.quantile(1 - 1e-15)
    with pytest.raises(dubio.InputError, match="count is empty"):
        counting.poisson_posterior([])


def test_an_improper_posterior_is_refused():
    with pytest.raises(dubio.InputError, match="improper"):
        counting.poisson_posterior(0, q=1)
    with pytest.raises(dubio.InputError, match="p is 0"):
        counting.poisson_posterior(1, p=0)
    with pytest.raises(dubio.InputError, match="whole number"):
        counting.poisson_posterior(1.5)
    batch = counting.poisson_posterior([[0, 1, -1]], q=1)
    statuses = dubio.Status.IMPROPER, dubio.Status.CONVERGED, dubio.Status.INVALID_INPUT
    assert batch.status.tolist() == [list(statuses)]
    assert np.allclose(batch.median, [[np.nan, np.log(2), np.nan]], equal_nan=True)


@pytest.mark.slow
def test_a_limit_has_a_gradient_by_the_prior(x64):
    slope = jax.grad(lambda a: counting.poisson_posterior(2, a=a).quantile(0.9))(0.5)
    assert slope == pytest.approx(np.diff(stats.gamma.ppf(0.9, [2.4999, 2.5001]))[0] / 2e-4)


@pytest.mark.parametrize("p", [1, -0.5])
def test_the_automatic_prior_is_prospers_and_transforms_as_a_density(p):
    prior = poisson(lambda mu_p: mu_p ** (1 / p))
    for mu in (1e-3, 0.7, 30.0, 1e6):
        expected = (mu**p) ** (1 / (2 * p) - 1) / abs(p)  # Eq. (12) with a = ½
        assert np.exp(prior.log_density(mu**p)) == pytest.approx(expected, rel=1e-8)
        assert expected * abs(p) * mu ** (p - 1) == pytest.approx(mu**-0.5)


def test_the_gaussian_jointly_and_by_subspace():
    joint = gaussian()
    apart = gaussian(subspaces=["mean", "std"], reference={"mean": 0, "std": 1})
    for mean, std in [(0, 1), (80, 0.01), (-3, 50)]:
        point = {"mean": mean, "std": std}
        assert np.exp(joint.log_density(point)) == pytest.approx(2**0.5 / std**2, rel=1e-9)
        assert np.exp(apart.log_density(point)) == pytest.approx(2**0.5 / std, rel=1e-9)


def test_independent_observations_add_their_information():
    design = np.array([[1.0, 1.0], [0.0, 3.0]])  # a signal region and a sideband
    means = design @ [2.0, 1.5]
    expected = design.T @ (design / means[:, None])
    assert poisson(lambda x: design @ x).information([2.0, 1.5]) == pytest.approx(expected)
    assert poisson(lambda x: x.sum()).log_density([2.0, 1.5]) == -np.inf


@pytest.mark.slow
def test_other_outcomes_and_heavy_tails():
    coin = counting.jeffreys_prior(lambda p, k: laws.binom.logpmf(k, 7, p), range(8))
    assert coin.information(0.2) == pytest.approx(np.array([[7 / 0.16]]))
    lifetime = counting.jeffreys_prior(
        lambda tau, t: laws.expon.logpdf(t, scale=tau), "positive", location=lambda x: (x, x)
    )
    assert lifetime.log_density(3e-5) == pytest.approx(-np.log(3e-5))
    line = counting.jeffreys_prior(
        lambda m, x: laws.cauchy.logpdf(x, m), "real", location=lambda m: (m + 0.3, 2)
    )
    assert line.information(91.0) == pytest.approx(np.array([[0.5]]))


@pytest.mark.parametrize(
    ("logpmf", "location", "message"),
    [
        (stats.poisson.logpmf, lambda x: (x, 1), "write them with jax.numpy"),
        (laws.poisson.logpmf, (3, 2), "a function that returns a centre and a width"),
        (laws.poisson.logpmf, lambda x: x, "not a pair"),
        (laws.poisson.logpmf, lambda x: (x, 1), "the score is not finite here"),
    ],
)
def test_a_prior_that_cannot_be_found_says_why(logpmf, location, message):
    with pytest.raises(dubio.InputError, match=message):
        counting.jeffreys_prior(lambda x, n: logpmf(n, x), "counts", location=location).log_density(
            0.0
        )


def test_a_likelihood_that_is_not_normalised_is_refused():
    prior = counting.jeffreys_prior(
        lambda m, x: -((x - m) ** 2) / 2, "real", location=lambda m: (m, 1)
    )
    with pytest.raises(dubio.InputError, match=r"add up to 2\.5066"):
        prior.log_density(0.0)
    with pytest.raises(dubio.InputError, match="reference"):
        gaussian(subspaces=["mean", "std"])
    with pytest.raises(dubio.InputError, match="location"):
        counting.jeffreys_prior(jnp.add, "counts")


@pytest.mark.slow
@pytest.mark.parametrize("is_x64", [False, True])
def test_numpyro_samples_the_jeffreys_posterior(is_x64):
    import numpyro
    from numpyro import distributions, infer

    prior = poisson(lambda x: x["root"] ** 2)

    def model():
        mean = prior.sample({"root": distributions.constraints.positive})["root"] ** 2
        numpyro.sample("count", distributions.Poisson(mean), obs=2)

    with jax.enable_x64(is_x64):
        chain = infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=8000, progress_bar=False)
        chain.run(jax.random.key(1))
        means = np.asarray(chain.get_samples()["root"]) ** 2
    assert means.mean() == pytest.approx(2.5, abs=0.12)


def test_the_prior_has_a_gradient(x64):
    assert jax.grad(poisson(lambda mu: mu).log_density)(4.0) == pytest.approx(-1 / 8)
