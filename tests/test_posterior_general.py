"""The posterior with known errors, and with correlated sources. Few shapes, as each compiles."""

import jax
import numpy as np
import pytest
from reference import ONE_SIGMA
from scipy import optimize, special, stats

import dubio
from dubio import Source, Status
from dubio.bayes.convolution import convolve, factors_of
from dubio.bayes.posterior import summarise
from dubio.bayes.tails import tails_of
from dubio.model.independent import as_correlated
from dubio.model.system import System, centre, system_of
from dubio.model.terms import make_terms

law = dubio.ErrorOnError.from_epsilon
LEVELS = ((1 - ONE_SIGMA) / 2, 0.3, (1 + ONE_SIGMA) / 2)
LINE = np.stack([np.ones(4), np.arange(4.0)], 1)


def with_stat(values, stat, syst, eoe):
    """Return the model with masked rows up to N = 6."""
    padded = (np.resize(np.broadcast_to(x, len(values)), 6) for x in (values, stat, syst))
    mask, (values, stat, syst) = np.arange(6) < len(values), padded
    return dubio.independent(values, syst, eoe, stat=stat, mask=mask)


def two_sources(values, stat, first, second, design=None):
    return dubio.correlated(values, np.eye(4) * stat**2, [first, second], design=design)


def log_prior(x, shape, rate):
    return stats.gamma.logpdf(np.exp(-x), shape, scale=1 / rate) - x


def convolved(residuals, stat, syst, shape, rate):
    """Return the log density and E[r], by the trapezoid rule in ln τ."""
    step = min(0.4 / shape**0.5, 0.25)
    end = np.log1p((stat**2 + np.max(residuals**2)) / syst**2) + 8 + 25 / shape
    x = np.arange(-12, end, step)
    logs = stats.norm.logpdf(residuals[..., None], 0, np.sqrt(stat**2 + syst**2 * np.exp(x)))
    logs += shape * np.log(rate) - special.gammaln(shape) - shape * x - rate * np.exp(-x)
    total = special.logsumexp(logs, -1)
    return total + np.log(step), np.exp(special.logsumexp(logs + x / 2, -1) - total)


def on_a_grid_of_scales(model, laws):
    """Return the exact summary of a model with two shared sources, by the trapezoid rule."""
    step = 0.2
    x = np.reshape(np.meshgrid(*[np.arange(-5, 22, step)] * 2), (2, -1))
    sources = np.array([source.unit_covariance for source in model.sources])
    covariance = model.known_covariance + np.tensordot(np.exp(x).T, sources, 1)
    design = np.ones((4, 1)) if model.design is None else model.design
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), np.c_[design, model.values])
    factor = np.linalg.qr(whitened, mode="r")
    inverse = np.linalg.inv(factor[:, :-1, :-1])
    means, widths = (inverse @ factor[:, :-1, -1:])[..., 0], np.linalg.norm(inverse, axis=2)
    logs = sum(log_prior(own, eoe.shape, eoe.rate) for own, eoe in zip(x, laws, strict=True))
    logs += np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(covariance)[1] / 2
    logs -= factor[:, -1, -1] ** 2 / 2 + (4 - design.shape[1]) / 2 * np.log(2 * np.pi)
    weights = special.softmax(logs)
    mean = weights @ means

    def quantile(level, p):
        return optimize.brentq(
            lambda mu: weights @ special.ndtr((mu - means[:, p]) / widths[:, p]) - level, -1e3, 1e3
        )

    summary = {
        "mean": mean,
        "std": np.sqrt(weights @ (widths**2 + (means - mean) ** 2)),
        "log_evidence": special.logsumexp(logs) + 2 * np.log(step),
        "error_inflation": np.exp(x / 2) @ weights,
    }
    return summary, np.array([[quantile(level, p) for p in range(len(mean))] for level in LEVELS])


def assert_sampled_like(found, expected, inflation):
    (summary, quantiles), (exact, exact_quantiles) = found, expected
    gaps = np.abs(np.reshape(quantiles, np.shape(exact_quantiles)) - exact_quantiles)
    assert (gaps <= 4 * summary["monte_carlo_error"] + 1e-6).all()
    assert (np.abs(summary["mean"] - exact["mean"]) < 0.01 * exact["std"]).all()
    assert summary["std"] == pytest.approx(np.squeeze(exact["std"]), rel=0.015)
    assert summary["log_evidence"] == pytest.approx(exact["log_evidence"], abs=0.015)
    assert inflation == pytest.approx(exact["error_inflation"], rel=0.03, nan_ok=True)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("epsilon", [0.01, 0.05, 0.3, 1, 2])
def test_one_convolution_at_any_ratio_of_errors_and_across_the_switch_of_peaks(epsilon):
    stat = np.array([0, 1e-4, 0.3, 1, 2.8, 3, 30, 1e6])
    terms = make_terms(dubio.independent(0 * stat, 1.0, law(epsilon), stat=stat))
    switch = np.sqrt(np.maximum(terms.crossover, 1))[:, None]
    residuals = np.hstack(
        [np.hypot(stat, 1)[:, None] * [0, 1, 5, 1e4], switch * (1 + epsilon * np.r_[-0.3, 0, 0.5])]
    )
    found = jax.jit(convolve)(factors_of(terms), residuals)
    for row, known in enumerate(stat):
        expected = convolved(residuals[row], known, 1.0, *[0.25 / epsilon**2] * 2)
        assert found[0][row] == pytest.approx(expected[0], abs=1e-6)
        assert found[1][row] == pytest.approx(expected[1], rel=2e-6)


def test_known_errors_against_a_double_trapezoid_rule():
    values, stat, syst = np.array([[0, 0.4, 1, 6], [0.3, 1, 0, 0.5], [1, 0.2, 0.7, 0.3]])
    found = dubio.posterior(with_stat(values, stat, syst, dubio.ErrorOnError(1.3, 0.6)))
    t, step = np.linspace(-7, 7, 1401, retstep=True)
    mu = np.sinh(t)
    parts = [convolved(y - mu, a, s, 1.3, 0.6) for y, a, s in zip(values, stat, syst, strict=True)]
    logs, ratios = np.swapaxes(parts, 0, 1)
    weights = np.exp(logs.sum(0)) * np.cosh(t) * step
    assert found.log_evidence == pytest.approx(np.log(weights.sum()), abs=1e-7)
    weights /= weights.sum()
    assert found.mean == pytest.approx(weights @ mu, abs=1e-7)
    assert found.std**2 == pytest.approx(weights @ (mu - found.mean) ** 2, rel=1e-7)
    assert found.error_inflation[:4] == pytest.approx(ratios @ weights, rel=1e-6)
    assert np.isnan(found.error_inflation[4:]).all()
    below = np.interp(found.median, mu, np.cumsum(weights) - weights / 2)
    assert below == pytest.approx(0.5, abs=2e-5)
    assert found.monte_carlo_error == 0


@pytest.mark.parametrize("epsilon", [0.01, 0.45, 0.5, 0.8, 2])
def test_one_measurement_without_a_known_error_is_students_t(epsilon):
    found, freedom = dubio.posterior(with_stat([3.0], 0.0, 2.0, law(epsilon))), 0.5 / epsilon**2
    assert found.log_evidence == pytest.approx(0, abs=1e-6)
    assert found.mean == pytest.approx(3 if freedom > 1 else np.nan, abs=1e-5, nan_ok=True)
    assert found.std == pytest.approx(2 * stats.t.std(freedom) if freedom > 2 else np.inf, rel=1e-6)
    assert stats.t.cdf(found.interval(0.95), freedom, 3, 2) == pytest.approx(
        [0.025, 0.975], abs=1e-6
    )


@pytest.mark.parametrize(("syst", "epsilon"), [(0.8, 0), (0.8, 1e-9), (0, 2)])
def test_with_nothing_to_doubt_it_is_gaussian_even_far_from_the_data(syst, epsilon):
    found = dubio.posterior(with_stat([0, 1000], (1 - syst**2) ** 0.5, syst, law(epsilon)))
    assert (found.mean, found.median, found.std) == pytest.approx((500, 500, 0.5**0.5), rel=1e-7)
    assert found.log_evidence == pytest.approx(stats.norm.logpdf(1000, 0, 2**0.5), abs=1e-6)
    assert found.error_inflation[:2] == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "stat", "syst", "eoe"),
    [
        ([0, 0.1, -0.1, 10, 10.1, 9.9], 0.1, 1, law(0.5)),
        ([0, 0.1, -0.1, 12, 30, 31], 0.1, 1, law(0.5)),
        ([0, 0, 0, 8], [0.3, 0.3, 0.3, 1], 0.1, law(0.7)),
        ([10, 10.2, 9.8, 10.1, 15], [0.3] * 4 + [0.001], [0.4] * 4 + [0.01], law(0.5)),
        ([0, 0.1, -0.1, 1000, 1000.2, 999.6], 0.5, 1, law(0.05)),
        ([0, 1, 2, 1e8], 1, 1, law(0.02)),
        ([0, 1, 2, 5], 1, 1, law(1e-9)),
        ([0, 1e6], 0, 1, law(0.3)),
        ([0, 1, 9], [1, 0, 1], [0, 1, 1], dubio.ErrorOnError(1.3, 0.6)),
    ],
)
def test_sampling_weighs_separate_modes_as_the_quadrature_does(values, stat, syst, eoe):
    model = with_stat(values, stat, syst, eoe)
    exact, ends = summarise(model, *LEVELS[::2])
    found = summarise(as_correlated(model), *LEVELS[::2])
    assert_sampled_like(found, (exact, ends), found[0]["error_inflation"]["syst"])
    assert found[1] == pytest.approx(ends, abs=0.01 * min(exact["std"], 3))


@pytest.mark.parametrize("design", [None, LINE])
@pytest.mark.parametrize("eoe", [law(0.35), dubio.ErrorOnError(1.5, 0.7)])
def test_two_sources_with_the_best_fit_outside_the_data(design, eoe):
    sources = Source("own", 1, "none", eoe), Source("shared", [2, 1, 1.5, 1], "full", law(0.5))
    model = two_sources([4, -5, -1, -3], 0.5, *sources, design)
    found = summarise(model, *LEVELS[::2])
    exact, quantiles = on_a_grid_of_scales(model, [eoe, law(0.5)])
    inflation = [found[0]["error_inflation"][name] for name in ("own", "shared")]
    assert found[0]["status"] == Status.CONVERGED
    assert np.shape(found[0]["mean"]) == np.shape(found[1][0]) == model.parameter_shape
    assert_sampled_like(found, (exact, quantiles[::2]), inflation)


def common_shift(epsilon, values=(1, 2, 3, 6)):
    """Return a model whose posterior is Student's t about the mean, as the rest is tiny."""
    sources = Source("shift", 100, "full", law(epsilon)), Source("rest", 0.5, "none", law(1e-9))
    return two_sources(values, 0.5, *sources)


@pytest.mark.parametrize("epsilon", [0.2, 0.45, 0.5, 0.8, 2])
def test_a_common_shift_is_students_t_with_only_the_moments_that_exist(epsilon):
    summary, ends = summarise(common_shift(epsilon), *LEVELS[::2])
    freedom = 0.5 / epsilon**2
    assert stats.t.cdf(ends, freedom, 3, 100) == pytest.approx(LEVELS[::2], abs=0.003)
    assert summary["mean"] == pytest.approx(3 if freedom > 1 else np.nan, abs=0.01, nan_ok=True)
    std = 100 * stats.t.std(freedom) if freedom > 2 else np.inf
    assert summary["std"] == pytest.approx(std, rel=0.02)
    prior = law(epsilon).ratio_moments()[0]
    assert summary["error_inflation"]["shift"] == pytest.approx(prior, rel=0.02)
    assert summary["status"] == (Status.CONVERGED if epsilon < 1 else Status.IMPRECISE)


def test_the_monte_carlo_error_is_the_scatter_between_keys():
    found = [summarise(common_shift(0.5), 0.841, 0.5, key=key) for key in range(12)]
    scatter = np.std([quantiles[0] for _, quantiles in found], ddof=1)
    assert 0.4 < scatter / found[0][0]["monte_carlo_error"] < 1.5


def test_a_bad_row_leaves_the_others_as_they_are_alone():
    found = dubio.posterior(common_shift(0.3, [[1, 2, 3, 6], [1, np.nan, 3, 6]]), key=5)
    alone = dubio.posterior(common_shift(0.3), key=5)
    assert found.status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    assert found.interval().upper == pytest.approx([alone.interval().upper, np.nan], nan_ok=True)
    assert alone.quantile(0.5) == alone.median
    assert np.isnan(found.error_inflation["shift"][1])


def test_with_no_doubted_source_it_is_the_least_squares_gaussian():
    values = np.array([1, 2, 2.5, 5])
    model = two_sources(values, 0.5, Source("a", 1, 0.3), Source("b", [1, 0, 2, 1], "full"), LINE)
    found, inverse = dubio.posterior(model), np.linalg.inv(model.covariance)
    covariance = np.linalg.inv(LINE.T @ inverse @ LINE)
    mean, std = covariance @ LINE.T @ inverse @ values, np.sqrt(covariance.diagonal())
    evidence = stats.multivariate_normal.logpdf(values, LINE @ mean, model.covariance)
    evidence += np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    assert np.array([found.mean, found.std]) == pytest.approx(np.array([mean, std]))
    assert found.interval(ONE_SIGMA).upper == pytest.approx(mean + std)
    assert found.log_evidence == pytest.approx(evidence)
    assert (found.error_inflation, found.monte_carlo_error.tolist()) == ({}, [0, 0])


@jax.jit
def freedom_of(model):
    matrices, rows = system_of(model)
    return tails_of(centre(System(matrices, jax.tree.map(lambda x: x[..., None], rows)))).parameters


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (([1, 1, 1, 1], "full"), (1, "none"), [0.5, np.inf]),
        (([0, 2, 4, 6], "full"), (1, "none"), [np.inf, 0.5]),
        (([1, 2, 3, 4], "full"), (1, "none"), [0.5, 0.5]),
        (([1, 1, 1, 1.001], "full"), (1, 0.5), [np.inf, np.inf]),
        (([1, 0, 0, 0], "full"), ([0, 3, 3, 3], "full"), [1.625, np.inf]),
        (([1, 0, 0, 0], "full"), ([2, 0, 0, 0], "full"), [np.inf, np.inf]),
        (([0, 1, 2, 3], np.kron(np.eye(2), np.ones((2, 2)))), (1, "none"), [np.inf, 1.5]),
    ],
)
def test_the_tail_of_each_parameter_of_a_line(first, second, expected):
    sources = Source("first", *first, law(1)), Source("second", *second, law(2))
    assert freedom_of(two_sources(np.zeros(4), 1, *sources, LINE)) == pytest.approx(expected)


@pytest.mark.parametrize("draws", [0, 100.0, 2**30, "many"])
def test_a_bad_number_of_draws_is_refused(draws):
    with pytest.raises(dubio.InputError, match="draws"):
        dubio.posterior(common_shift(0.3), draws=draws)


@pytest.mark.slow
def test_in_a_float32_program_both_methods_work():
    def both(values):
        model = dubio.independent(values, 1.0, law(0.4), stat=0.5)
        sources = Source("a", 1, "none", law(0.4)), Source("b", [2, 1, 1.5, 1], "full", law(0.5))
        sampled = dubio.posterior(two_sources(values, 0.5, *sources), draws=8192)
        return dubio.posterior(model), sampled

    values = np.array([4.0, -5, -1, -3])
    integrated, sampled = jax.jit(both)(values)
    exact = dubio.posterior(with_stat(values, 0.5, 1.0, law(0.4)))
    assert (integrated.mean.dtype, integrated.status, sampled.status) == (np.float32, 0, 0)
    assert (integrated.median, integrated.std) == pytest.approx((exact.median, exact.std), rel=1e-4)
    exact = on_a_grid_of_scales(jax.device_get(sampled.model), [law(0.4), law(0.5)])[0]
    assert (sampled.mean, sampled.std) == pytest.approx([*exact["mean"], *exact["std"]], rel=0.03)
