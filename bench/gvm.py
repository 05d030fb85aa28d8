"""A dubio model as the package gvm-combinations takes it."""

import dataclasses
import warnings

import numpy as np
from gvm_combinations import GVMCombination
from gvm_combinations.config import InputData

import dubio


def gvm_combination(model: dubio.Correlated) -> tuple[GVMCombination, bool]:
    """Return the combination for one dataset, and whether that package padded a matrix.

    It gets dubio's tidied matrices. It has no design matrix, mask, rank or law with k ≠ λ.
    """
    is_plain = all(np.all(x.eoe.variance_scale == 1) and not x.has_own_rank for x in model.sources)
    if model.batch_shape or model.design is not None or not model.mask.all() or not is_plain:
        raise ValueError("gvm-combinations cannot express this model")
    size, known = model.size, model.known_covariance
    labels, shifts, matrices, kinds, epsilons = [f"y{i}" for i in range(size)], {}, {}, {}, {}
    for source in model.sources:
        name, epsilon = source.name, np.asarray(source.eoe.epsilon)
        shifts[name] = np.asarray(source.as_source().shifts)
        if source.per_measurement:
            matrices[name], kinds[name] = np.eye(size), "independent"
            epsilon = np.broadcast_to(epsilon, size)[shifts[name] != 0]
        else:
            matrices[name], kinds[name] = np.asarray(source.correlation), "dependent"
            epsilon = epsilon.item()
        if np.any(epsilon) and shifts[name].any():
            epsilons[name] = epsilon
    values = dict(zip(labels, model.values.tolist(), strict=True))
    known = np.zeros((size, size)) if known is None else np.asarray(known)
    data = InputData(
        "dubio", size, len(shifts), labels, values, known, shifts, matrices, kinds, epsilons
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        combination = GVMCombination(data)
    return combination, any("adding" in str(warning.message) for warning in caught)


def gvm_top_mass() -> GVMCombination:
    """It gets the published matrices. Repaired ones would give it more parameters to fit."""
    published, model = dubio.read("example:top-mass", epsilon=0), dubio.read("example:top-mass")
    pairs = zip(published.sources, model.sources, strict=True)
    sources = tuple(dataclasses.replace(given, eoe=used.eoe) for given, used in pairs)
    return gvm_combination(dataclasses.replace(published, sources=sources))[0]
