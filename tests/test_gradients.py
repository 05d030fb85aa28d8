"""Derivatives to second order, at the edges of the models, and where none exists."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gradient_reference import CASES, POINT, built, discrepancies, ends, fits, summaries, toys
from numpy.testing import assert_allclose

import dubio
from dubio import ErrorOnError
from dubio.bayes.convolution import Factor, convolve
from dubio.model.independent import as_correlated


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("kind", "verb", "cases"),
    [
        ("stat + syst", fits, list(CASES)),
        ("whole", lambda x: ends(x) + summaries(x), list(CASES)[:5]),
        ("whole", toys, ["plain", "masked"]),
        ("correlated", lambda x: fits(x)[:2], list(CASES)),
    ],
)
def test_forward_reverse_and_second_derivatives_match_differences(kind, verb, cases):
    for name, errors in discrepancies(kind, verb, cases).items():
        assert errors.max() < 1e-5, name


@pytest.mark.usefixtures("x64")
def test_the_convolution_has_its_second_derivative_at_epsilon_zero():
    def convolved(doubt):
        factor = Factor(np.ones(1), np.full(1, 2.0), doubt[None], np.full(1, -2.0))
        return jnp.concatenate(convolve(factor, jnp.array([[0.5, 3.0]])))

    step, compiled = 2e-3, jax.jit(convolved)
    expected = np.tensordot([2, -5, 4, -1], [compiled(n * step) for n in range(4)], 1) / step**2
    assert_allclose(jax.jit(jax.jacfwd(jax.jacfwd(convolved)))(0.0), expected, rtol=0.01)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_a_sampled_posterior_has_the_quadratures_slope_by_a_small_epsilon_squared():
    def numbers(squares, form):
        law = ErrorOnError.from_epsilon_squared(squares)
        found = dubio.posterior(form(dubio.independent([12, 10.5, 9.5, 9], [1, 1, 2, 1.2], law)))
        inflation = jax.tree.leaves(found.error_inflation)[0][0]
        return jnp.stack([found.mean, found.std, found.median, found.log_evidence, inflation])

    step = np.array([1e-6, 0, 0, 0])
    slopes = jax.jit(lambda x: jax.jvp(lambda x: numbers(x, as_correlated), (x,), (step,))[1])
    for squares in np.array([[0, 0, 0, 0], [1e-5] * 4, [0.01] * 4, [0, 0.1, 0.1, 0.1]]):
        expected = numbers(squares + step, lambda x: x) - numbers(squares, lambda x: x)
        assert_allclose(slopes(squares) / 1e-6, expected / 1e-6, atol=0.05)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_toys_at_zero_have_a_derivative_by_epsilon_and_none_by_its_square(mode):
    def errors(number, size, law_of):
        return dubio.simulate(1, dubio.independent([0, 0], size, law_of(number)), 0.0, 3).errors

    def slopes(law_of):
        return jax.jit(mode(lambda x: errors(*x, law_of)))(np.array([0.0, 2.0]))

    expected = (errors(1e-7, 2.0, ErrorOnError.from_epsilon) - 2) / 1e-7
    assert_allclose(slopes(ErrorOnError.from_epsilon)[..., 0], expected, rtol=1e-4)
    by_square = slopes(ErrorOnError.from_epsilon_squared)
    assert not np.isfinite(by_square[..., 0]).any()
    assert_allclose(by_square[..., 1], 1, rtol=1e-6)


def test_second_derivatives_at_zero_in_a_float32_program():
    def best(x):
        errors, law = jnp.array([1, 1, 1, 1, x[1]]), ErrorOnError.from_epsilon(x[0])
        model = dubio.independent([16, 10.5, 9.5, 9, 0], errors, law, stat=[1, 1, 1, 1, 1e3])
        return dubio.fit(model).mu

    hessian = jax.jit(jax.hessian(best))(np.zeros(2))
    assert hessian.dtype == np.float32
    assert hessian[0, 0] == pytest.approx(2 * -5.625, rel=1e-3)
    assert not np.isfinite(hessian[1, 1])  # by a doubted error of zero


def test_a_failed_row_has_no_derivative_and_leaves_the_others_theirs():
    def ratios(values, epsilon):
        model = dubio.independent(values, 1.0, ErrorOnError.from_epsilon(epsilon))
        return dubio.likelihood_ratio(model, 1.0)

    values = np.array([[1, 2, 4], [1e7, 1e7, 1e7], [1, np.nan, 2]])  # float32 resolves the first
    by_values, by_epsilon = jax.jit(jax.jacrev(ratios, (0, 1)))(values, 0.3)
    expected = (ratios(values[0], 0.3 + 1e-6) - ratios(values[0], 0.3)) / 1e-6
    assert by_epsilon[0] == pytest.approx(expected, rel=1e-4)
    assert not np.isfinite(by_epsilon[1:]).any()
    assert np.all(by_values[0, 1:] == 0)


@pytest.mark.parametrize(("stat", "ensemble"), [(0.3, "cowan"), (None, "dagostini")])
def test_float32_toys_at_the_largest_epsilon(stat, ensemble):
    model = dubio.independent(np.zeros(2), [1, 2], ErrorOnError.from_epsilon(2), stat=stat)

    def ratios(model):
        return dubio.toy_likelihood_ratios(1, model, 0.0, 20_000, ensemble)

    narrow = np.asarray(jax.jit(ratios)(model))
    assert np.isnan(narrow).mean() < 3e-4
    assert np.nanmax(np.abs(narrow - ratios(model))) < 0.01


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_vmap_over_correlated_toys_which_share_their_matrices():
    batch = dubio.simulate(1, dubio.with_epsilon(built("correlated", POINT), [0.2, 0.5]), 0.0, 3)
    expected = np.asarray(batch.covariance)
    assert_allclose(jax.vmap(jax.vmap(lambda x: x.covariance))(batch), expected)
    assert_allclose(jax.vmap(lambda x: x, 1)(batch).covariance, expected.swapaxes(0, 1))
    row = dubio.simulate(1, built("correlated", POINT), 0.0, 3)
    assert_allclose(jax.vmap(dubio.fit)(row).mu, dubio.fit(row).mu, atol=1e-8)
    with pytest.raises(dubio.InputError, match="1 batch axes"):
        jax.vmap(dubio.fit, -1)(row)
