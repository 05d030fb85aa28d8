"""The verbs under jit, vmap and grad, and at the caller's precision."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import KAON, model

import dubio

VALUES, ERRORS = np.array([16, 10.5, 9.5, 9]), np.array([1.4, 1.0, 2.0, 1.2])


def summaries(values, errors, epsilon_squared):
    data = dubio.independent(
        values, errors, dubio.ErrorOnError.from_epsilon_squared(epsilon_squared)
    )
    bayes = dubio.posterior(data)
    found = dubio.fit(data).mu, dubio.likelihood_ratio(data, 11.0), dubio.log_likelihood(data, 11.0)
    others = bayes.mean, bayes.std, bayes.median, bayes.log_evidence, bayes.error_inflation[0]
    ends = (
        dubio.interval(data, method="bartlett").upper,
        dubio.pdg_average(values, errors).upper_error,
    )
    return jnp.stack([*found, *others, *ends])


@pytest.mark.usefixtures("x64")
def test_gradients_match_finite_differences_down_to_epsilon_zero():
    def function(x):
        return summaries(x[:4], x[4:8], x[8])

    jacobian, compiled, step = jax.jit(jax.jacrev(function)), jax.jit(function), 1e-6
    for square in (0.25, 0.0):
        point = np.concatenate([VALUES, ERRORS, [square]])
        # One-sided, to second order, since ε² cannot be negative.
        samples = np.array([[compiled(point + n * step * e) for e in np.eye(9)] for n in range(3)])
        expected = np.tensordot([-1.5, 2, -0.5], samples, 1).T / step
        assert np.asarray(jacobian(point)) == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.usefixtures("x64")
def test_toys_are_smooth_in_a_traced_epsilon_and_trace_once():
    traces = []

    @jax.jit
    @jax.value_and_grad
    def mean_ratio(epsilon):
        traces.append(epsilon)
        return dubio.toy_likelihood_ratios(
            jax.random.key(1), model(VALUES, ERRORS, epsilon), 0.0, 500
        ).mean()

    (low, _), (middle, slope), (high, _) = np.array(
        [mean_ratio(0.3 + step) for step in (-1e-6, 0, 1e-6)]
    )
    assert slope == pytest.approx((high - low) / 2e-6, rel=1e-5)
    assert middle == pytest.approx(
        dubio.toy_likelihood_ratios(1, model(VALUES, ERRORS, 0.3), 0.0, 500).mean()
    )
    assert len(traces) == 1


@pytest.mark.usefixtures("x64")
def test_vmap_over_a_batch_of_models():
    batch = dubio.simulate(1, model(VALUES, ERRORS, 0.5), 0.0, 3)
    for verb in (lambda x: dubio.fit(x).mu, lambda x: dubio.interval(x, precision=0.05).upper):
        assert np.asarray(jax.vmap(verb)(batch)) == pytest.approx(np.asarray(verb(batch)))


def test_a_calibrated_interval_refuses_a_gradient():
    with pytest.raises(dubio.InputError, match="no derivative"):
        jax.grad(lambda y: dubio.interval(model(y, ERRORS, 0.5)).upper)(VALUES)


def test_concrete_input_keeps_float64_without_being_asked():
    found = dubio.fit(model(KAON[0] + 1e9, KAON[1], 0.5)).mu
    assert isinstance(found, np.float64)
    assert found - 1e9 == pytest.approx(493.6634, abs=1e-4)


def test_concrete_input_keeps_float64_while_the_caller_traces():
    @jax.jit
    def shifted(x):
        return x + (dubio.fit(model(KAON[0] + 1e9, KAON[1], 0.5)).mu - 1e9)

    assert shifted(0.0) == pytest.approx(493.6634, abs=1e-3)


@pytest.mark.usefixtures("x64")
def test_results_are_jax_arrays_once_float64_is_enabled():
    found = dubio.fit(model(*KAON, 0.5)).mu
    assert isinstance(found, jax.Array)
    assert found.dtype == np.float64


@pytest.mark.slow
def test_a_float32_program_gets_float32_answers_in_any_units():
    with jax.enable_x64(True):
        expected = np.asarray(summaries(VALUES, ERRORS, 0.25))
    found = jax.jit(summaries)(VALUES, ERRORS, 0.25)
    assert found.dtype == np.float32
    assert np.asarray(found) == pytest.approx(expected, rel=1e-4)

    @jax.jit
    def with_toys(scale):
        data = model(VALUES * scale, ERRORS * scale, 0.5)
        return dubio.interval(data).upper / scale, dubio.toy_likelihood_ratios(1, data, 0.0, 100)

    upper, ratios = with_toys(1e-22)
    assert upper == pytest.approx(dubio.interval(model(VALUES, ERRORS, 0.5)).upper, abs=0.03)
    assert np.asarray(ratios) == pytest.approx(
        dubio.toy_likelihood_ratios(1, model(VALUES, ERRORS, 0.5), 0, 100), abs=2e-3
    )


def test_a_large_chi_squared_in_float32():
    found = jax.jit(lambda y: dubio.interval(model(y, 1, 0), method="wilks"))(np.array([0, 3e4]))
    assert float(found.upper - found.lower) == pytest.approx(2**0.5, rel=0.01)


def test_float32_that_cannot_resolve_the_errors_says_so():
    found = jax.jit(lambda y: dubio.fit(model(y, KAON[1], 0.5)))(KAON[0] + 1e6)
    assert np.isnan(found.mu)
    assert found.status == dubio.Status.UNRESOLVED


def test_importing_changes_no_setting():
    program = (
        "import jax; old = dict(jax.config.values); from dubio import *;"
        "assert old == jax.config.values"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
