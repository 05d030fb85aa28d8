"""R-hat and the effective sample size, from ranks (Vehtari et al., arXiv:1903.08008).

Ranks make both valid for a posterior that has no variance.
"""

import jax
import jax.numpy as jnp
import numpy as np

from dubio.numerics.precision import Array, is_traced


def diagnose(series: Array) -> tuple[Array, Array]:
    """Return R-hat and the bulk effective sample size of draws (..., chains, draws)."""
    if not is_traced(series):
        return _diagnose(np.asarray(series))
    result = jax.ShapeDtypeStruct(series.shape[:-2], jnp.float32)
    return jax.pure_callback(
        lambda x: tuple(y.astype(np.float32) for y in _diagnose(np.asarray(x))),
        (result, result),
        series - series[..., :1, :1],
        vmap_method="expand_dims",
    )


def _diagnose(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    *batch, chains, draws = series.shape
    halves = series[..., : draws // 2 * 2].reshape(-1, 2 * chains, draws // 2)
    with np.errstate(all="ignore"):
        bulk = _normal_scores(halves)
        folded = _normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True)))
        r_hat = np.maximum(gelman_rubin(bulk), gelman_rubin(folded))
        return r_hat.reshape(batch), effective_sample_size(bulk).reshape(batch)


def _normal_scores(series: np.ndarray) -> np.ndarray:
    """Return those of each (chains, draws), with the first axis moved to the end."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    ranks = rankdata(series.reshape(len(series), -1), axis=1)
    return np.moveaxis(
        ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(series.shape), 0, -1
    )
