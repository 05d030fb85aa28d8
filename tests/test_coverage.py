"""The default interval's coverage on hard designs, and the parts that give it."""

import numpy as np
import pytest
from reference import model
from scipy import integrate, stats

import dubio
from dubio.numerics.precision import evaluate
from dubio.study.experiments import Experiments
from dubio.study.methods import METHODS
from dubio.toys.truths import averaged_scale

LEVELS = np.array([0.6827, 0.9545])


def coverage(truth, count):
    experiments = Experiments(truth, 0, None, "cowan", 5, LEVELS, 0, count, with_bartlett=False)
    return METHODS["toys"].outcome(experiments, 0.0).covered.mean(1)


def three_standard_errors(count):
    return 3 * np.sqrt(LEVELS * (1 - LEVELS) / count)


def test_whole_errors_cover_exactly_even_at_epsilon_one():
    """Unconditioned toys with the double bootstrap cover 66.2% here."""
    found = coverage(model(np.zeros(5), np.linspace(1, 2, 5), 1), 20_000)
    assert (np.abs(found - LEVELS) < three_standard_errors(20_000)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "epsilon", "count"), [(3, 0.5, 20_000), (3, 1, 10_000), (10, 1, 3000)]
)
def test_a_small_known_error_does_not_spoil_the_coverage(size, epsilon, count):
    """Toys from the most probable errors cover 59% and 53% at ε = 1."""
    found = coverage(model(np.zeros(size), 1, epsilon, stat=0.3), count)
    assert (np.abs(found - LEVELS) < three_standard_errors(count)).all()


@pytest.mark.slow
def test_one_measurement_whose_errors_rival_each_other_is_covered_within_a_point():
    """With the same mean for the data and the toys, 95.45% covers 94.3%."""
    assert (coverage(model(np.zeros(1), 1, 1, stat=0.3), 60_000) > LEVELS - 0.01).all()


@pytest.mark.slow
def test_the_correlated_solver_conditions_its_toys_too():
    law = dubio.ErrorOnError.from_epsilon(1)
    own = dubio.Source("own", np.ones(3), "none", law, per_measurement=True)
    found = coverage(dubio.correlated(np.zeros(3), 0.09 * np.eye(3), [own]), 3000)
    assert (np.abs(found - LEVELS) < three_standard_errors(3000)).all()


def one_source(values, stat, correlation, epsilon, syst=1.0):
    size, law = len(values), dubio.ErrorOnError.from_epsilon(epsilon)
    source = dubio.Source("shared", np.full(size, syst), correlation, law)
    return dubio.correlated(values, stat**2 * np.eye(size), [source])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("correlation", "stat", "epsilon"), [(0.5, 1, 0.5), (0.5, 1, 1), (0.9, 0.8, 1)]
)
def test_a_shared_source_that_rivals_the_known_errors_is_covered(correlation, stat, epsilon):
    """With one estimate for the data and the toys, the last two cover about 61%."""
    found = coverage(one_source(np.zeros(10), stat, correlation, epsilon), 4000)
    assert (found > LEVELS - three_standard_errors(4000)).all()
    assert found[0] < 0.78


@pytest.mark.slow
def test_the_goodness_of_fit_raises_few_false_alarms_beside_a_shared_source():
    """Toys from the most probable scale raise 12% in place of 5%."""
    toys = dubio.simulate(1, one_source(np.zeros(10), 1, 0.5, 1), 0.0, 1000)
    alarms = np.mean(dubio.goodness_of_fit(toys, toys=400).p_value < 0.05)
    assert 0.005 < alarms < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 1000)


@pytest.mark.slow
def test_an_interval_holds_the_far_values_that_a_test_accepts():
    """A tiny quoted source explains a large shift, so the threshold leaps above q again."""
    data = one_source(np.linspace(-4, 4, 10), 3, 0.9, 1, syst=0.005)
    places = np.array([0.0, 2.4, 6.0, 40.0])
    p_values = dubio.tension(data, prediction=places, precision=0.1).p_value
    pieces = dubio.interval(data, 0.9545, precision=0.1).pieces
    is_inside = ((pieces[:, :1] <= places) & (places <= pieces[:, 1:])).any(0)
    assert list(is_inside) == list(p_values > 0.0455) == [True, False, True, False]


@pytest.mark.slow
def test_an_end_where_q_runs_along_the_threshold_is_imprecise():
    """With these few toys the upper end moves by over 1 with the key. Its slope suggests 0.15."""
    half, own = (dubio.ErrorOnError.from_epsilon(x) for x in (0.5, 0.501))
    sources = [
        dubio.Source("own", 1.0, "none", own, per_measurement=True),
        dubio.Source("shared", [2, 1, 1.5, 1], "full", half),
    ]
    data = dubio.correlated([4, -5, -1, -3], 0.25 * np.eye(4), sources)
    found = dubio.interval(data, precision=0.03, toys=60_000, key=1)
    assert found.status == dubio.Status.IMPRECISE
    assert found.monte_carlo_error > 0.3


@pytest.mark.slow
def test_a_source_of_high_rank_has_an_interval_though_its_threshold_is_high():
    data = one_source(np.linspace(-1.9, 1.9, 40), 1, 0.95, 0.5)
    upper = dubio.interval(data, 0.9545, precision=0.1).upper
    assert dubio.likelihood_ratio(data, upper) > 60
    assert dubio.tension(data, prediction=upper, precision=0.1).p_value == pytest.approx(
        0.0455, rel=0.4
    )


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 0.5, 1])
@pytest.mark.parametrize(("known", "square"), [(0, 3), (1, 0.2), (1, 9), (400, 1600), (0.1, 1e4)])
def test_the_averaged_scale_is_an_integral_over_the_bias(epsilon, known, square):
    """The bias follows Student's t, and the rest of the residual a Gaussian."""
    freedom, residual = 0.5 / epsilon**2, np.sqrt(square)
    biases = residual + np.sqrt(known) * np.linspace(-9, 9, 200_001)
    if known:
        density = stats.t.pdf(biases, freedom) * stats.norm.pdf(biases, residual, np.sqrt(known))
        mean = integrate.trapezoid(density * biases**2) / integrate.trapezoid(density)
    expected = (freedom + (mean if known else square)) / (freedom + 1)
    numbers = (np.full((1, 1), x, float) for x in (1 / freedom, 1, known, square))
    assert evaluate(averaged_scale, *numbers).item() == pytest.approx(expected, rel=0.02)
