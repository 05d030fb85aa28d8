"""Combine measurements whose errors are themselves uncertain.

The public names load on first use, so that the command line starts without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dubio.bayes.posterior import Posterior as Posterior
    from dubio.bayes.posterior import posterior as posterior
    from dubio.bayes.prior import Prior as Prior
    from dubio.bayes.prior import normal_prior as normal_prior
    from dubio.bayes.prior import prior as prior
    from dubio.combining.ranking import averages as averages
    from dubio.combining.result import Combination as Combination
    from dubio.combining.verb import combine as combine
    from dubio.custom.model import CustomModel as CustomModel
    from dubio.custom.model import custom_model as custom_model
    from dubio.errors import InputError as InputError
    from dubio.errors import Status as Status
    from dubio.fitting.asymmetric import at_fitted_errors as at_fitted_errors
    from dubio.fitting.averages import PDGAverage as PDGAverage
    from dubio.fitting.averages import WeightedMean as WeightedMean
    from dubio.fitting.averages import pdg_average as pdg_average
    from dubio.fitting.averages import weighted_mean as weighted_mean
    from dubio.fitting.fit import Fit as Fit
    from dubio.fitting.fit import fit as fit
    from dubio.fitting.fit import likelihood_ratio as likelihood_ratio
    from dubio.fitting.fit import log_likelihood as log_likelihood
    from dubio.hierarchy.added import with_added_variance as with_added_variance
    from dubio.hierarchy.hyperprior import with_hyperprior as with_hyperprior
    from dubio.hierarchy.scan import Scan as Scan
    from dubio.hierarchy.scan import scan as scan
    from dubio.inference.breakdown import Breakdown as Breakdown
    from dubio.inference.breakdown import breakdown as breakdown
    from dubio.inference.contour import Contour as Contour
    from dubio.inference.contour import contour as contour
    from dubio.inference.interval import Interval as Interval
    from dubio.inference.interval import interval as interval
    from dubio.inference.significance import Significance as Significance
    from dubio.inference.significance import goodness_of_fit as goodness_of_fit
    from dubio.inference.significance import tension as tension
    from dubio.inference.tail import TailProbability as TailProbability
    from dubio.inference.tail import tail_probability as tail_probability
    from dubio.io.measurements import read as read
    from dubio.model.correlated import Correlated as Correlated
    from dubio.model.correlated import correlated as correlated
    from dubio.model.gamma import ErrorOnError as ErrorOnError
    from dubio.model.independent import Independent as Independent
    from dubio.model.independent import independent as independent
    from dubio.model.sources import Source as Source
    from dubio.model.variations import leave_one_out as leave_one_out
    from dubio.model.variations import with_correlation as with_correlation
    from dubio.model.variations import with_epsilon as with_epsilon
    from dubio.sampling.chains import Samples as Samples
    from dubio.sampling.chains import sample as sample
    from dubio.study.results import open_study as open_study
    from dubio.toys.ensembles import simulate as simulate
    from dubio.toys.ensembles import toy_likelihood_ratios as toy_likelihood_ratios
    from dubio.toys.expectation import expectation as expectation
    from dubio.toys.repetitions import simulate_repetitions as simulate_repetitions

_MODULES = {
    "bayes.posterior": ("Posterior", "posterior"),
    "bayes.prior": ("Prior", "normal_prior", "prior"),
    "hierarchy.scan": ("Scan", "scan"),
    "combining.result": ("Combination",),
    "combining.verb": ("combine",),
    "custom.model": ("CustomModel", "custom_model"),
    "combining.ranking": ("averages",),
    "sampling.chains": ("Samples", "sample"),
    "study.results": ("open_study",),
    "toys.expectation": ("expectation",),
    "hierarchy.added": ("with_added_variance",),
    "hierarchy.hyperprior": ("with_hyperprior",),
    "errors": ("InputError", "Status"),
    "fitting.averages": ("PDGAverage", "WeightedMean", "pdg_average", "weighted_mean"),
    "fitting.fit": ("Fit", "fit", "likelihood_ratio", "log_likelihood"),
    "inference.interval": ("Interval", "interval"),
    "inference.tail": ("TailProbability", "tail_probability"),
    "io.measurements": ("read",),
    "model.correlated": ("Correlated", "correlated"),
    "model.sources": ("Source",),
    "fitting.asymmetric": ("at_fitted_errors",),
    "inference.breakdown": ("Breakdown", "breakdown"),
    "inference.contour": ("Contour", "contour"),
    "inference.significance": ("Significance", "goodness_of_fit", "tension"),
    "model.variations": ("leave_one_out", "with_correlation", "with_epsilon"),
    "model.gamma": ("ErrorOnError",),
    "model.independent": ("Independent", "independent"),
    "toys.ensembles": ("simulate", "toy_likelihood_ratios"),
    "toys.repetitions": ("simulate_repetitions",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_NAMESPACES = ("counting", "plots", "solar")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _NAMESPACES:
        return importlib.import_module(f"dubio.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dubio' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"dubio.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_NAMESPACES])
