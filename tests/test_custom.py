"""One function and one shape serve nearly all of these tests, so that they compile it once."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy import optimize, stats

import dubio
from dubio import Status

law = dubio.ErrorOnError.from_epsilon
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "curve_fit.py"))
TIMES, RATES, decay, model_for = (EXAMPLE[x] for x in ("TIMES", "RATES", "decay", "model_for"))


def deviance(amplitude, lifetime, values=RATES, epsilon=0.3):
    residuals = values - np.asarray(amplitude)[..., None] * np.exp(
        -TIMES / np.asarray(lifetime)[..., None]
    )
    freedom = 0.5 / epsilon**2
    return -2 * (stats.t.logpdf(residuals / 0.2, freedom) - stats.t.logpdf(0, freedom)).sum(-1)


def brute_force(values=RATES, epsilon=0.3):
    grid = np.stack(np.meshgrid(np.linspace(0, 30, 301), np.geomspace(0.1, 30, 301))).reshape(2, -1)
    start = grid[:, deviance(*grid, values, epsilon).argmin()]
    options = {"xatol": 1e-9, "fatol": 1e-12}
    return optimize.minimize(
        lambda p: deviance(*p, values, epsilon), start, method="Nelder-Mead", options=options
    )


def profile(lifetime):
    held = optimize.minimize_scalar(lambda a: deviance(a, lifetime), (9, 11), tol=1e-10)
    return held.fun - brute_force().fun


def test_the_fit_is_the_global_maximum_with_outliers():
    rows = np.tile(RATES, (5, 1))
    rows[1, 0], rows[2, 7], rows[3, :2], rows[4, 0] = 25, 300, (2, 1), np.nan
    found = dubio.fit(model=model_for(0.3).with_data(dubio.independent(rows, 0.2, law(0.3))))
    assert found.status.tolist() == [0, 0, 0, 0, Status.INVALID_INPUT]
    for i, values in enumerate(rows[:4]):
        exact = brute_force(values)
        assert found.deviance[i] == pytest.approx(exact.fun, abs=1e-8)
        assert [found.mu[x][i] for x in ("amplitude", "lifetime")] == pytest.approx(exact.x, 1e-6)


def test_no_doubt_is_least_squares():
    exact = optimize.curve_fit(
        lambda t, a, b: a * np.exp(-t / b), TIMES, RATES, xtol=1e-14, ftol=1e-14
    )
    assert list(dubio.fit(model_for(0.0)).mu.values()) == pytest.approx(exact[0], 1e-6)


def test_likelihoods_and_their_profile():
    model, point = model_for(0.3), {"amplitude": 10.0, "lifetime": np.array([1.4, 1.7])}
    pulls = (RATES - 10 * np.exp(-TIMES / point["lifetime"][:, None])) / 0.2
    exact = stats.t.logpdf(pulls, 0.5 / 0.09).sum(1) - 8 * np.log(0.2)
    assert dubio.log_likelihood(model, point) == pytest.approx(exact)
    ratios = deviance(10.0, point["lifetime"]) - brute_force().fun
    assert dubio.likelihood_ratio(model, point) == pytest.approx(ratios)
    ratios = dubio.likelihood_ratio(model, [1.4, 1.7], parameters="lifetime")
    assert ratios == pytest.approx([profile(1.4), profile(1.7)], abs=1e-7)


def test_wilks_interval_ends_where_the_profile_crosses():
    found = dubio.interval(model_for(0.3), 0.95, "wilks")
    ends = found.lower["lifetime"], found.upper["lifetime"]
    assert [profile(x) for x in ends] == pytest.approx([stats.chi2.ppf(0.95, 1)] * 2, abs=1e-6)
    assert found.pieces["lifetime"][0] == pytest.approx(ends)
    assert found.converged.tolist() == [True, True]


@pytest.mark.slow
def test_an_end_that_the_data_do_not_set_is_infinite():
    data = dubio.independent(np.linspace(10, 9.8, 8), 0.2, law(0.3))
    found = dubio.interval(model_for(0.3).with_data(data), 0.95, "wilks", parameters="lifetime")
    assert found.converged
    assert found.upper == np.inf


@pytest.mark.slow
def test_the_example_ignores_its_outlier(capsys):
    EXAMPLE["main"]()
    plain, robust = capsys.readouterr().out.splitlines()
    assert float(plain.split()[-1]) > 1.8
    best, lower, upper = (float(robust.split()[i].strip("[],")) for i in (-4, -2, -1))
    assert lower < 1.5 < upper < 1.7
    assert best == round(brute_force().x[1], 2)
    assert profile(lower) > 1 < profile(upper)


@pytest.mark.slow
def test_toy_ratios_are_those_of_the_simulated_models():
    model, truth = model_for(0.3), {"amplitude": 10.0, "lifetime": 1.5}
    toys = dubio.simulate(5, model, truth, 40)
    quick = dubio.toy_likelihood_ratios(5, model, truth, 40, parameters="lifetime")
    assert quick == pytest.approx(dubio.likelihood_ratio(toys, 1.5, parameters=1), abs=0.01)
    assert toys.values.mean(0) == pytest.approx(10 * np.exp(-TIMES / 1.5), abs=0.12)


def test_the_posterior_matches_a_grid():
    samples = dubio.sample(0, model_for(0.3))
    assert samples.converged
    amplitudes, lifetimes = np.linspace(7, 13, 200), np.linspace(1, 2.6, 800)
    masses = np.exp(-deviance(*np.meshgrid(amplitudes, lifetimes)) / 2).sum(1)
    levels = np.interp(
        samples.mu["lifetime"], lifetimes, (masses.cumsum() - masses / 2) / masses.sum()
    )
    for level in (0.1, 0.5, 0.9):
        error = np.sqrt(level * (1 - level) / samples.effective_sample_size["lifetime"])
        assert abs(np.mean(levels < level) - level) < 4 * error


@pytest.mark.slow
def test_a_shelf_without_a_peak_gets_its_weight_for_every_seed():
    values = 10 * np.exp(-TIMES / 3) + np.resize([0.1, -0.2, 0.05], 8)
    model = model_for(0.5).with_data(dubio.independent(values, 1.5, law(0.5)))
    amplitudes, lifetimes = np.linspace(0, 30, 300), np.linspace(0.025, 99.975, 2000)
    pulls = (values - amplitudes[:, None, None] * np.exp(-TIMES / lifetimes[:, None])) / 1.5
    masses = stats.t.pdf(pulls, 2).prod(-1).sum(0)
    expected = masses[lifetimes > 30].sum() / masses.sum()
    assert 0.01 < expected < 0.1
    for seed in range(8):
        samples = dubio.sample(seed, model, prior=dubio.prior(lower=0, upper=[30, 100]))
        assert samples.converged
        assert np.mean(samples.mu["lifetime"] > 30) == pytest.approx(expected, rel=0.3)


def test_data_that_fix_no_parameter_give_no_number():
    model = model_for(0.3).with_data(
        dubio.independent(RATES, 0.2, law(0.3), mask=np.arange(8) == 1)
    )
    found = dubio.fit(model)
    assert not found.converged
    assert np.isnan(found.mu["lifetime"])
    with pytest.raises(dubio.InputError, match="improper"):
        dubio.sample(0, model)


@pytest.mark.slow
def test_a_linear_prediction_agrees_with_a_design_matrix_for_any_optimizer():
    values, design = np.array([4.0, -5, -1, -3]), np.array([[1, 0], [1, 0.1], [1, 1], [1, -1]])
    sources = [
        dubio.Source("own", 1, "none", law(0.5)),
        dubio.Source("all", [2, 1, 1.5, 1], "full", law(0.5)),
    ]
    exact = dubio.fit(dubio.correlated(values, np.eye(4) / 4, sources, design=design))
    data = dubio.correlated(values, np.eye(4) / 4, sources)
    model = dubio.custom_model(Partial(jnp.dot, design), [0, 0], data, optimizer=optax.adam(0.01))
    found = dubio.fit(model)
    assert found.mu == pytest.approx(exact.mu, abs=1e-8)
    assert found.deviance == pytest.approx(exact.deviance)


@pytest.mark.slow
def test_a_constant_has_the_exact_calibrated_interval_at_a_large_epsilon():
    data = dubio.independent([0.3, -1.1, 0.9, 0.1, 2.0], np.linspace(1, 2, 5), law(1.0))
    model = dubio.custom_model(lambda p: jnp.full(5, p), 0.0, data)
    found, exact = dubio.interval(model, parameters=0), dubio.interval(data)
    allowed = 3 * np.hypot(found.monte_carlo_error, exact.monte_carlo_error)
    assert (found.lower, found.upper) == pytest.approx((exact.lower, exact.upper), abs=allowed)


def test_gradients_under_jit_and_vmap_match_differences(x64):
    def lifetime(inputs):
        data = dubio.independent(RATES + inputs[0] * TIMES, 0.2, law(inputs[1]))
        model = dubio.custom_model(
            lambda p: decay(p) + inputs[2], {"amplitude": 5.0, "lifetime": 1.0}, data
        )
        return dubio.fit(model).mu["lifetime"]

    inputs = np.array([0.0, 0.3, 0.1]) + 1e-5 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    values, slopes = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(lifetime)))(inputs))
    assert slopes[0] == pytest.approx((values[1:4] - values[4:]) / 2e-5, rel=1e-6)


@pytest.mark.slow
def test_a_bartlett_end_with_known_errors_has_the_gradient_of_the_design_matrix(x64):
    design = np.vander(TIMES, 2)

    def upper(model):
        return dubio.interval(model, method="bartlett", parameters=1).upper

    def custom(values):
        data = dubio.independent(values, 0.2, law(0.3), stat=1.0)
        return upper(dubio.custom_model(lambda p: design @ p, np.ones(2), data, starts=[[5, -1]]))

    moved = RATES + 1e-5 * np.vstack([np.eye(8), -np.eye(8)])
    ends = np.asarray(upper(dubio.independent(moved, 0.2, law(0.3), stat=1.0, design=design)))
    value, slopes = jax.jit(jax.value_and_grad(custom))(RATES)
    assert value == pytest.approx(ends.mean())
    np.testing.assert_allclose(slopes, (ends[:8] - ends[8:]) / 2e-5, atol=1e-6)


def test_a_change_to_what_the_function_reads_is_seen():
    scale = np.ones(8)

    def predict(p):
        return p * scale

    first = dubio.custom_model(predict, 1.0, model_for(0.3).data).predict(2.0)
    scale = 3 * scale
    assert dubio.custom_model(predict, 1.0, model_for(0.3).data).predict(2.0) == pytest.approx(
        3 * first
    )


@pytest.mark.parametrize(
    ("predict", "start", "message"),
    [
        (lambda p: p * jnp.ones(7), 1.0, r"shape \(7,\).*of shape \(8,\)"),
        (lambda p: p * jnp.ones((8, 1)), 1.0, r"shape \(8, 1\)"),
        (lambda p: p, 1.0, r"shape \(\)"),
        (lambda p: {"y": p}, 1.0, "returned a dict"),
        (lambda p: np.exp(p) * TIMES, 1.0, "jax.numpy"),
        (lambda p: jnp.log(p - TIMES), 1.0, "measurement 2 is nan"),
        (lambda p: p["a"] * TIMES, {"a": np.nan}, "start of a"),
        (lambda p: TIMES, {}, "0 numbers"),
        (3.0, 1.0, "give a function"),
    ],
)
def test_bad_predictions_and_starts(predict, start, message):
    with pytest.raises(dubio.InputError, match=message):
        dubio.custom_model(predict, start, model_for(0.3).data)


def test_bad_parameters():
    with pytest.raises(dubio.InputError, match="amplitude, lifetime"):
        dubio.interval(model_for(0.3), parameters="tau")
    with pytest.raises(dubio.InputError, match="form of the start"):
        dubio.log_likelihood(model_for(0.3), {"lifetime": 1.0})
