"""The survival probability of solar neutrinos: section 3.1 of Prosper's "Bayesian Analysis"."""

from dubio.solar.forward import predict, sensitivity
from dubio.solar.inputs import Inputs
from dubio.solar.posterior import sample, sample_prior
from dubio.solar.reading import copy_inputs, read_inputs
from dubio.solar.series import survival

__all__ = [
    "Inputs",
    "copy_inputs",
    "predict",
    "read_inputs",
    "sample",
    "sample_prior",
    "sensitivity",
    "survival",
]
