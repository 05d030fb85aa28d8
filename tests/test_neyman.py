import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import dubio
from dubio import counting
from dubio.counting.distribution import gamma_cdf
from dubio.numerics.precision import evaluate

# Feldman and Cousins, Phys. Rev. D 57, 3873, at 90%: count, background, lower, upper.
PUBLISHED = [(0, 0, 0, 2.44), (3, 0, 1.10, 7.42), (6, 3, 0.15, 8.47), (10, 3, 2.63, 13.50)]


def sorted_belt(signals, background, cl):
    """Rank all counts and add them up, as in the paper."""
    counts = np.arange(200.0)
    logs = stats.poisson.logpmf(counts, np.asarray(signals)[:, None] + background)
    ratios = logs - stats.poisson.logpmf(counts, np.maximum(counts, background))
    order = np.argsort(-ratios, 1)
    last = np.argmax(np.cumsum(np.take_along_axis(np.exp(logs), order, 1), 1) >= cl, 1)
    return ratios >= np.take_along_axis(np.take_along_axis(ratios, order, 1), last[:, None], 1)


def test_the_incomplete_gamma_function_at_every_size():
    rng = np.random.default_rng(0)
    shapes = 10 ** rng.uniform(-1, 5, 2000)
    x = special.gammaincinv(shapes, special.ndtr(rng.uniform(-4, 6, 2000)))
    shapes[0], x[0] = 1e9, 1e9 - 1.5e5  # where SciPy's own is wrong
    expected = special.gammainc(shapes, x)
    with mpmath.workdps(30):
        a = mpmath.mpf(shapes[0])
        density = lambda t: mpmath.exp((a - 1) * mpmath.log(t) - t - mpmath.loggamma(a))  # noqa: E731
        expected[0] = mpmath.quad(density, np.linspace(x[0] - 2e5, x[0], 5))
    assert evaluate(jax.jit(gamma_cdf), shapes, x)[0] == pytest.approx(expected, abs=3e-13)


def test_feldman_and_cousins_published_intervals():
    count, background, *ends = np.transpose(PUBLISHED)
    assert np.array_equal(np.round(counting.poisson_interval(count, background), 2), ends)


@pytest.mark.parametrize(
    ("background", "cl"), [(0, 0.9), (0.4, 0.6827), (3, 0.9), (7.77, 0.3), (40.2, 1 - 6e-7)]
)
def test_belts_and_intervals_match_sorting(background, cl):
    signals = np.arange(0, 80, 0.004)
    first, last = counting.poisson_belt(signals, background, cl=cl)
    counts = np.arange(200)
    accepted = (first[:, None] <= counts) & (counts <= last[:, None])
    assert np.array_equal(accepted[::40], sorted_belt(signals[::40], background, cl))
    found = counting.poisson_interval(counts[:20], background, cl=cl, monotonic=False)
    slack = signals[accepted.argmax(0)[:20]] - found.lower
    assert np.all((slack > -1e-9) & (slack < 0.004))
    slack = found.upper - signals[::-1][accepted[::-1].argmax(0)[:20]]
    assert np.all((slack > -1e-9) & (slack < 0.004))


def test_an_island_beyond_a_gap_belongs_to_the_interval():
    backgrounds = np.arange(2.0, 3.0, 1e-4)
    uppers = counting.poisson_interval(0, backgrounds, monotonic=False).upper
    born = np.argmax(np.diff(uppers)) + 1
    background, upper = backgrounds[born], uppers[born]
    holds = sorted_belt([upper - 0.01, upper - 1e-8, upper + 1e-8], background, 0.9)[:, 0]
    assert holds.tolist() == [False, True, False]


@pytest.mark.parametrize("count", [0, 1, 5])
def test_the_upper_end_is_the_highest_of_any_larger_background(count):
    backgrounds = np.arange(0, 20, 0.004)
    raw = counting.poisson_interval(count, backgrounds, monotonic=False).upper
    excess = counting.poisson_interval(count, backgrounds).upper
    excess = (excess - np.maximum.accumulate(raw[::-1])[::-1])[:4000]
    assert excess.min() > -1e-9
    assert excess.max() < 0.004


def test_classical_intervals_are_garwoods_or_empty():
    counts = np.array([0, 1, 7, 1000, 1e6])
    found = counting.poisson_interval(counts, ordering="central")
    assert found.lower == pytest.approx(np.nan_to_num(stats.gamma.ppf(0.05, counts)), rel=1e-10)
    assert found.upper == pytest.approx(stats.gamma.ppf(0.95, counts + 1), rel=1e-10)
    limits = counting.poisson_interval(0, [0, 2, 3], ordering="upper")
    assert limits.upper[:2] == pytest.approx(np.log(10) - np.array([0, 2]))
    assert limits.is_empty.tolist() == [False, False, True]


def test_central_belts_are_quantiles():
    means = np.append(0, np.geomspace(1e-6, 1e6, 500))
    first, last = counting.poisson_belt(means, cl=0.99, ordering="central")
    assert np.array_equal(first, stats.poisson.ppf(0.005, means))
    assert np.array_equal(last, stats.poisson.ppf(0.995, means))


def test_huge_counts_and_backgrounds_reach_the_gaussian_limits():
    found = counting.poisson_interval([1e6, 1e9, 1e6, 0], [0, 1e9, 1e6 + 1000, 1e9])
    assert (np.array(found)[:, 0] - 1e6) / 1e3 == pytest.approx([-1.645, 1.645], abs=0.002)
    assert found.upper[1] / 1e9**0.5 == pytest.approx(1.645, abs=0.001)
    gaussian = counting.belt(
        lambda mu, x: stats.norm.logpdf(x, mu),
        np.linspace(0, 5, 1001),
        np.linspace(-5, 10, 3001),
        density=True,
        bounds=(0, np.inf),
    )
    assert found.upper[2] / 1e3 == pytest.approx(gaussian.interval(-1.0).upper, abs=0.01)
    assert 0.8 < found.upper[3] < 0.9
    assert gaussian.interval([0.0, 4.0]).upper == pytest.approx([1.645, np.inf], abs=0.01)


@pytest.mark.parametrize("ordering", ["feldman-cousins", "central", "upper"])
def test_neyman_intervals_never_under_cover(ordering):
    backgrounds, signals = np.array([[0], [0.3], [3], [12.5], [400]]), np.linspace(0, 30, 3001)

    def rule(counts):
        return counting.poisson_interval(counts, backgrounds, ordering=ordering)

    found = counting.exact_coverage(rule, signals, signals + backgrounds)
    assert found.shape == (5, 3001)
    assert 0.9 <= found.min() < 0.902


@pytest.mark.parametrize("ordering", ["feldman-cousins", "central", "upper"])
def test_a_belt_on_a_grid_agrees_with_the_exact_one(ordering):
    made = counting.belt(
        lambda signal, n: stats.poisson.logpmf(n, signal + 3),
        np.arange(0, 30, 0.02),
        range(90),
        ordering=ordering,
        bounds=(0, np.inf),
    )
    exact = counting.poisson_interval(range(12), 3, ordering=ordering, monotonic=False)
    assert np.allclose(made.interval(range(12)), exact, atol=0.0201, equal_nan=True)
    assert made.probability.min() >= 0.9


def test_a_grid_too_short_to_rank_the_outcomes_gives_the_bound():
    def ends(first, last):
        grid = np.linspace(first, last, 1500)
        made = counting.belt(
            lambda mean, n: stats.poisson.logpmf(n, mean), grid, range(90), bounds=(0, np.inf)
        )
        return made.interval(3)

    assert ends(0, 15) == pytest.approx((1.10, 7.42), abs=0.015)
    assert ends(0, 8) == pytest.approx((1.10, np.inf), abs=0.015)
    assert ends(0.9, 15) == pytest.approx((0, 7.42), abs=0.015)


def test_exact_coverage_is_the_sum_over_counts():
    def rule(n):
        return n - n**0.5, n + n**0.5

    for truths in (np.linspace(0, 40, 300), 1e6 + np.arange(3.3, 9)):
        counts = np.arange(max(int(truths[0]) - 9000, 0), truths[-1] + 9000)[:, None]
        holds = (rule(counts)[0] <= truths) & (truths <= rule(counts)[1])
        expected = np.sum(stats.poisson.pmf(counts, truths) * holds, 0)
        assert counting.exact_coverage(rule, truths) == pytest.approx(expected, abs=1e-8)
    assert counting.exact_coverage(rule, 0.5) == pytest.approx(0.5 * np.exp(-0.5))


def test_simulated_coverage_of_a_gaussian_rule():
    found = counting.simulated_coverage(
        lambda x: (x - 1, x + 1), lambda key, mu, n: mu + jax.random.normal(key, (n,)), [0, 5]
    )
    assert np.all(np.abs(found.probability - 0.6827) < 4 * found.error)
    assert found.error == pytest.approx(0.00465, rel=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: counting.poisson_interval(-1), "count is -1; give a whole number"),
        (lambda: counting.poisson_interval([[1, 2.5]]), r"count\[1\] is 2.5"),
        (lambda: counting.poisson_interval(1e10), "from 0 to 1e9"),
        (lambda: counting.poisson_interval(1, -2), "background is -2"),
        (lambda: counting.poisson_interval(1, cl=90), "cl is 90"),
        (lambda: counting.poisson_interval([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: counting.poisson_belt(1, ordering="x"), "choose from feldman-cousins"),
        (lambda: jax.jit(counting.poisson_belt)(1.0), "outside jit"),
        (lambda: counting.exact_coverage(lambda n: n, [1.0]), "a lower and an upper end"),
        (lambda: counting.belt(lambda m, n: stats.poisson.logpmf(n, m), [1, 9], range(9)), "all"),
        (lambda: counting.exact_coverage(lambda n: (0, n.max()), 1), "an interval for each"),
        (
            lambda: counting.simulated_coverage(
                lambda x: (x, x), lambda *_: np.ones((9, 1)), 1, toys=9
            ),
            "an interval for each",
        ),
        (lambda: counting.belt(np.add, [1, 2], [1, 2], bounds=(0, None)), "give two numbers"),
        (lambda: counting.belt(np.add, [2, 1], [1, 2]), "ascending"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dubio.InputError, match=message):
        call()


def test_a_deficit_at_a_low_level_accepts_only_no_signal():
    assert counting.poisson_interval(2, 8, cl=0.1) == (0, 0)
