import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from reference import model, padded

import dubio

seeds, epsilons = st.integers(0, 2**32), st.floats(0, 2)


def random_data(seed, shape=6):
    rng = np.random.default_rng(seed)
    return 2 * rng.standard_t(3, shape), np.exp(rng.normal(0, 0.7, shape))


def locations(data):
    """Return results that move with the data."""
    bayes, average = (
        dubio.posterior(data),
        dubio.pdg_average(data.values, data.errors, mask=data.mask),
    )
    ends = [dubio.interval(data, method=method) for method in ("wilks", "bartlett")]
    found = [
        dubio.fit(data).mu,
        bayes.mean,
        bayes.mean + bayes.std,
        bayes.median,
        *bayes.interval(0.9),
    ]
    return np.array(
        [
            *found,
            average.mean + average.upper_error,
            *(x.lower for x in ends),
            *(x.upper for x in ends),
        ]
    )


@given(seeds, epsilons, st.floats(-11, 9), st.floats(-1e9, 1e9))
def test_results_follow_a_shift_and_a_rescaling(seed, epsilon, power, shift):
    (values, errors), scale = random_data(seed), 10**power
    moved = locations(model((values + shift) * scale, errors * scale, epsilon)) / scale - shift
    assert moved == pytest.approx(
        locations(model(values, errors, epsilon)), abs=1e-8 + 1e-14 * abs(shift)
    )


@settings(max_examples=6)
@given(seeds, st.floats(0, 1), st.floats(-11, 9), st.floats(-1e6, 1e6))
def test_the_calibrated_interval_follows_them_too(seed, epsilon, power, shift):
    (values, errors), scale = random_data(seed), 10**power
    plain = dubio.interval(model(values, errors, epsilon))
    moved = dubio.interval(model((values + shift) * scale, errors * scale, epsilon))
    assert moved.pieces / scale - shift == pytest.approx(plain.pieces, abs=1e-6, nan_ok=True)


@given(seeds, st.permutations(range(6)))
def test_the_order_of_the_measurements_does_not_matter(seed, order):
    data = (*random_data(seed), np.linspace(0, 1, 6))
    assert locations(model(*(x[order] for x in data))) == pytest.approx(
        locations(model(*data)), abs=1e-8
    )


@settings(max_examples=6)
@given(seeds, st.permutations(range(6)))
def test_nor_does_it_for_the_calibrated_interval(seed, order):
    values, errors = random_data(seed)
    plain, shuffled = (
        dubio.interval(model(values[i], errors[i], 0.5)) for i in (slice(None), order)
    )
    assert shuffled.pieces == pytest.approx(plain.pieces, abs=1e-9, nan_ok=True)


@given(seeds, st.sampled_from([0, 1e-200, 1e-9, 1e-6]))
def test_a_vanishing_epsilon_gives_the_weighted_mean(seed, epsilon):
    values, errors = random_data(seed)
    mean, error = np.average(values, weights=errors**-2), np.sum(errors**-2) ** -0.5
    data = model(values, errors, epsilon)
    bayes = dubio.posterior(data)
    upper = dubio.interval(data, 0.954499736, "bartlett").upper
    assert (dubio.fit(data).mu, bayes.mean, bayes.std, upper) == pytest.approx(
        (mean, mean, error, mean + 2 * error), abs=1e-7
    )
    assert bayes.error_inflation == pytest.approx(1)


@settings(max_examples=10)
@given(seeds)
def test_a_batch_equals_the_loop(seed):
    batch = model(*random_data(seed, (2, 3, 6)), np.array([0.2, 0.9])[:, None, None])
    together = locations(batch)
    for row in np.ndindex(2, 3):
        alone = locations(jax.tree.map(lambda x, row=row: x[row], batch))
        assert together[:, *row] == pytest.approx(alone, abs=1e-9)


def test_a_batch_of_calibrated_intervals_equals_the_loop_and_spares_a_bad_row():
    values, errors = random_data(1, (3, 6))
    values[1, 2] = np.nan
    together = dubio.interval(model(values, errors, 0.5))
    assert list(together.status) == [0, dubio.Status.INVALID_INPUT, 0]
    assert np.isnan(together.pieces[1]).all()
    assert together.upper[2] == dubio.interval(model(values[2], errors[2], 0.5)).upper


def test_masked_entries_may_hold_anything():
    mask = np.array([True, False, True, True, False, False])
    values, errors = [1, np.nan, 3, 2.5, 1e300, -np.inf], [1, -1, 1, 1, 0, np.nan]
    assert locations(model(values, errors, 0.3, mask=mask)) == pytest.approx(
        locations(padded([1, 3, 2.5], 1, 0.3))
    )
