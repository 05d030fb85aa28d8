"""What the benchmarks share."""

import platform
import time
from collections.abc import Callable

import jax
import numpy as np

import dubio
from dubio.numerics.batching import core_count


def design(size: int, epsilon, widest: float = 4.0) -> dubio.Independent:
    errors = np.geomspace(1.0, widest, size)
    return dubio.independent(np.zeros(size), errors, dubio.ErrorOnError.from_epsilon(epsilon))


def many_sources(size: int, count: int, stat: float = 0.5) -> dubio.Correlated:
    """Return seeded data with sources that are fully, partly and not at all correlated, in turn."""
    rng, law = np.random.default_rng(1), dubio.ErrorOnError.from_epsilon(0.5)
    shifts = rng.uniform(0, 3 / count**0.5, (count, size)) * (rng.random((count, size)) < 0.7)
    kinds = ["full", "none", 0.5, 0.9]
    sources = [dubio.Source(f"s{i}", x, kinds[i % 4], law) for i, x in enumerate(shifts)]
    known = stat**2 * np.eye(size)
    covariance = dubio.correlated(np.zeros(size), known, sources).covariance
    return dubio.correlated(rng.multivariate_normal(np.zeros(size), covariance), known, sources)


def general_designs() -> dict:
    law, zeros = dubio.ErrorOnError.from_epsilon(0.5), np.zeros(10)
    errors = np.geomspace(1, 4, 10)
    own = dubio.Source("own", errors, "none", law, per_measurement=True)
    return {
        "stat 0.3, syst 1, N = 3": dubio.independent(zeros[:3], 1, law, stat=0.3),
        "stat 1, syst 0.1 to 4, N = 10": dubio.independent(
            zeros, np.geomspace(0.1, 4, 10), law, stat=1
        ),
        "top mass, eight sources": dubio.read("example:top-mass"),
        "4 sources, N = 6": many_sources(6, 4, stat=0.2),
        "own scales and a shared source, N = 10": dubio.correlated(
            zeros, 0.09 * np.eye(10), [own, dubio.Source("shared", errors[::-1], "full", law)]
        ),
        "stat 0.3, syst 1, N = 10": dubio.independent(zeros, 1, law, stat=0.3),
        "stat 1, one source with ρ = 0.5, N = 10": dubio.correlated(
            zeros, np.eye(10), [dubio.Source("shared", np.ones(10), 0.5, law)]
        ),
        "stat 3, one source with ρ = 0.5, N = 10": dubio.correlated(
            zeros, 9 * np.eye(10), [dubio.Source("shared", np.ones(10), 0.5, law)]
        ),
        "a line, whole errors, N = 10": dubio.independent(
            zeros, errors, law, design=np.vander(np.arange(10.0), 2)
        ),
        "100 sources, N = 50": many_sources(50, 100),
    }


def source_arrays(model: dubio.Correlated) -> list[np.ndarray]:
    """Return what the Numba baseline takes: the known matrix, the doubted ones, 2ε² and ranks."""
    matrices, doubts, ranks = [], [], []
    for source in model.doubted:
        own = np.asarray(source.unit_covariance)
        own = [np.diag(x) for x in np.diag(own) if x.any()] if own.ndim == 1 else [own]
        matrices += own
        doubts += [2 * np.max(source.eoe.epsilon_squared)] * len(own)
        ranks += [np.max(source.rank)] * len(own)
    arrays = model.covariance - np.sum(matrices, 0), np.moveaxis(matrices, 0, -1), doubts, ranks
    return [np.ascontiguousarray(x, float) for x in arrays]


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - began


def warm_seconds(calls: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Return median times. The calls take turns, so that a busy moment hits them all alike."""
    times = np.array([[seconds(call) for call in calls.values()] for _ in range(rounds + 1)])
    return dict(zip(calls, np.median(times[1:], 0), strict=True))


def print_header(*titles: str) -> None:
    device = jax.devices()[0].device_kind
    print(f"\n{platform.machine()}, {core_count()} cores, device {device}, jax {jax.__version__}\n")
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
