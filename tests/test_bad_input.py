import re

import jax
import numpy as np
import pytest
from reference import KAON, model

import dubio
from dubio import ErrorOnError, Status

GOOD = model(*KAON, 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model([1, np.nan, 2], 1, 0.5), "values[1] is nan"),
        (lambda: model([1, 2], [1, np.nan], 0.5), "errors[1] is nan"),
        (lambda: model([1, 2], [-1, 1], 0.5), "errors[0] is -1"),
        (lambda: model([1, 2], 0, 0.5), "errors is 0"),
        (lambda: model([1, 2], np.inf, 0.5), "errors is inf"),
        (lambda: model([1, 2], 1, -0.5), "epsilon is -0.5"),
        (lambda: model([1, 2], 1, [0.1, np.nan]), "epsilon[1] is nan"),
        (lambda: model([], 1, 0.5), "at least one measurement"),
        (lambda: model(["a"], 1, 0.5), "values must be real numbers"),
        (lambda: model([1, 2], [1, 2, 3], 0.5), "values (2,), errors (3,)"),
        (lambda: model([1], [1, 2, 3], 0.5), "values has 1"),
        (lambda: model([1, 2], 1, 0.5, mask=[False, False]), "mask is False everywhere"),
        (lambda: model(np.zeros(2001), 1, 0.5), "the limit is 2000"),
        (lambda: dubio.independent([1, 2], 1, 0.5), "ErrorOnError.from_epsilon"),
        (lambda: ErrorOnError(shape=0, rate=1), "shape is 0"),
        (lambda: ErrorOnError.from_repetitions(1), "repetitions is 1"),
        (lambda: dubio.fit([1, 2]), "dubio.independent"),
        (lambda: dubio.log_likelihood(GOOD, np.nan), "mu is nan"),
        (lambda: dubio.likelihood_ratio(GOOD, np.nan), "mu is nan"),
        (lambda: dubio.interval(GOOD, 95), "cl is 95"),
        (lambda: dubio.interval(GOOD, 0.9999994), "toys calibrate levels"),
        (lambda: dubio.interval(GOOD, method="minos"), "method is 'minos'"),
        (lambda: dubio.interval(model(np.zeros(501), 1, 0.5)), "500 at most"),
        (lambda: dubio.interval(model(*KAON, 3)), "epsilon is 3"),
        (lambda: dubio.simulate(1, GOOD, 0, 0), "n is 0"),
        (lambda: dubio.simulate(1, GOOD, np.nan, 5), "mu is nan"),
        (lambda: dubio.simulate("key", GOOD, 0, 5), "key is 'key'"),
        (lambda: dubio.simulate(1, GOOD, 0, 5, "bayes"), "ensemble is 'bayes'"),
        (lambda: dubio.simulate_repetitions(1, model(*KAON, 0.3), 0, 5), "6.55556 repetitions"),
        (lambda: dubio.pdg_average([1, 2], 1, [1, -1]), "lower_errors[1] is -1"),
    ],
)
def test_concrete_bad_input_names_the_entry(call, message):
    with pytest.raises(dubio.InputError, match=re.escape(message)):
        call()


def test_bad_rows_of_a_batch_are_marked_and_the_others_untouched():
    values, errors, epsilon = (
        np.tile(KAON[0], (6, 1)),
        np.tile(KAON[1], (6, 1)),
        np.full((6, 1), 0.5),
    )
    mask = np.ones((6, 6), bool)
    values[0, 1], errors[1, 2], epsilon[2], mask[3], errors[4, 0] = np.nan, -1, -0.5, False, 0
    batch = model(values, errors, epsilon, mask=mask)
    for verb, field in (
        (dubio.fit, "mu"),
        (dubio.posterior, "mean"),
        (lambda x: dubio.interval(x, method="wilks"), "lower"),
    ):
        found = verb(batch)
        assert list(found.status) == [Status.INVALID_INPUT] * 5 + [Status.CONVERGED]
        expected = [np.nan] * 5 + [getattr(verb(GOOD), field)]
        assert getattr(found, field) == pytest.approx(expected, nan_ok=True, rel=1e-13)


def test_a_traced_negative_epsilon_is_not_squared_away():
    found = jax.jit(lambda epsilon: dubio.fit(model([1.0, 2.0], 1, epsilon)))(-0.5)
    assert found.status == Status.INVALID_INPUT


def test_overflow_is_a_status():
    assert dubio.fit(model([0, 1e200, 0, 1, 2, 3], 1, 0.5)).status == Status.NOT_FINITE


def test_a_model_keeps_its_own_copy():
    values = KAON[0].copy()
    kaon = model(values, KAON[1], 0.5)
    values[:] = 0
    assert np.array_equal(kaon.values, KAON[0])
