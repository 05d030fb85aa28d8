import numpy as np
import pytest
from scipy import optimize, special, stats

import dubio
from dubio import counting
from dubio.counting.marginal import COARSE, FINE, posterior_cdf
from dubio.counting.profile import BLOCK, profiled
from dubio.counting.toys import simulated

law = dubio.ErrorOnError.from_epsilon


def random_experiments(size, seed):
    rng = np.random.default_rng(seed)

    def sometimes(low, high):
        return 10 ** rng.uniform(low, high, size) * (rng.random(size) < 0.8)

    background = sometimes(-1, 3)
    return counting.experiment(
        rng.poisson(background * rng.uniform(0.5, 1.2, size) + sometimes(0, 4)),
        background=background,
        background_error=sometimes(-2, 0) * (background + 0.5),
        efficiency_error=sometimes(-2.5, -0.3),
        luminosity_error=sometimes(-2.5, -0.5),
        eoe=law(rng.choice([0, 0.2, 0.5, 1], size)),
    ).data


def least_deviance(data, signal):
    """Minimise by brute force: a grid that holds each extreme of blame, and then SciPy."""
    count, values, errors, epsilon = data
    doubt, is_free = np.maximum(2 * epsilon**2, 1e-12), errors > 0

    def deviance(free):
        x = np.where(is_free, np.abs(free), values)
        mean = np.maximum(signal * x[..., 1] * x[..., 2] + x[..., 0], 1e-300)
        pulls = (x - values) / np.where(is_free, errors, 1)
        penalty = np.sum((1 + 1 / doubt) * np.log1p(doubt * pulls**2), -1)
        return 2 * special.kl_div(count, mean) + penalty

    ratio = max(count - values[0], 0) / max(signal, 1e-9)
    blamed = max(count - signal, 0), min(ratio, 1e4), min(ratio, 1e4)
    axes = [np.append(np.linspace(x, y, 25), 0) for x, y in zip(values, blamed, strict=True)]
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    starts = [grid[deviance(grid).argmin()], values, *np.where(np.eye(3), blamed, values)]
    options = {"xatol": 1e-7, "fatol": 1e-9}
    fits = (optimize.minimize(deviance, x, method="Nelder-Mead", options=options) for x in starts)
    return min(x.fun for x in fits)


@pytest.mark.parametrize("size", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_the_profile_finds_the_global_minimum(size):
    data = random_experiments(size, 1)
    best = np.maximum(data.observed - data.values[:, 0], 0)
    signals = (best + 2) * np.exp(np.random.default_rng(2).normal(0, 0.7, size))
    found = profiled(data, signals).roots ** 2
    for row, signal in enumerate(signals):
        one = data.taken(row)
        expected = least_deviance(one, signal) - (0 if best[row] else least_deviance(one, 0.0))
        assert found[row] == pytest.approx(expected, rel=1e-4, abs=1e-4)


def sampled_posterior(data, exponent, size=400_000):
    """Return weighted draws of the signal."""
    rng = np.random.default_rng(3)
    count, values, errors, epsilon = data
    pulls = rng.standard_t(0.5 / np.maximum(epsilon, 1e-4) ** 2, (size, 3))
    drawn = values + errors * pulls
    drawn = drawn[(drawn[:, 0] >= 0) & (drawn[:, 1:] > 0).all(1)]
    weights = special.gammaincc(count + exponent, drawn[:, 0])
    drawn, weights = drawn[weights > 1e-200], weights[weights > 1e-200]
    mean = special.gammainccinv(count + exponent, weights * rng.random(len(weights)))
    return (mean - drawn[:, 0]) / drawn[:, 1:].prod(1), weights / weights.sum()


@pytest.mark.parametrize("size", [2, pytest.param(60, marks=pytest.mark.slow)])
def test_the_posterior_agrees_with_draws(size):
    data = random_experiments(size, 4)
    for row in range(size):
        exponent = (1.0, 0.5)[row % 2]
        draws, weights = sampled_posterior(data.taken(row), exponent, 100_000)
        levels = np.array([0.05, 0.5, 0.95])
        ends = np.quantile(draws, levels, weights=weights, method="inverted_cdf")
        found = posterior_cdf(data.taken([row] * 3), ends, np.full(3, exponent), FINE)
        noise = np.sqrt(levels * (1 - levels) * np.sum(weights**2))
        assert np.all(np.abs(found - levels) < 4.5 * noise), row


@pytest.mark.slow
def test_the_coarse_posterior_is_fine_enough_for_coverage():
    data = random_experiments(500, 5)
    best = np.maximum(data.observed - data.values[:, 0], 0)
    spread = np.sqrt(data.observed + 1 + (best * data.errors[:, 1]) ** 2)
    rows = data, np.abs(best + spread * np.resize([-1.5, 1.5], 500)), np.resize([1, 1, 0.5], 500)
    gaps = np.abs(posterior_cdf(*rows, COARSE) - posterior_cdf(*rows, FINE))
    assert gaps.mean() < 1e-3
    assert gaps.max() < 0.02


def test_closed_forms_without_errors():
    model = counting.experiment([0, 0, 5, 1e6], background=[0, 1e6, 2.5, 0], luminosity=4)
    limits = 4 * counting.interval(model, method="flat", upper_limit=True).upper
    beyond = 0.1 * special.gammaincc(6, 2.5)
    expected = [np.log(10), np.log(10), special.gammainccinv(6, beyond) - 2.5]
    assert limits == pytest.approx([*expected, stats.gamma.ppf(0.9, 1e6 + 1)], rel=1e-6)
    found = counting.interval(counting.experiment(0), method="jeffreys")
    expected = stats.gamma.ppf([0.05, 0.5, 0.95], 0.5)
    assert [found.lower, found.value, found.upper] == pytest.approx(expected, rel=1e-5)
    found = counting.interval(counting.experiment(9), method="profile")
    assert 2 * special.kl_div(9, [found.lower, found.upper]) == pytest.approx(2.705543)


@pytest.mark.parametrize("epsilon", [0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_one_dominant_error_gives_students_interval(epsilon):
    model = counting.experiment(1e8, efficiency=0.5, efficiency_error=0.02, eoe=law(epsilon))
    t = stats.t.ppf(0.95, 2 if epsilon else np.inf)
    found = counting.interval(model)
    expected = 1e8 / (0.5 + 0.02 * t * np.array([1, -1]))
    assert 0 < found.toy_error < 0.02 * (found.upper - found.lower)
    assert [found.lower, found.upper] == pytest.approx(expected, abs=4 * found.toy_error)


@pytest.mark.slow
def test_an_efficiency_that_may_be_zero_leaves_no_upper_end_but_a_proper_posterior():
    model = counting.experiment(20, efficiency_error=0.9)
    assert counting.interval(model).upper == np.inf
    assert counting.interval(model, method="profile").upper == np.inf
    draws, weights = sampled_posterior(model.data.taken(0), 1.0, 100_000)
    limit = counting.interval(model, method="flat", upper_limit=True).upper
    assert weights[draws < limit].sum() == pytest.approx(0.9, abs=0.004)


@pytest.mark.slow
def test_small_errors_approach_feldman_and_cousins_and_never_shorten_it():
    counts, errors = np.array([[0], [6]]), np.array([1e-3, 1.0])
    exact = counting.poisson_interval(counts, 3)
    found = counting.interval(counting.experiment(counts, background=3, background_error=errors))
    assert np.all((found.lower <= exact.lower) & (found.upper >= exact.upper))
    assert found.upper[:, 0] == pytest.approx(exact.upper[:, 0], abs=0.06)
    assert found.upper[1, 1] > exact.upper[1, 0] + 0.1


def test_a_one_sided_limit_can_be_empty():
    model = counting.experiment(0, background=8, background_error=0.3)
    assert counting.interval(model, upper_limit=True).is_empty
    assert not counting.interval(model).is_empty


def test_toys_follow_cowans_ensemble():
    truth = counting.experiment(0, background=2, background_error=0.5, eoe=law(0.5)).data
    blocks = np.arange(400)
    words = np.tile(np.array([1, 2], np.uint32), (400, 1))
    drawn = simulated(truth.taken(0 * blocks), np.full(400, 1.5), words, blocks)
    seen = np.bincount(np.minimum(drawn.observed, 10).astype(int))
    chances = np.append(stats.poisson.pmf(range(10), 3.5), stats.poisson.sf(9, 3.5))
    assert stats.chisquare(seen, chances * 400 * BLOCK).pvalue > 1e-3
    pulls = (drawn.values[:, 0] - 2) / drawn.errors[:, 0]
    assert stats.kstest(pulls, stats.t(2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["toys", "profile", "flat"])
@pytest.mark.parametrize("upper_limit", [False, True])
def test_exact_coverage_is_that_of_the_intervals(method, upper_limit):
    options, truths = {"method": method, "upper_limit": upper_limit}, np.linspace(0, 9, 40)

    def rule(counts):
        return counting.interval(counting.experiment(counts, background=3), **options)

    found = counting.coverage(counting.experiment(0, background=3), truths, **options)
    expected = counting.exact_coverage(rule, truths, truths + 3)
    assert found.probability == pytest.approx(expected, abs=1e-10)
    assert not found.error.any()


@pytest.mark.slow
@pytest.mark.parametrize("cl", [0.6827, 0.9])
@pytest.mark.parametrize(
    ("design", "truths"),
    [
        ({"background": 3, "background_error": 0.1}, [0, 1.9, 2.65, 5.7]),
        ({"background": 3, "background_error": 1, "efficiency_error": 0.2}, [0, 2, 10]),
        ({"background": 4e4, "background_error": 400, "eoe": law(0.5)}, [0, 5e4]),
        ({"background": 4e4, "background_error": 600, "eoe": law(1.0)}, [0, 5e4]),
        ({"efficiency_error": 0.3, "luminosity_error": 0.1, "eoe": law(0.3)}, [3, 100]),
    ],
)
def test_the_adjusted_interval_covers(design, truths, cl):
    found = counting.coverage(counting.experiment(0, **design), truths, cl=cl, toys=4000)
    assert np.all(found.probability > cl - 3 * found.error)


@pytest.mark.slow
def test_a_barely_known_error_covers_at_a_high_level():
    truth = counting.experiment(0, background=4e4, background_error=2000, eoe=law(1.0))
    found = counting.coverage(truth, 5e4, cl=0.99, toys=8000)
    assert found.probability > 0.99 - 3 * found.error


@pytest.mark.slow
def test_the_other_methods_coverage_under_one_dominant_error():
    truth = counting.experiment(0, background=1e8, background_error=1e6, eoe=law(0.5))
    wilks = 2 * stats.t.cdf(np.sqrt(2 * np.expm1(2.705543 / 3)), 2) - 1
    for method, expected in (("profile", wilks), ("flat", 0.9)):
        found = counting.coverage(truth, 1e8, method=method, toys=10_000)
        assert found.probability == pytest.approx(expected, abs=3.5 * found.error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": -1}, "background is -1"),
        ({"background_error": np.nan}, "background_error is nan"),
        ({"efficiency": 0}, "efficiency is 0; give a positive value"),
        ({"efficiency": 0.8, "efficiency_error": 5}, "give an absolute error"),
        ({"eoe": 0.5}, "give a law"),
        ({"eoe": law(1.5)}, "ε from 0 to 1"),
        ({"eoe": {"lumi": law(0.5)}}, "choose from background"),
    ],
)
def test_bad_experiments_are_named(options, message):
    with pytest.raises(dubio.InputError, match=message):
        counting.experiment(3, **options)
