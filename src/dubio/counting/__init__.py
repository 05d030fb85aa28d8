"""Counting experiments, Neyman's construction and Jeffreys' prior, after Prosper."""

from dubio.bayes.jeffreys import JeffreysPrior, jeffreys_prior
from dubio.counting.belts import Acceptance, poisson_belt, poisson_interval
from dubio.counting.covering import coverage
from dubio.counting.family import PoissonPosterior, poisson_posterior
from dubio.counting.intervals import CrossSection, interval
from dubio.counting.model import Experiment, experiment
from dubio.counting.rules import Coverage, exact_coverage, simulated_coverage
from dubio.inference.neyman import Belt, Bounds, belt

__all__ = [
    "Acceptance",
    "Belt",
    "Bounds",
    "Coverage",
    "CrossSection",
    "Experiment",
    "JeffreysPrior",
    "PoissonPosterior",
    "belt",
    "coverage",
    "exact_coverage",
    "experiment",
    "interval",
    "jeffreys_prior",
    "poisson_belt",
    "poisson_interval",
    "poisson_posterior",
    "simulated_coverage",
]
