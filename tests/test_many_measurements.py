"""Above a hundred measurements, most starts and anchors are ruled out. No peak may be lost."""

import jax
import numpy as np
import pytest
import reference
from reference import model
from scipy import stats

import dubio

SIZE = 102


def spiked(count, epsilon=0.5):
    """Return a broad bulk, and beside it precise measurements whose peaks are about as high."""
    rng = np.random.default_rng(count)
    values, errors = rng.normal(size=SIZE), np.ones(SIZE)
    values[:count] = np.linspace(-0.5, 0.6, count)
    errors[:count] = 1e-3
    return values, errors, epsilon


def two_clusters():
    rng = np.random.default_rng(0)
    half = rng.normal(size=SIZE // 2)
    return np.concatenate([half, 300.01 - half]), np.repeat([1, 1.001], SIZE // 2), 0.7


CASES = [spiked(0), spiked(2), two_clusters()]
CROWDED = pytest.param(spiked(30, 2.0), marks=pytest.mark.slow)


@pytest.mark.parametrize("data", [*CASES, CROWDED])
def test_the_fit_and_every_piece_of_an_interval(data):
    found = dubio.interval(model(*data), 0.9999, "wilks")
    assert found.mu == pytest.approx(reference.best_fit(*data), abs=1e-6)
    grid = reference.dense_grid(*data[:2], reach=1, nodes=100)
    ratios = 2 * (reference.log_likelihood(*data, found.mu) - reference.log_likelihood(*data, grid))
    is_inside = ((grid[:, None] > found.pieces[:, 0]) & (grid[:, None] < found.pieces[:, 1])).any(1)
    assert found.pieces.shape == (SIZE, 2)
    assert np.array_equal(is_inside, ratios < stats.chi2.ppf(0.9999, 1))


@pytest.mark.parametrize("data", [*CASES, CROWDED])
def test_the_posterior(data):
    found, grid = dubio.posterior(model(*data)), reference.dense_grid(*data[:2], reach=1, nodes=200)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    halves = np.diff(grid)[:, None] / 2
    mu = grid[:-1, None] + halves * (nodes + 1)
    masses = halves * weights * np.exp(reference.log_likelihood(*data, mu) - found.log_evidence)
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    assert (masses * mu).sum() == pytest.approx(found.mean, abs=1e-5 * found.std)
    assert (masses * (mu - found.mean) ** 2).sum() == pytest.approx(found.std**2, rel=1e-5)


@pytest.mark.slow
def test_derivatives_inside_jit(x64, monkeypatch):
    monkeypatch.setattr("dubio.fitting.landmarks._MANY_WHEN_TRACED", SIZE - 1)

    def results(*data):
        own = model(*data)
        return dubio.interval(own, 0.9999, "wilks").upper + dubio.posterior(own).mean

    compiled = jax.jit(jax.value_and_grad(results))
    for data in (spiked(2), spiked(30, 2.0)):
        value, gradient = compiled(*data)
        assert float(value) == pytest.approx(float(results(*data)), abs=1e-9)
        assert float(gradient.sum()) == pytest.approx(2, abs=1e-5)  # both follow a common shift


@pytest.mark.slow
def test_a_batch_with_known_errors_against_a_grid():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(8, SIZE)) + 12 * rng.integers(2, size=(8, SIZE))
    batch = model(values, 0.2, 0.5, stat=rng.uniform(0.3, 2, (8, SIZE)))
    best = dubio.log_likelihood(batch, dubio.fit(batch).mu)
    assert (dubio.log_likelihood(batch, np.linspace(-2, 14, 1000)[:, None]) <= best + 1e-9).all()
