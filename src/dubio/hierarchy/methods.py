"""The hierarchical models as methods that give a value and an interval, beside the usual ones."""

from typing import Any, NamedTuple

from dubio.bayes.posterior import summarise
from dubio.hierarchy.added import with_added_variance
from dubio.hierarchy.hyperprior import with_hyperprior
from dubio.inference.interval import interval
from dubio.model.independent import Model
from dubio.numerics.precision import Array


class Method(NamedTuple):
    extended: Any  # from an ordinary model to the hierarchical one
    is_bayesian: bool

    def apply(self, model: Model, cl: Array, key: Any, toys: int | None = None) -> dict[str, Any]:
        """Return the "value", "lower", "upper" and "status", and what is particular to the kind."""
        if self.is_bayesian:
            levels = 0.5, (1 - cl) / 2, (1 + cl) / 2
            summary, (value, lower, upper) = summarise(self.extended(model), *levels, key=key)
            own = {name: summary[name] for name in ("mean", "std", "status")}
            return {"value": value, "lower": lower, "upper": upper} | own
        found = vars(interval(self.extended(model), cl, key=key, toys=toys))
        return {"value" if name == "mu" else name: x for name, x in found.items()}


METHODS = {
    "profiled_epsilon": Method(with_hyperprior, False),
    "hyperprior": Method(with_hyperprior, True),
    "profiled_variance": Method(with_added_variance, False),
    "added_variance": Method(with_added_variance, True),
}
