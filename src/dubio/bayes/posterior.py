"""D'Agostini's posterior of μ, for every kind of model."""

import dataclasses
from typing import Any, NamedTuple

import jax

from dubio.bayes.integrated import summarise_row
from dubio.bayes.prior import Prior, require_prior, with_closure_exposed
from dubio.bayes.sampled import summarise_correlated
from dubio.errors import InputError, Status
from dubio.fitting.landmarks import sparse_if_enough
from dubio.model.checks import require_probability
from dubio.model.correlated import Correlated
from dubio.model.dispatch import extensible
from dubio.model.independent import Model, with_arguments
from dubio.model.sources import static
from dubio.model.status import HasStatus, downgrade
from dubio.numerics.batching import on_cpu, over_batch, rows_within
from dubio.numerics.precision import Array, as_floats, evaluate, namespace

_INFLATION_PRECISION = 0.03


class CredibleInterval(NamedTuple):
    lower: Array
    upper: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Posterior(HasStatus):
    """Where they do not exist, the mean is NaN, and `std` and the inflation are infinite.

    With a design matrix, what describes μ has a last axis of parameters, and is marginal.
    """

    mean: Array
    std: Array
    median: Array
    log_evidence: Array  # ln ∫ L π dμ, with L normalised as in Eq. (30)
    # E[r], the true doubted error over the quoted one. It has shape (..., N) for an independent
    # model. A correlated one has a dict by source, of shape (...), or (..., N) if per measurement.
    # It is None for a correlated model under a prior, and for a whole scan.
    error_inflation: Array
    monte_carlo_error: Array  # the largest on the median and the 68% ends; zero for quadrature
    status: Array
    model: Model = dataclasses.field(repr=False)
    key: Any = dataclasses.field(default=None, repr=False)  # None unless it was sampled
    draws: int | None = static(None)
    prior: Prior | None = dataclasses.field(default=None, repr=False)

    def quantile(self, probability: Any) -> Array:
        """Return the μ below which the posterior holds `probability`, which broadcasts."""
        probability = as_floats("probability", probability)
        require_probability("probability", probability)
        return self._quantiles(probability, probability).lower

    def interval(self, cl: Any = 0.6827) -> CredibleInterval:
        """Return the central interval that holds the probability `cl`."""
        cl = as_floats("cl", cl)
        require_probability("cl", cl)
        cl = namespace(cl).where(cl > 0, cl, float("nan"))
        return self._quantiles((1 - cl) / 2, (1 + cl) / 2)

    def _quantiles(self, lower: Array, upper: Array) -> CredibleInterval:
        settings = {"key": self.key, "draws": self.draws, "prior": self.prior}
        return CredibleInterval(*summarise(self.model, lower, upper, **settings)[1])


def posterior(
    model: Any, *, prior: Prior | None = None, key: Any = 0, draws: int | None = None
) -> Posterior:
    """Return the posterior of μ for each row of the batch. The prior is flat by default.

    An independent model is integrated by quadrature. A correlated one is sampled, with about
    `draws` draws of its scales; the default falls with the cost of one. If they are too few, the
    status is IMPRECISE, and the numbers are still given.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(posterior(model).std), 4)
    0.6648
    """
    prior = with_closure_exposed(prior, getattr(model, "parameter_shape", ()))
    # Two levels, as for an interval, so that both share one compilation.
    summary, (median, _) = summarise(model, 0.5, 0.5, key=key, draws=draws, prior=prior)
    if "inflation_error" in summary:
        summary["status"] = evaluate(_judged, summary["status"], summary.pop("inflation_error"))
    key = key if isinstance(getattr(model, "base", model), Correlated) else None
    return Posterior(**summary, median=median, model=model, key=key, draws=draws, prior=prior)


def _judged(status: Array, inflation_error: Array) -> Array:
    return downgrade(status, inflation_error <= _INFLATION_PRECISION, Status.IMPRECISE)


@extensible
def summarise(
    model: Model,
    *probabilities: Any,
    key: Any = 0,
    draws: int | None = None,
    prior: Prior | None = None,
) -> tuple[dict[str, Array], list[Array]]:
    """Return the moments and the status, and the quantile for each probability, in one pass."""
    model, rows = with_levels(model, probabilities, prior)
    if isinstance(model, Correlated):
        return summarise_correlated(model, rows, key, draws, prior)
    cost = model.size * max(model.size, 8) * (1 if model.stat is None else 32)
    block = rows_within(2**12 if on_cpu() else 2**19, cost)

    def run(is_sparse: bool) -> Any:
        options: Any = {"block": block, "shared": prior, "is_sparse": is_sparse}
        return over_batch(summarise_row, model.batch_shape, (model, rows), **options)

    if prior is not None:  # it may raise a peak at any measurement
        return run(False)
    return sparse_if_enough(run, model, lambda found: found[0]["status"])


def with_levels(model: Model, probabilities: Any, prior: Prior | None) -> tuple[Any, list[Array]]:
    """Return the model and the levels at one batch shape, and check that the prior suits it."""
    model, *rows = with_arguments(model, **{f"level {i}": x for i, x in enumerate(probabilities)})
    if prior is not None:
        if model.parameter_shape:
            raise InputError("with a design matrix, pass the prior to dubio.sample")
        require_prior(prior, ())
    return model, rows
