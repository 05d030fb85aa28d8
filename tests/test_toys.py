import jax
import numpy as np
import pytest
from reference import model
from scipy import stats

import dubio
from dubio.numerics import batching

ERRORS = np.linspace(1, 2, 6)


def truth(epsilon, **options):
    return model(np.zeros(6), ERRORS, epsilon, **options)


@pytest.mark.parametrize("ensemble", ["cowan", "dagostini"])
@pytest.mark.parametrize("epsilon", [0, 0.01, 0.3, 0.5, 1, 2, [0, 0.2, 0.5, 1, 0.3, 0.7]])
def test_the_tuned_path_finds_what_the_thorough_fit_finds(ensemble, epsilon):
    key = jax.random.key(1)
    fast = dubio.toy_likelihood_ratios(key, truth(epsilon), 0.0, 50_000, ensemble)
    thorough = dubio.likelihood_ratio(
        dubio.simulate(key, truth(epsilon), 0.0, 50_000, ensemble), 0.0
    )
    assert fast.min() >= 0
    assert np.all(fast <= thorough + 1e-9)
    assert np.mean(thorough - fast > 1e-3) <= 1e-4
    assert np.median(np.abs(thorough - fast)) < 1e-11


@pytest.mark.slow
def test_many_measurements_take_the_same_path():
    many = model(np.zeros(45), np.geomspace(1, 4, 45), 1.0)
    thorough = dubio.likelihood_ratio(dubio.simulate(2, many, 0.0, 300), 0.0)
    assert dubio.toy_likelihood_ratios(2, many, 0.0, 300) == pytest.approx(thorough, abs=1e-8)


@pytest.mark.parametrize("ensemble", ["cowan", "dagostini"])
@pytest.mark.parametrize("epsilon", [0.2, 1, 2])
def test_one_measurement_has_the_exact_law_of_q(ensemble, epsilon):
    ratios = dubio.toy_likelihood_ratios(4, truth(epsilon, mask=ERRORS == 1), 5.0, 50_000, ensemble)
    freedom = 0.5 / epsilon**2
    pulls = np.sqrt(freedom * np.expm1(ratios / (1 + freedom)))
    assert stats.kstest(2 * stats.t.sf(pulls, freedom), "uniform").pvalue > 1e-3


def test_what_fluctuates_in_each_ensemble():
    sceptical = dubio.independent(np.full(6, 99.0), ERRORS, dubio.ErrorOnError(1.3, 0.6))
    cowan, dagostini = (
        dubio.simulate(5, sceptical, 3.0, 50_000, x) for x in ("cowan", "dagostini")
    )
    assert np.all(dagostini.errors == ERRORS)
    for sample, law in (
        ((cowan.values - 3) / ERRORS, stats.norm()),
        ((cowan.errors / ERRORS) ** 2, stats.gamma(1.3, scale=1 / 0.6)),
        ((dagostini.values - 3) / ERRORS, stats.t(2.6, scale=np.sqrt(0.6 / 1.3))),
    ):
        assert stats.kstest(sample.ravel(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("repetitions", [2, 3, 14])
def test_explicit_repetitions_give_cowans_ensemble(repetitions):
    law = dubio.independent(np.zeros(6), ERRORS, dubio.ErrorOnError.from_repetitions(repetitions))
    explicit, drawn = (
        dubio.simulate_repetitions(6, law, 1.0, 50_000),
        dubio.simulate(7, law, 1.0, 50_000),
    )
    for first, second in (
        (explicit.values[:, 3], drawn.values[:, 3]),
        (explicit.errors[:, 3], drawn.errors[:, 3]),
        (dubio.likelihood_ratio(explicit, 1.0), dubio.toy_likelihood_ratios(8, law, 1.0, 50_000)),
    ):
        assert stats.ks_2samp(first, second).pvalue > 1e-3


def test_a_toy_depends_only_on_the_key_and_its_index(monkeypatch):
    def ratios(n, key=9, **options):
        return dubio.toy_likelihood_ratios(key, truth(0.5), 0.0, n, **options)

    many = ratios(100_000)
    assert np.array_equal(ratios(10), many[:10])
    assert np.array_equal(ratios(5000, first=70_001), many[70_001:75_001])
    for key in (jax.random.key(9), jax.random.PRNGKey(9)):
        assert np.array_equal(ratios(10, key), many[:10])
    assert not np.isin(ratios(10, 10), many).any()
    for cores in (1, 5):
        monkeypatch.setattr(batching, "core_count", lambda cores=cores: cores)
        assert np.array_equal(ratios(100_000), many)


def test_a_measurements_variates_do_not_depend_on_the_others():
    fewer = dubio.simulate(1, model(np.zeros(2), ERRORS[:2], 0.5), 0.0, 9)
    assert fewer.values == pytest.approx(
        dubio.simulate(1, truth(0.5), 0.0, 9).values[:, :2], rel=1e-14
    )


def test_a_grid_of_epsilon_is_a_batch_with_the_toy_axis_first():
    ratios = dubio.toy_likelihood_ratios(1, truth([[0.2], [-1], [0.7], [2.5]]), 0.0, 100)
    assert ratios.shape == (100, 4)
    assert np.isnan(ratios[:, [1, 3]]).all()
    assert ratios[:, 2] == pytest.approx(dubio.toy_likelihood_ratios(1, truth(0.7), 0.0, 100))
