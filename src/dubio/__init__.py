"""Combine measurements whose errors are themselves uncertain.

The public names load on first use, so that the command line starts without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dubio.bayes.posterior import Posterior as Posterior
    from dubio.bayes.posterior import posterior as posterior
    from dubio.errors import InputError as InputError
    from dubio.errors import Status as Status
    from dubio.fitting.averages import PDGAverage as PDGAverage
    from dubio.fitting.averages import WeightedMean as WeightedMean
    from dubio.fitting.averages import pdg_average as pdg_average
    from dubio.fitting.averages import weighted_mean as weighted_mean
    from dubio.fitting.fit import Fit as Fit
    from dubio.fitting.fit import fit as fit
    from dubio.fitting.fit import likelihood_ratio as likelihood_ratio
    from dubio.inference.interval import Interval as Interval
    from dubio.inference.interval import interval as interval
    from dubio.io.measurements import read as read
    from dubio.model.correlated import Correlated as Correlated
    from dubio.model.correlated import correlated as correlated
    from dubio.model.sources import Source as Source
    from dubio.model.gamma import ErrorOnError as ErrorOnError
    from dubio.model.independent import Independent as Independent
    from dubio.model.independent import independent as independent
    from dubio.fitting.fit import log_likelihood as log_likelihood
    from dubio.toys.ensembles import simulate as simulate
    from dubio.toys.ensembles import toy_likelihood_ratios as toy_likelihood_ratios
    from dubio.toys.repetitions import simulate_repetitions as simulate_repetitions

_MODULES = {
    "bayes.posterior": ("Posterior", "posterior"),
    "errors": ("InputError", "Status"),
    "fitting.averages": ("PDGAverage", "WeightedMean", "pdg_average", "weighted_mean"),
    "fitting.fit": ("Fit", "fit", "likelihood_ratio", "log_likelihood"),
    "inference.interval": ("Interval", "interval"),
    "io.measurements": ("read",),
    "model.correlated": ("Correlated", "correlated"),
    "model.sources": ("Source",),
    "model.gamma": ("ErrorOnError",),
    "model.independent": ("Independent", "independent"),
    "toys.ensembles": ("simulate", "toy_likelihood_ratios"),
    "toys.repetitions": ("simulate_repetitions",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dubio' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"dubio.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
