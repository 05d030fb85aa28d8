import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from line_reference import ERRORS, VALUES, Integrated, assert_agrees, highest, student
from scipy import integrate, stats

import dubio
from dubio import ErrorOnError, Status

MODEL = dubio.independent(VALUES, ERRORS, ErrorOnError(1, 1))
SHAPES, RATES, WEIGHTS = (
    np.array([0.4, 1.3, 25.0]),
    np.array([0.4, 0.6, 25.0]),
    np.array([1, 2, 5]) / 8,
)
LAWS = ErrorOnError(SHAPES, RATES)
HYPER, ADDED = dubio.with_hyperprior(MODEL, LAWS, WEIGHTS), dubio.with_added_variance(MODEL)
GRID = np.linspace(0, 22, 221)
SHARED = dubio.correlated(VALUES, np.diag(ERRORS**2), [dubio.Source("a", [1, 2, -1, 0], 0.5)])


def profiled_law(mu):
    return np.log(WEIGHTS * student(mu, SHAPES, RATES)).max()


def gaussian(mu, added, covariance):
    residuals, total = VALUES - mu, covariance + added * np.eye(4)
    return (
        -(residuals @ np.linalg.solve(total, residuals) + np.linalg.slogdet(2 * np.pi * total)[1])
        / 2
    )


def profiled_variance(mu, covariance=None):
    covariance = np.diag(ERRORS**2) if covariance is None else covariance
    return highest(lambda x: gaussian(mu, x * x, covariance), np.linspace(0, 60, 31))[1]


def test_the_hyperprior_weighs_each_law_by_its_evidence():
    expected = Integrated(lambda mu: WEIGHTS @ student(mu, SHAPES, RATES))
    assert_agrees(dubio.posterior(HYPER), expected, 1e-6)


@pytest.mark.slow
def test_a_trusted_measurement_stays_trusted():
    law = ErrorOnError.from_epsilon([0.5, 0.5, 0.5, 0])
    own = dubio.Source("error", ERRORS, "none", law, per_measurement=True)
    for model in (dubio.independent(VALUES, ERRORS, law), dubio.correlated(VALUES, None, [own])):
        family = dubio.with_hyperprior(model, LAWS).family()
        found = (family.sources[0] if hasattr(family, "sources") else family).eoe
        np.testing.assert_allclose(found.shape, np.c_[SHAPES, SHAPES, SHAPES, [np.inf] * 3])
    model = dubio.with_hyperprior(dubio.independent(VALUES, ERRORS, law), ErrorOnError([1] * 3, 1))
    assert dubio.posterior(model).median == pytest.approx(dubio.posterior(model.base).median)


@pytest.mark.slow
def test_the_three_solvers_agree_on_a_hyperprior():
    own = dubio.Source("error", ERRORS, "none", ErrorOnError(1, 1), per_measurement=True)
    exact = dubio.posterior(HYPER)
    for model, tolerance in (
        (dubio.independent(VALUES, ERRORS, ErrorOnError(1, 1), stat=0), 1e-4),
        (dubio.correlated(VALUES, None, [own]), 0.05),
    ):
        found = dubio.posterior(dubio.with_hyperprior(model, LAWS, WEIGHTS), draws=2**14)
        for name in ("mean", "median", "log_evidence"):
            assert getattr(found, name) == pytest.approx(
                getattr(exact, name), abs=tolerance * exact.std
            )


@pytest.mark.parametrize(("model", "profile"), [(HYPER, profiled_law), (ADDED, profiled_variance)])
def test_the_fit_and_the_wilks_ends_follow_the_profile(model, profile):
    mu, top = highest(profile, GRID[::4])
    assert dubio.fit(model).mu == pytest.approx(mu, abs=1e-5)
    assert dubio.log_likelihood(model, 5.0) == pytest.approx(profile(5.0), abs=1e-9)
    assert dubio.likelihood_ratio(model, 5.0) == pytest.approx(2 * (top - profile(5.0)), abs=1e-8)
    pieces = dubio.interval(model, 0.999, "wilks").pieces
    ends = pieces[~np.isnan(pieces)]
    np.testing.assert_allclose(
        [2 * (top - profile(x)) for x in ends], stats.chi2.ppf(0.999, 1), atol=1e-3
    )


def test_the_interval_keeps_separate_pieces_apart():
    model = dubio.independent([0, 0.1, 30, 30.1], 1, ErrorOnError(1, 1))
    pieces = dubio.interval(dubio.with_hyperprior(model, LAWS, WEIGHTS), method="wilks").pieces
    assert np.isnan(pieces[2:]).all()
    assert pieces[0, 1] < 2
    np.testing.assert_allclose(pieces[0], 30.1 - pieces[1, ::-1], atol=1e-7)


def test_with_one_gaussian_law_the_toys_give_the_usual_interval():
    found = dubio.interval(dubio.with_hyperprior(MODEL, ErrorOnError.from_epsilon([0, 0, 0])), 0.9)
    half = 1.6449 * (ERRORS**-2.0).sum() ** -0.5
    assert 0 < found.monte_carlo_error < 0.02 * half
    assert found.upper - found.mu == pytest.approx(half, abs=3 * found.monte_carlo_error)


def test_a_large_scatter_of_equal_errors_gives_students_interval():
    model = dubio.with_added_variance(dubio.independent(VALUES, 0.01, ErrorOnError(1, 1)))
    found = dubio.interval(model, 0.9)
    expected = stats.t.interval(0.9, 3, VALUES.mean(), stats.sem(VALUES))
    assert (found.lower, found.upper) == pytest.approx(expected, abs=3 * found.monte_carlo_error)
    assert dubio.fit(model).added_error ** 2 == pytest.approx(VALUES.var() - 1e-4)


def test_consistent_data_get_no_added_variance():
    found = dubio.fit(dubio.with_added_variance(dubio.independent(VALUES, 20, ErrorOnError(1, 1))))
    assert (found.mu, found.added_error) == (pytest.approx(VALUES.mean()), 0)


def test_the_added_variance_of_correlated_errors_with_a_bound():
    covariance, logs = SHARED.covariance, np.linspace(-12, 22, 120)

    def density(mu):
        totals = covariance + np.exp(logs)[:, None, None] * np.eye(4)
        squares = np.linalg.solve(totals, (VALUES - mu)[:, None])[..., 0] @ (VALUES - mu)
        return integrate.trapezoid(np.exp(logs - squares / 2 - 1.25 * np.linalg.slogdet(totals)[1]))

    model = dubio.with_added_variance(SHARED)
    for lower, prior in ((-np.inf, None), (12, dubio.prior(lower=12))):
        found, expected = dubio.posterior(model, prior=prior), Integrated(density, lower)
        assert (found.mean, found.std) == pytest.approx(expected.moments()[:2], abs=1e-5)
        assert expected.below(found.median) == pytest.approx(0.5, abs=1e-6)
    assert dubio.log_likelihood(model, 9.0) == pytest.approx(profiled_variance(9.0, covariance))


def test_the_neutron_lifetime_with_an_added_variance():
    """The inputs are the PDG's, and the results were recomputed from arXiv:2004.01219's model."""
    values = [878.3, 877.7, 881.5, 880.2, 882.5, 880.7, 878.5, 887.7, 889.2]
    stat, syst = (
        [1.6, 0.7, 0.7, 1.2, 1.4, 1.3, 0.7, 1.2, 3],
        [1, 0.3, 0.6, 0, 1.5, 1.2, 0.3, 1.9, 3.8],
    )
    model = dubio.independent(values, syst, ErrorOnError(1, 1), stat=stat)
    found = dubio.posterior(dubio.with_added_variance(model, [6, 0]))
    expected = [[880.51, 880.98], [880.57, 881.07], [0.93, 1.61]]
    np.testing.assert_allclose([found.median, found.mean, found.std], expected, atol=0.006)


def test_an_improper_added_variance_is_refused_and_heavy_tails_lose_their_moments():
    three = dubio.independent(VALUES, ERRORS, ErrorOnError(1, 1), mask=[True, False, True, True])
    with pytest.raises(dubio.InputError, match="improper"):
        dubio.posterior(dubio.with_added_variance(three, 0))
    found = dubio.posterior(dubio.with_added_variance(three, [0, 1, 2, 2.1]))
    assert found.status.tolist() == [Status.IMPROPER, 0, 0, 0]
    assert np.isfinite([found.median, found.mean, found.std]).sum(1).tolist() == [3, 2, 1]


@pytest.mark.parametrize("model", [HYPER, ADDED])
def test_draws_match_the_quadrature(model):
    found, expected = dubio.sample(1, model), dubio.posterior(model)
    shares = [np.mean(found.mu < x) for x in (expected.median, *expected.interval(0.9))]
    assert found.converged
    np.testing.assert_allclose(
        shares, [0.5, 0.05, 0.95], atol=2 * found.effective_sample_size**-0.5
    )


def test_the_added_variance_is_differentiable(x64):
    def results(values):
        model = dubio.with_added_variance(dubio.independent(values, ERRORS, ErrorOnError(1, 1)))
        return dubio.fit(model).mu + dubio.posterior(model).median

    expected = [(results(VALUES + x) - results(VALUES - x)) / 2e-5 for x in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(jax.jit(jax.grad(results))(VALUES), expected, atol=1e-6)


def test_equal_eigenvalues_give_no_plausible_derivative(x64):
    def best(errors):
        model = dubio.correlated(VALUES, 0.5 * np.ones((4, 4)) + jax.numpy.diag(errors**2), [])
        return dubio.fit(dubio.with_added_variance(model)).mu

    slope = jax.jit(jax.grad(best))
    expected = [(best(ERRORS + x) - best(ERRORS - x)) / 2e-5 for x in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(slope(ERRORS), expected, atol=1e-6)
    assert not np.isfinite(slope(np.array([1, 1, 1, 1.3]))).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dubio.with_hyperprior(MODEL, LAWS, [1, 1]), "one for each law"),
        (lambda: dubio.with_hyperprior(MODEL, LAWS, [1, -1, 1]), r"weights\[1\]"),
        (lambda: dubio.with_hyperprior(MODEL, [0.1, 0.2]), "give a law"),
        (lambda: dubio.with_added_variance(MODEL, -1), "alpha"),
        (lambda: dubio.interval(ADDED, method="bartlett"), "toys, wilks"),
        (lambda: dubio.interval(ADDED, 0.99, toys=100), "needs 2,000"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(dubio.InputError, match=message):
        call()


def test_averaging_a_subset_first_moves_the_pdg_mean_and_not_the_plain_one(capsys):
    study = runpy.run_path(str(Path(__file__).parents[1] / "examples/subsampling.py"))
    study["main"](20, ("weighted mean", "PDG", "added variance, posterior"))
    plain, pdg, added = (x.split(" | ") for x in capsys.readouterr().out.splitlines()[2:])
    assert plain[1:4] == ["+0.00", "0.00", "0.00"]
    error = dubio.pdg_average(study["VALUES"], study["ERRORS"]).upper_error
    assert float(pdg[1]) == pytest.approx((493.67660 - 493.66439) / error, abs=0.01)
    assert float(added[2]) > 0
