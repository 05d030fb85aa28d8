import dataclasses
import warnings

import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from numpyro.diagnostics import effective_sample_size
from scipy import stats

import dubio
from dubio import Status
from dubio.sampling.chains import assembled
from dubio.sampling.posteriors import Chains

law = dubio.ErrorOnError.from_epsilon
EQUAL, UNEQUAL = np.array([0, 0.1, -0.1, 10, 10.1, 9.9]), np.array([0, 0.1, -0.1, 99, 100, 102])
LEVELS = np.array([0.05, 0.3, 0.5, 0.7, 0.95])


def student_quantiles(values, grid, log_prior=0.0):
    heights = stats.t.logpdf(values[:, None] - grid, 2).sum(0) + log_prior
    return grid_quantiles(grid, np.exp(heights - heights.max()) * np.gradient(grid))


def grid_quantiles(grid, masses):
    return np.interp(LEVELS, (np.cumsum(masses) - masses / 2) / masses.sum(), grid)


def assert_follows(samples, quantiles):
    assert samples.converged
    is_below = (samples.by_chain["mu"][..., None] < quantiles) * 1.0
    errors = np.sqrt(LEVELS * (1 - LEVELS) / effective_sample_size(is_below))
    assert (errors < 0.015).all()
    assert (np.abs(is_below.mean((0, 1)) - LEVELS) < 4 * errors).all()


@pytest.mark.parametrize("values", [EQUAL, UNEQUAL])
def test_separated_modes_get_their_weights_for_every_seed(values):
    quantiles = student_quantiles(values, np.linspace(-100, 200, 300_001))
    for seed in range(8):
        assert_follows(dubio.sample(seed, dubio.independent(values, 1, law(0.5))), quantiles)


def test_closed_forms_with_masks_and_in_any_units():
    values, mask = np.where([1, 0, 0, 0, 0, 0], 3e9, np.nan), [1, 0, 0, 0, 0, 0]
    one = dubio.independent(values, 2, law(0.5), mask=mask)
    assert_follows(dubio.sample(jax.random.key(1), one), stats.t.ppf(LEVELS, 2, 3e9, 2))
    gaussian = dubio.sample(2, dubio.independent(EQUAL * 1e-11, 1e-11, law(0.0)))
    assert_follows(gaussian, stats.norm.ppf(LEVELS, 5e-11, 1e-11 / 6**0.5))
    assert gaussian.divergences == 0


def test_known_errors_are_convolved_not_profiled():
    grid, errors = np.linspace(-15, 25, 2001), np.array([0.5, 0.5, 0.5, 1, 1, 1])
    omega = stats.gamma.ppf((np.arange(2000) + 0.5) / 2000, 1)[:, None]
    factors = [
        stats.norm.pdf(y - grid, 0, np.sqrt(1 + s**2 / omega)).mean(0)
        for y, s in zip(EQUAL, errors, strict=True)
    ]
    samples = dubio.sample(0, dubio.independent(EQUAL, errors, law(0.5), stat=1))
    assert_follows(samples, grid_quantiles(grid, np.prod(factors, 0)))


def test_correlated_sources_with_a_design_matrix():
    values, shifts = np.array([4.0, -5, -1, -3]), np.array([2, 1, 1.5, 1])
    design = np.array([[1, 0], [1, 0.1], [1, 1], [1, -1]])
    sources = [dubio.Source("own", 1, "none", law(0.5)), dubio.Source("all", shifts, 1, law(0.5))]
    samples = dubio.sample(0, dubio.correlated(values, np.eye(4) / 4, sources, design=design))
    assert samples.mu.shape == (16_000, 2)

    axis = np.linspace(-4, 20, 80)
    x = np.stack(np.meshgrid(axis, axis)).reshape(2, -1, 1, 1)
    inverse = np.linalg.inv(
        (0.25 + np.exp(x[0])) * np.eye(4) + np.exp(x[1]) * np.outer(shifts, shifts)
    )
    covariance = np.linalg.inv(design.T @ inverse @ design)
    means = covariance @ design.T @ inverse @ values
    residuals = values - means @ design.T
    weights = np.exp(
        -np.einsum("ni,nij,nj->n", residuals, inverse, residuals) / 2
        - (x + np.exp(-x)).sum(0).ravel()
    ) * np.sqrt(np.linalg.det(inverse) * np.linalg.det(covariance))
    grid = np.linspace(-60, 40, 1001)
    for p in range(2):
        widths = np.sqrt(covariance[:, p, p, None])
        below = weights @ stats.norm.cdf(grid, means[:, p, None], widths) / weights.sum()
        own = dataclasses.replace(samples, mu=samples.mu[:, p])
        assert_follows(own, np.interp(LEVELS, below, grid))


def power(exponent, mu):
    return exponent * jax.numpy.log(mu)


@pytest.mark.parametrize(
    ("exponent", "lower", "upper"),
    [(-0.5, 0, np.inf), (0.0, 120, np.inf), (0.0, 1e5, np.inf), (2.0, 0.5, 0.501)],
)
def test_priors_and_bounds(exponent, lower, upper):
    prior = dubio.prior(Partial(power, exponent), lower=lower, upper=upper)
    samples = dubio.sample(0, dubio.independent(UNEQUAL, 1, law(0.5)), prior=prior)
    assert lower <= samples.mu.min() <= samples.mu.max() <= upper
    grid = lower + np.geomspace(1e-12, min(upper - lower, 1e7), 400_001)
    assert_follows(samples, student_quantiles(UNEQUAL, grid, exponent * np.log(grid)))


@pytest.mark.parametrize("exponent", [-1.0, 20.0])
def test_an_improper_posterior_is_refused(exponent):
    prior = dubio.prior(Partial(power, exponent), lower=0)
    with pytest.raises(dubio.InputError, match="improper"):
        dubio.sample(0, dubio.independent(UNEQUAL, 1, law(0.5)), prior=prior)
    batch = dubio.sample(0, dubio.independent([UNEQUAL], 1, law(0.5)), prior=prior)
    assert batch.status == [Status.IMPROPER]
    assert np.isnan(batch.mu).all()


def test_a_bad_row_leaves_the_others_alone():
    batch = dubio.sample(3, dubio.independent([EQUAL, EQUAL], [[1], [-1]], law(0.5)))
    assert batch.status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    assert np.isnan(batch.mu[:, 1]).all()
    alone = dubio.sample(key=3, model=dubio.independent(EQUAL, 1, law(0.5)))
    assert (batch.mu[:, 0] == alone.mu).all()


def test_chains_that_disagree_or_diverge_get_a_status():
    noise, calm = np.random.default_rng(0).normal(size=(2, 4, 500)), np.zeros((4, 500), bool)

    def judged(mu, is_divergent=calm):
        return assembled(Chains(mu[None], noise[1], is_divergent, np.int32(0)), lambda x: x[..., 0])

    assert judged(noise[0]).converged
    stuck = judged(noise[0] + np.array([[0], [0], [0], [10]]))
    assert stuck.status == Status.STEP_LIMIT
    assert stuck.r_hat > 1.5
    assert np.isnan(stuck.mu).all()
    assert judged(noise[0], noise[1] > 1.5).status == Status.IMPRECISE


def test_arviz_takes_the_draws_and_agrees_on_the_diagnostics():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its notice of a coming release
        import arviz
    samples = dubio.sample(0, dubio.independent(EQUAL, 1, law(0.5)))
    data = samples.to_arviz()
    assert float(arviz.rhat(data)["mu"]) == pytest.approx(samples.r_hat, abs=1e-6)
    assert float(arviz.ess(data)["mu"]) == pytest.approx(samples.effective_sample_size, rel=0.05)
    assert int(data.sample_stats["diverging"].sum()) == samples.divergences


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"draws": 3}, "draws is 3"),
        ({"chains": 1}, "chains is 1"),
        ({"warmup": 200.5}, "warmup"),
        ({"chains": 1000, "draws": 10**6}, "limit"),
        ({"prior": 1.0}, "dubio.prior"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(dubio.InputError, match=message):
        dubio.sample(0, dubio.independent(EQUAL, 1, law(0.5)), **settings)
