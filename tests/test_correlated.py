"""Correlated sources, against a minimisation over the biases and against the simpler solvers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from general_reference import (
    ONE_SIGMA,
    Problem,
    coefficient,
    law,
    least_squares,
    random_problem,
    stat_and_syst,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import dubio

PROBLEM, PADDED = random_problem(2), random_problem(1, 4)
seeds = st.integers(0, 2**32)


def summary(model, mu):
    """Return the numbers on which any two forms of one model must agree."""
    best, test = dubio.fit(model), dubio.goodness_of_fit(model, "bartlett")
    intervals = (dubio.interval(model, 0.9, method) for method in ("wilks", "bartlett"))
    ends = [end for found in intervals for end in (found.lower, found.upper)]
    likelihood = dubio.log_likelihood(model, mu), dubio.likelihood_ratio(model, mu)
    return np.array([best.mu, *ends, best.deviance, *likelihood, test.statistic, test.p_value])


def uncorrelated(values, stat, syst, epsilon):
    return Problem(values, np.diag(stat**2), syst, epsilon).model()


def one_common_bias(epsilon, stat=1e-3, size=3):
    source = np.ones(size), np.ones((size, size)), epsilon
    return Problem(np.zeros(size), stat**2 * np.eye(size), np.zeros(size), 0.5, (source,)).model()


def test_the_best_fit_may_lie_outside_the_data():
    sources = (np.ones(4), np.eye(4), 0.5), (np.array([2, 1, 1.5, 1]), np.ones((4, 4)), 0.5)
    problem = Problem(np.array([4.0, -5, -1, -3]), np.eye(4) / 4, np.zeros(4), 0.5, sources)
    best = dubio.fit(problem.model())
    assert best.mu == pytest.approx(-11.360, abs=1e-3)
    assert best.deviance == pytest.approx(problem.solve().deviance, abs=1e-8)
    assert dubio.likelihood_ratio(problem.model(), -2.071) == pytest.approx(4.099, abs=1e-3)
    pieces = dubio.interval(problem.model(), 0.96, "wilks").pieces  # Δq = 4.218
    assert pieces[0, 0] < -11.36 < pieces[0, 1] < pieces[1, 0] < -2.071 < pieces[1, 1]
    for end in pieces[:2].ravel():
        ratio = problem.solve({0: end}).deviance - best.deviance
        assert ratio == pytest.approx(stats.chi2.ppf(0.96, 1), abs=1e-6)


@settings(max_examples=15)
@given(seeds, st.integers(3, 6))
def test_fit_interval_and_goodness_match_the_biases(seed, size):
    problem = random_problem(seed, size)
    model, best, (factor, expected) = problem.model(), problem.solve(), problem.bartlett([0])
    found = dubio.fit(model)
    assert_allclose([found.mu, found.deviance], [best.mu[0], best.deviance], atol=1e-6)
    upper = dubio.interval(model, ONE_SIGMA, "bartlett").upper
    assert problem.solve({0: upper}).deviance - best.deviance == pytest.approx(factor, abs=1e-6)
    corrected = best.deviance * (size - 1) / expected
    test = dubio.goodness_of_fit(model, "bartlett")
    assert_allclose([test.statistic, test.freedom], [corrected, size - 1], rtol=1e-6)
    assert test.p_value == pytest.approx(stats.chi2.sf(corrected, size - 1), rel=1e-5)


@given(seeds, st.integers(2, 6), st.sampled_from([0.0, 0.1, 0.5, 1.0]), st.booleans())
def test_the_solvers_agree_where_their_models_overlap(seed, size, epsilon, is_whole):
    rng = np.random.default_rng(seed)
    stat, syst = rng.uniform(0.2, 2, (2, size))
    values, mu = 2 * rng.standard_t(3, size), 3 * rng.normal()
    stat[: size if is_whole else 1] = 0
    syst[-1] *= is_whole
    expected = summary(stat_and_syst(values, stat, syst, epsilon), mu)
    # ε = 0 is set afterwards, so that the source stays among the doubted ones.
    general = dubio.with_epsilon(uncorrelated(values, stat, syst, 0.5), epsilon)
    assert_allclose(summary(general, mu), expected, rtol=1e-7, atol=1e-7)
    if is_whole:
        whole = reference.padded(values, syst, epsilon)
        assert_allclose(summary(whole, mu), expected, rtol=1e-7, atol=1e-7)


def test_a_law_with_two_parameters_means_the_same_to_both_solvers():
    data = np.array([1, 3, 2.5, 9]), np.array([0.5, 0, 1, 0.3]), np.array([1, 0.5, 0, 1])
    eoe = dubio.ErrorOnError(np.array([1.3]), np.array([0.6]))
    simple, general = stat_and_syst(*data, 0.5), uncorrelated(*data, 0.5)
    sources = tuple(dataclasses.replace(source, eoe=eoe) for source in general.sources)
    models = dataclasses.replace(simple, eoe=eoe), dataclasses.replace(general, sources=sources)
    assert_allclose(*(summary(model, 1.0) for model in models), rtol=1e-8)
    for ensemble in ("cowan", "dagostini"):
        toys = [dubio.simulate(4, model, 2.0, 200, ensemble) for model in models]
        assert_allclose(*(x.values[:, :4] for x in toys), atol=1e-9)
        assert_allclose(*(x.total_errors[:, :4] for x in toys), rtol=1e-9)
    ratios = (dubio.toy_likelihood_ratios(4, model, 2.0, 200) for model in models)
    assert_allclose(*ratios, atol=1e-5)


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_one_wholly_doubted_source_gives_students_density(rank):
    shifts, matrix = np.array([1, -2, 0.5, 3])[:rank], coefficient(rank, 0.4)
    source, values = (shifts, matrix, 0.3), PROBLEM.values[:rank]
    problem = Problem(values, np.zeros((rank, rank)), np.zeros(rank), 0.5, (source,))
    density = stats.multivariate_t(np.full(rank, 1.5), problem.covariance, df=0.5 / 0.3**2)
    assert dubio.log_likelihood(problem.model(), 1.5) == pytest.approx(density.logpdf(values))


def test_epsilon_zero_is_least_squares():
    model = dubio.with_epsilon(PROBLEM.model(), 0.0)
    (mu,), ((variance,),), chi_squared = least_squares(PROBLEM.values, PROBLEM.covariance)
    found = dubio.interval(model, ONE_SIGMA, "bartlett")
    assert_allclose(found.pieces[0], mu + np.array([-1, 1]) * variance**0.5)
    assert dubio.fit(model).deviance == pytest.approx(chi_squared)
    density = stats.multivariate_normal(np.ones(6), PROBLEM.covariance)
    assert dubio.log_likelihood(model, 1.0) == pytest.approx(density.logpdf(PROBLEM.values))


def in_units(problem, unit, offset=0):
    shared = tuple((unit * shifts, *rest) for shifts, *rest in problem.shared)
    return problem._replace(
        values=problem.values * unit + offset,
        known=problem.known * unit**2,
        own=problem.own * unit,
        shared=shared,
    )


@pytest.mark.parametrize(("unit", "offset"), [(1e-11, 0), (100, 0), (1e9, 0), (1, 1e9)])
def test_units_offsets_and_order_do_not_matter(unit, offset):
    moved = in_units(PADDED.taken([2, 0, 3, 1]), unit, offset)
    moved = moved._replace(shared=tuple((-x, *rest) for x, *rest in moved.shared[::-1]))
    found = summary(moved.model(), unit + offset)
    found[:5] = (found[:5] - offset) / unit
    found[6] += 4 * np.log(unit)
    assert_allclose(found, summary(PADDED.model(), 1.0), rtol=1e-5 if offset else 1e-9)


@pytest.mark.parametrize("garbage", [np.inf, 0.0, -1.0, 0.9, 1e100, 1e300])
def test_masked_entries_may_be_anything(garbage):
    model = PADDED.model(garbage)
    assert_allclose(summary(model, 1.0), summary(PADDED.model(np.nan), 1.0), rtol=1e-10)
    assert model.notes == ()


def test_the_rank_can_be_overridden():
    plain = PADDED.model()
    sources = [source.as_source() for source in plain.sources]
    sources[2] = dataclasses.replace(sources[2], rank=4)
    model = dubio.correlated(plain.values, plain.known_covariance, sources, mask=plain.mask)
    ranks = np.array([x.shape[1] for x, _ in PADDED.loadings()])
    assert plain.sources[2].rank == ranks[-1] == 2
    ranks[-1] = 4
    found, expected = dubio.fit(model), PADDED.solve(ranks=ranks)
    assert_allclose([found.mu, found.deviance], [expected.mu[0], expected.deviance], atol=1e-6)


def assert_fits(found, problems):
    answers = [problem.solve() for problem in problems]
    assert_allclose(found.mu, [answer.mu[0] for answer in answers], atol=1e-6)
    assert_allclose(found.deviance, [answer.deviance for answer in answers], atol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e100])
def test_leaving_one_out_gives_the_smaller_models(unit):
    problem = random_problem(2)._replace(shared=((PROBLEM.own + 1, np.eye(6), 0.4),))
    found = dubio.fit(dubio.leave_one_out(in_units(problem, unit).model()))
    assert_fits(dataclasses.replace(found, mu=found.mu / unit), map(problem.without, range(6)))


def test_a_scan_over_epsilon_changes_only_the_named_source():
    first, (shifts, matrix, _) = PROBLEM.shared
    found = dubio.fit(dubio.with_epsilon(PROBLEM.model(), [0.1, 0.6], "second"))
    assert_fits(found, [PROBLEM._replace(shared=(first, (shifts, matrix, x))) for x in (0.1, 0.6)])


def test_a_scan_over_a_correlation_recounts_the_rank():
    (shifts, _, epsilon), second = PROBLEM.shared
    coefficients = [-0.25, 0.0, 0.5, 1.0]
    found = dubio.fit(dubio.with_correlation(PROBLEM.model(), "first", coefficients))
    sources = [((shifts, coefficient(6, x), epsilon), second) for x in coefficients]
    assert_fits(found, [PROBLEM._replace(shared=shared) for shared in sources])


def test_every_argument_may_be_a_batch_in_which_only_the_bad_rows_fail():
    problems = [random_problem(seed) for seed in range(10)]
    values, known, own, own_epsilon = (np.array([x[i] for x in problems]) for i in range(4))
    first, second = (
        [np.array(x) for x in zip(*(x.shared[i] for x in problems), strict=True)] for i in (0, 1)
    )
    mask = np.ones((10, 6), bool)
    values[1, 2] = own[2, 0] = np.nan
    known[3, 0, 0], first[1][4, 1, 2], second[2][5], mask[6] = -1, 1.5, -0.5, False
    second[0][7], second[1][7] = 9, coefficient(6, -0.9)
    mask[9, 4], values[9, 4], first[1][9, 4], second[0][9, 4] = False, np.nan, -1, 1e200
    sources = [
        dubio.Source("first", *first[:2], law(first[2][:, None])),
        dubio.Source("own", own, "none", law(own_epsilon[:, None]), per_measurement=True),
        dubio.Source("second", *second[:2], law(second[2][:, None])),
    ]
    found = dubio.fit(dubio.correlated(values, known, sources, mask=mask))
    assert (found.status[1:8] == dubio.Status.INVALID_INPUT).all()
    assert np.isnan([found.mu[1:8], found.deviance[1:8]]).all()
    good = jax.tree.map(lambda x: x[[0, 8, 9]], found)
    assert_fits(good, [problems[0], problems[8], problems[9].without(4)])


def test_breakdown_is_least_squares_at_the_fitted_scales():
    found, scales = dubio.breakdown(PROBLEM.model()), PROBLEM.solve().scales
    *own, first, second = (x * y for x, y in zip(scales, PROBLEM.covariances, strict=True))
    parts = {"known": PROBLEM.known, "own": sum(own), "first": first, "second": second}
    weights = np.linalg.solve(sum(parts.values()), np.ones(6))
    variance, weights = 1 / weights.sum(), weights / weights.sum()
    assert_allclose(found.weights, weights, atol=1e-6)
    assert_allclose([found.mu, found.error], [weights @ PROBLEM.values, variance**0.5], atol=1e-6)
    impacts = {name: (weights @ part @ weights) ** 0.5 for name, part in parts.items()}
    assert found.impacts == pytest.approx(impacts, abs=1e-6)
    inflation, is_doubted = found.error_inflation, PROBLEM.own > 0
    inflations = [*inflation["own"][is_doubted], inflation["first"], inflation["second"]]
    assert_allclose(inflations, scales**0.5, rtol=1e-6)
    assert np.isnan(inflation["own"][~is_doubted]).all()
    assert_allclose(found.pulls, (PROBLEM.values - found.mu) / PROBLEM.covariance.diagonal() ** 0.5)


@pytest.mark.parametrize("ensemble", ["cowan", "dagostini"])
def test_toy_ratios_are_those_of_the_simulated_models(ensemble):
    arguments = 3, PADDED.model(), 5.0, 300, ensemble
    tuned = dubio.toy_likelihood_ratios(*arguments)
    assert_allclose(tuned, dubio.likelihood_ratio(dubio.simulate(*arguments), 5.0), atol=1e-5)
    assert tuned.min() >= 0
    later = dubio.toy_likelihood_ratios(*arguments[:3], 100, ensemble, first=200)
    assert_allclose(later, tuned[200:], atol=1e-9)


def test_cowans_toys_have_the_true_covariance_and_gamma_scales():
    toys = dubio.simulate(5, PROBLEM.model(), 7.0, 20_000)
    whitened = np.linalg.solve(np.linalg.cholesky(PROBLEM.covariance), toys.values.T - 7)
    first, own, second = (source.quoted_scale.T for source in toys.sources)
    scales = [*own[PROBLEM.own > 0], *first, *second]
    laws = [stats.gamma(0.25 / x**2, scale=4 * x**2) for _, x in PROBLEM.loadings()]
    normal = [stats.norm.ppf(x.cdf(scale)) for x, scale in zip(laws, scales, strict=True)]
    variates = np.concatenate([whitened, normal])
    assert min(stats.kstest(x, "norm").pvalue for x in variates) > 1e-3
    assert_allclose(np.cov(variates), np.eye(12), atol=0.035)


def test_dagostinis_toys_share_the_true_scale_of_a_source():
    source = np.array([1, -2, 0.5]), coefficient(3, 0.4), 0.4
    problem = Problem(np.zeros(3), np.zeros((3, 3)), np.zeros(3), 0.5, (source,))
    toys = dubio.simulate(6, problem.model(), 0.0, 20_000, "dagostini")
    assert_allclose(toys.covariance[::4000, :3, :3], [problem.covariance] * 5)
    values = toys.values[:, :3]
    squares = (values @ np.linalg.inv(problem.covariance) * values).sum(1)
    assert stats.kstest(squares / 3, stats.f(3, 0.5 / 0.4**2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("epsilon", "cl"), [(0.2, 0.6827), (0.5, 0.6827), (0.5, 0.9)])
def test_one_common_bias_calibrates_to_students_interval(epsilon, cl):
    found = dubio.interval(one_common_bias(epsilon), cl, precision=0.02)
    exact = stats.t.ppf((1 + cl) / 2, 0.5 / epsilon**2)
    assert found.converged
    assert found.monte_carlo_error < 0.021 * exact
    assert_allclose(found.pieces[0], [-exact, exact], rtol=0, atol=3 * found.monte_carlo_error)


def test_a_covariance_too_near_singular_is_not_passed_off_as_a_result():
    found = dubio.fit(one_common_bias(0.5, stat=5e-7))
    assert found.status == dubio.Status.UNRESOLVED
    assert np.isnan(found.mu)


def built(values, shifts, own, correlation, epsilon_squared):
    eoe, padding = dubio.ErrorOnError.from_epsilon_squared(epsilon_squared), np.full(2, np.nan)
    values, shifts, own = (jnp.concatenate([x, padding]) for x in (values, shifts, own))
    sources = [
        dubio.Source("first", shifts, correlation, eoe),
        dubio.Source("own", own, "none", eoe, per_measurement=True),
        dubio.Source("second", [1, -1, 0, 0, 0, 0], "full", eoe),
    ]
    return dubio.correlated(values, np.eye(6) / 4, sources, mask=np.arange(6) < 4)


INPUTS = np.array([1.0, 3, 2.5, 8]), np.array([1, 0.5, -1, 2]), np.array([1, 2, 0.5, 1]), 0.4


@pytest.mark.usefixtures("x64")
def test_gradients_match_finite_differences():
    def result(point):
        best = dubio.fit(built(*point[:12].reshape(3, 4), *point[12:]))
        return best.mu + best.deviance / 10

    gradient = jax.jit(jax.grad(result))
    point, steps = np.hstack([*INPUTS, 0.09]), 1e-5 * np.eye(14)
    expected = [(result(point + step) - result(point - step)) / 2e-5 for step in steps]
    assert_allclose(gradient(point), expected, atol=1e-5)
    point[-1] = 0.0
    nearby = [result(point + i * steps[-1]) for i in (1, 2, 3)]
    assert gradient(point)[-1] == pytest.approx(np.dot([-2.5, 4, -1.5], nearby) / 1e-5, rel=1e-4)


def test_float32_is_close_or_says_why_not():
    fit = jax.jit(dubio.fit)
    for unit in (1, 1e-11, 1e15):
        model = dataclasses.replace(in_units(PROBLEM, unit).model(), mask=np.arange(6) != 1)
        found = fit(model)
        assert found.mu.dtype == np.float32
        assert found.mu == pytest.approx(dubio.fit(model).mu, abs=1e-4 * unit)
    for model in in_units(PROBLEM, 1, 1e7).model(), one_common_bias(0.5):
        assert fit(model).status == dubio.Status.UNRESOLVED
        assert np.isnan(fit(model).mu)


def test_vmap_marks_what_the_constructor_cannot_refuse():
    def best(correlation, epsilon_squared):
        return dubio.fit(built(*INPUTS[:3], correlation, epsilon_squared))

    found = jax.vmap(best)(jnp.array([0.4, 1.0, 1.5, 0.4]), jnp.array([0.09, 0.25, 0.09, -0.1]))
    expected = best(0.4, 0.09).mu, best(1.0, 0.25).mu, np.nan, np.nan
    assert_allclose(found.mu, expected, atol=1e-4)
    assert (found.status[2:] == dubio.Status.INVALID_INPUT).all()


def test_more_maxima_than_an_interval_can_follow_are_refused():
    simple = dubio.independent(10.0 * np.arange(12), 0.01, dubio.ErrorOnError.from_epsilon(1))
    model = dubio.independent(simple.values, 0.01, simple.eoe, design=np.ones((12, 1)))
    assert dubio.interval(model, 0.9999, "wilks").status == dubio.Status.TOO_MANY_MAXIMA
    assert dubio.interval(model, 0.9, "wilks").converged
