"""The hierarchical models on a study's experiments."""

import dataclasses
from typing import Any

import jax
import numpy as np

from dubio.hierarchy.methods import METHODS
from dubio.inference.interval import Interval, interval
from dubio.study.experiments import Experiments, inner_toy_count


def posteriors(name: str, models: Any, levels: np.ndarray, key: Any) -> tuple[Any, ...]:
    found = METHODS[name].apply(models, levels[:, None], key)
    return found["value"][0], found["lower"], found["upper"], np.max(found["status"], 0)


def calibrated(name: str, part: Experiments) -> Interval:
    """Return the intervals, with the levels first. Each experiment has toys of its own."""

    def one(index: int, words: Any) -> Interval:
        alone = dataclasses.replace(part, first=part.first + index, count=1).models()
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        toys = 5 * inner_toy_count(part.levels)
        return interval(METHODS[name].extended(alone), part.levels[:, None], key=key, toys=toys)

    def compute() -> Interval:
        found = [jax.device_get(one(*x)) for x in enumerate(part.inner_words())]
        return jax.tree.map(lambda *x: np.concatenate(x, 1), *found)

    return part.once(name, compute)
