"""The hierarchical models on a study's experiments."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dubio.hierarchy.methods import METHODS
from dubio.study.experiments import Experiments, inner_toy_count


def posterior_intervals(name: str, models: Any, levels: np.ndarray, key: int) -> tuple[Any, ...]:
    found = METHODS[name].apply(models, levels[:, None], key)
    return found["value"][0], found["lower"], found["upper"], np.max(found["status"], 0)


def calibrated(name: str, part: Experiments) -> dict[str, np.ndarray]:
    """Return the intervals, with the levels first. Each experiment has toys of its own."""

    def one(index: int, words: np.ndarray) -> dict[str, Any]:
        alone = dataclasses.replace(part, first=part.first + index, count=1).models()
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        toys = 5 * inner_toy_count(part.levels)
        return METHODS[name].apply(alone, part.levels[:, None], key, toys)

    def compute() -> dict[str, np.ndarray]:
        found = (one(*x) for x in enumerate(part.inner_words()))
        return jax.tree.map(lambda *x: np.concatenate(x, 1), *found)

    return part.once(name, compute)
