import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from dubio.toys import variates

pytestmark = pytest.mark.usefixtures("x64")
EPSILONS = [0.01, 0.1, 0.3, 0.5, 1.0, 2.0]


def test_philox_gives_its_published_answers():
    key, left, right = np.uint32(
        [[0, 0xFFFFFFFF, 0x13198A2E], [0, 0xFFFFFFFF, 0x243F6A88], [0, 0xFFFFFFFF, 0x85A308D3]]
    )
    expected = [[0xFF1DAE59, 0x2C3F628B, 0xDD7CE038], [0x6CD10DF2, 0xAB4FD7AD, 0xF62A4C12]]
    assert np.array_equal(variates.philox(key, left, right), expected)


@pytest.mark.parametrize("epsilon", [0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0, 1.4, 2.0])
def test_the_gamma_quantile_is_right_to_the_ends_of_both_tails(epsilon):
    normal, shape = np.linspace(-7.53, 7.53, 31), 0.25 / epsilon**2
    log_omega = np.asarray(jax.jit(variates.log_gamma_quantile)(normal, np.full(1, epsilon)))
    with mpmath.workdps(40):
        upper = [mpmath.gammainc(shape, shape * mpmath.exp(x), regularized=True) for x in log_omega]
        tails = [float(min(x, 1 - x)) for x in upper]
    assert -special.ndtri(tails) == pytest.approx(np.abs(normal), abs=1e-5)


@pytest.fixture(scope="module")
def uniforms():
    """Return each stream's distribution function at its draws: six normal, then six gamma."""
    with jax.enable_x64(True):
        indices, epsilon = np.arange(2**20, dtype=np.uint32), np.array(EPSILONS)
        draw = jax.jit(variates.draw, static_argnums=2)
        normal, log_omega = map(np.asarray, draw(variates.key_words(7), indices, 6, epsilon))
    shape = 0.25 / epsilon[:, None] ** 2
    return np.concatenate(
        [special.ndtr(normal), special.gammainc(shape, shape * np.exp(log_omega))]
    )


@pytest.mark.parametrize("stream", range(12))
def test_each_stream_has_its_law_in_the_bulk_and_the_tails(uniforms, stream):
    assert stats.kstest(uniforms[stream], "uniform").pvalue > 1e-3
    edges = np.array([0, 1e-5, 1e-4, 1e-3, 1e-2, 0.5])
    edges = np.concatenate([edges, 1 - edges[-2::-1]])
    counts = np.histogram(uniforms[stream], edges)[0]
    assert stats.chisquare(counts, np.diff(edges) * counts.sum()).pvalue > 1e-3


def test_streams_and_neighbouring_toys_are_independent(uniforms):
    both = np.concatenate([uniforms[:, 1:], uniforms[:, :-1]])
    for feature in (both, np.abs(both - 0.5)):
        correlations = np.corrcoef(feature)[np.triu_indices(len(both), 1)]
        assert np.abs(correlations).max() < 4.5 / np.sqrt(both.shape[1])
