"""Expectations over toys, and their gradients beside closed forms and differences."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dubio

law = dubio.ErrorOnError.from_epsilon
UNIT = dubio.independent([0, 0], 1.0, law(0.5))
TOYS = 400_000


def differences(function, point, step):
    steps = step * np.eye(len(point))
    return np.stack([(function(point + x) - function(point - x)) / (2 * step) for x in steps], -1)


def test_the_mean_and_its_error_are_those_of_the_simulated_toys():
    found = dubio.expectation(
        3, lambda x: {"y": x.values, "low": x.errors[:, 0] < 1}, UNIT, 1e9, 999
    )
    toys = dubio.simulate(3, UNIT, 1e9, 999)
    assert_allclose(found.mean["y"] - 1e9, toys.values.mean(0) - 1e9, atol=1e-6)
    assert found.monte_carlo_error["low"] == pytest.approx(stats.sem(toys.errors[:, 0] < 1))


def built(kind, error, eoe):
    if kind == "correlated":
        return dubio.correlated([0, 0], 0.25 * np.eye(2), [dubio.Source("s", error, "full", eoe)])
    return dubio.independent([0, 0], error, eoe, stat=0.5 if kind == "stat + syst" else None)


@pytest.mark.parametrize(
    ("kind", "ensemble"),
    [
        ("stat + syst", "cowan"),
        ("whole", "dagostini"),
        ("correlated", "cowan"),
        ("correlated", "dagostini"),
    ],
)
@pytest.mark.slow
def test_the_gradient_of_a_probability_in_a_float32_program(kind, ensemble):
    """Count the toys whose first value is within a multiple of its quoted error."""
    known = 0.0 if kind == "whole" else 0.25
    levels = (np.arange(2000) + 0.5) / 2000

    def exact(point):
        error, shape, rate, mu, multiple = point
        omega = stats.gamma.ppf(levels, shape, scale=1 / rate)
        quoted, true = (omega, 1) if ensemble == "cowan" else (1, 1 / omega)
        end, spread = (
            multiple * np.sqrt(known + error**2 * quoted),
            np.sqrt(known + error**2 * true),
        )
        return np.mean(stats.norm.cdf(end, mu, spread) - stats.norm.cdf(-end, mu, spread))

    def sampled(point):
        error, shape, rate, mu, multiple = point

        def is_within(toys):
            return jnp.abs(toys.values[:, 0]) < multiple * toys.total_errors[..., 0]

        model = built(kind, error, dubio.ErrorOnError(shape, rate))
        return dubio.expectation(1, is_within, model, mu, TOYS, ensemble).mean

    gradient = jax.jit(jax.grad(sampled))
    for point in np.array([[1.2, 1.0, 0.7, 0.8, 1.1], [1.2, 8.0, 7.0, 0.8, 1.1]]):
        expected = differences(exact, point, 1e-4)
        assert_allclose(gradient(point), expected, rtol=0.03, atol=0.005 / point[1] ** 0.5 + 0.002)


@pytest.mark.usefixtures("x64")
def test_where_the_fit_jumps_only_the_pathwise_gradient_is_biased():
    def mean(point, gradient="score", n=100_000):
        model = dubio.independent(np.zeros(3), [0.7, 1, 2], law(point[0]))
        return dubio.expectation(
            1, lambda toys: dubio.fit(toys).mu.clip(-3, 3) ** 2, model, 0.0, n, gradient=gradient
        ).mean

    point = np.array([0.5])
    expected = differences(lambda x: mean(x, n=500_000), point, 0.05)
    score, pathwise = (
        jax.jit(jax.grad(mean), static_argnums=1)(point, x) for x in ("score", "pathwise")
    )
    assert score == pytest.approx(expected, rel=0.06)
    assert pathwise < 0.8 * expected
    assert pathwise == pytest.approx(differences(mean, point, 1e-8), rel=1e-5)  # no toy jumps


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("cut", "unit"), [(1e9 + 1, 1), (0, 1), (1e-30, 1), (1e-22, 1e-22)])
def test_a_closed_over_number_gets_a_step_that_suits_it(cut, unit):
    found = _slopes_by_a_cut(float(cut), float(unit))
    assert found["below"] * unit == pytest.approx(stats.norm.pdf(1), rel=0.04)
    assert found["linear"] == pytest.approx(1, rel=1e-4)
    assert found["one-sided"] * unit == pytest.approx(1, rel=0.01)


@jax.jit
def _slopes_by_a_cut(at, unit):
    def means(cut):
        def results(toys):
            y, excess = toys.values[:, 0], (cut - at) / unit + 0 * toys.values[:, 0]
            one_sided = jnp.where(excess >= 0, jnp.exp(excess), jnp.nan)
            return {"below": y < cut, "linear": cut - y, "one-sided": one_sided}

        model = dubio.independent([0, 0], unit, law(0.5))
        return dubio.expectation(1, results, model, at - unit, TOYS).mean

    return jax.jacfwd(means)(at)


def first_value(toys):
    return toys.values[:, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dubio.expectation(1, lambda x: x.values.mean(), UNIT, 0.0, 9), "one real row"),
        (lambda: dubio.expectation(1, first_value, UNIT, [0.0, 1.0], 9), "vmap"),
        (lambda: dubio.expectation(1, first_value, UNIT, 0.0, 1), "n is 1"),
        (lambda: dubio.expectation(1, first_value, UNIT, 0.0, 9, gradient="exact"), "choose from"),
        (
            lambda: jax.eval_shape(
                jax.hessian(lambda mu: dubio.expectation(1, first_value, UNIT, mu, 9).mean), 0.0
            ),
            "no second derivative",
        ),
        (
            lambda: jax.grad(
                lambda w: dubio.expectation(1, lambda x: w.sum() * first_value(x), UNIT, 0.0, 9)[0]
            )(np.ones(501)),
            "limit is 500",
        ),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(dubio.InputError, match=message):
        call()


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_the_example_shrinks_the_expected_width():
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "tune_analysis.py")
    kept, widths = example["tune"](10)
    assert np.mean(widths[-3:]) < 0.85 * widths[0]
    assert kept[0] < kept[2]  # the channel with the most background cuts hardest
