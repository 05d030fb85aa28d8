"""New numbers of the same shape compile nothing."""

import jax
import numpy as np
import pytest
from reference import model

import dubio

VERBS = {
    "fit": lambda x, key: dubio.fit(x),
    "likelihood_ratio": lambda x, key: dubio.likelihood_ratio(x, key),
    "log_likelihood": lambda x, key: dubio.log_likelihood(x, key),
    "interval": lambda x, key: dubio.interval(x, 0.6 + key / 10, key=key, precision=key / 10),
    "bartlett": lambda x, key: dubio.interval(x, 0.6 + key / 10, "bartlett"),
    "posterior": lambda x, key: dubio.posterior(x).interval(0.6 + key / 10),
    "pdg_average": lambda x, key: dubio.pdg_average(x.values, x.errors),
    "a batch": lambda x, key: dubio.fit(dubio.simulate(key, x, key, 2777 * key)),
    "toys": lambda x, key: dubio.toy_likelihood_ratios(key, x, key, 2777 * key, first=key),
    "goodness_of_fit": lambda x, key: dubio.goodness_of_fit(x, key=key),
}


@pytest.mark.parametrize("name", VERBS)
def test_a_second_call_with_other_numbers_compiles_nothing(name, caplog):
    rng = np.random.default_rng(0)
    first, second = (model(rng.normal(size=6), rng.uniform(1, 2, 6), x) for x in (0.3, 0.7))
    VERBS[name](first, 1)
    with jax.log_compiles():
        VERBS[name](second, 2)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0.0)
    assert "Compiling" in caplog.text  # so a compilation would have been seen
