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
