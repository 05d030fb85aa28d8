"""Draws of μ from D'Agostini's posterior, with their diagnostics, for every kind of model."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dubio.bayes.prior import Prior, require_prior
from dubio.errors import InputError, Status
from dubio.model.correlated import Correlated
from dubio.model.datasets import over_datasets
from dubio.model.dispatch import extensible
from dubio.model.independent import Independent, Model, with_arguments
from dubio.model.status import HasStatus
from dubio.model.system import Rows, System, system_of
from dubio.numerics.precision import Array, deliver, is_traced, namespace
from dubio.sampling.diagnostics import diagnose
from dubio.sampling.posteriors import Chains, Settings, sample_linear
from dubio.toys.variates import key_words

CHAINS, DRAWS, WARMUP = 16, 1000, 300
_RANGES = {"chains": (2, 1024), "warmup": (100, 100_000), "draws": (20, 1_000_000)}
_MOST_DRAWS = 2**24  # of all chains, with the warm-up
_UNMIXED, _PRECISE = 1.05, 1.01  # R-hat
_FEWEST_EFFECTIVE_DRAWS = 400
_MOST_DIVERGENT = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Samples(HasStatus):
    """The status is STEP_LIMIT if the chains disagree, and IMPRECISE if they are only too short.

    What describes μ has its form: a last axis with a design matrix, or your own model's pytree.
    """

    mu: Any  # (chains × draws, ...), one chain after another
    r_hat: Any
    effective_sample_size: Any
    divergences: Array  # how many draws had one
    status: Array
    log_density: Array = dataclasses.field(repr=False)  # (chains, draws, ...), up to a constant
    is_divergent: Array = dataclasses.field(repr=False)

    @property
    def by_chain(self) -> dict[str, Array]:
        """The draws by name, each of shape (chains, draws, ...)."""
        shape = self.log_density.shape[:2]
        return {
            name_of(path): x.reshape(*shape, *x.shape[1:])
            for path, x in jax.tree.leaves_with_path(self.mu)
        }

    def to_arviz(self) -> Any:
        """Return the draws and their statistics as ArviZ's own container."""
        try:
            import arviz
        except ImportError:
            raise ImportError("to_arviz needs ArviZ; install it with: pip install arviz") from None
        statistics = {"lp": self.log_density, "diverging": self.is_divergent}
        groups = {"posterior": self.by_chain, "sample_stats": statistics}
        groups = jax.tree.map(np.asarray, groups)
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**groups) if is_old else arviz.from_dict(groups)


def name_of(path: tuple[Any, ...]) -> str:
    """Return the name of a leaf of the parameters."""
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return name if name and not name[0].isdigit() else f"mu.{name}".rstrip(".")


@extensible
def sample(
    key: Any,
    model: Model,
    *,
    prior: Prior | None = None,
    draws: int = DRAWS,
    chains: int = CHAINS,
    warmup: int = WARMUP,
) -> Samples:
    """Return `draws` draws of μ from each chain, for each row of the batch. The prior is flat.

    Each draw follows a jump between the posterior's modes and a Hamiltonian trajectory within one.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> print(f"{sample(0, model).mu.mean():.1f}")
    2.2
    """
    (model,) = with_arguments(model)
    shape, batch = model.parameter_shape, model.batch_shape
    settings = checked_settings(model, prior, shape, chains, warmup, draws)
    system = system_of(model) if isinstance(model, Correlated) else _diagonal_system(model)
    arguments = for_each_row(batch, key_words(key), prior)
    found = over_datasets(sample_linear, system, batch, arguments, settings=settings)
    return assembled(found, lambda x: x if shape else x[..., 0][()])


def checked_settings(model: Model, prior: Any, shape: tuple[int, ...], *counts: int) -> Settings:
    """Check the prior, and the numbers of chains, warm-up draws and draws."""
    if prior is not None:
        require_prior(prior, shape)
    for (name, (least, most)), count in zip(_RANGES.items(), counts, strict=True):
        if not isinstance(count, int | np.integer) or not least <= count <= most:
            raise InputError(f"{name} is {count!r}; give a whole number from {least} to {most:,}")
    chains, warmup, draws = map(operator.index, counts)
    if chains * (warmup + draws) > _MOST_DRAWS:
        raise InputError(f"chains × (warmup + draws) is over the limit of {_MOST_DRAWS:,}")
    if isinstance(model, Independent):
        return Settings(chains, warmup, draws, model.stat is not None, shape)
    return Settings(chains, warmup, draws, len(model.doubted) < len(model.sources), shape)


def for_each_row(batch: tuple[int, ...], *shared: Any) -> tuple[Any, ...]:
    return jax.tree.map(lambda x: namespace(x).broadcast_to(x, (*batch, *np.shape(x))), shared)


def _diagonal_system(model: Independent) -> System:
    """Do as `system_of`, for more measurements than a correlated model may have."""
    xp, law = namespace(model), model.eoe
    values, errors, scale, doubt, stat = xp.broadcast_arrays(
        *map(xp.asarray, (model.values, model.errors, law.variance_scale, law.epsilon_squared)),
        xp.asarray(0.0 if model.stat is None else model.stat),
    )
    is_valid = (errors >= 0) & (stat >= 0) & (scale > 0)
    errors, stat = (xp.where(model.mask, x, 0.0) for x in (errors, stat))
    rows = Rows(
        xp.where(is_valid, values, np.nan),
        np.ones((model.size, 1)),
        model.mask,
        stat**2,
        xp.where(model.mask, scale * errors**2, 0.0),
        scale,
        2 * doubt,
        (errors > 0) * 1.0,
    )
    return System(None, rows)


def assembled(found: Chains, shaped: Callable[[Array], Any]) -> Samples:
    """Diagnose the chains. `shaped` gives a last axis of parameters the form of μ."""
    is_concrete, xp = not is_traced(found), namespace(found)
    found = jax.tree.map(xp.asarray, found)
    if is_concrete and found.status.ndim == 0 and found.status == Status.IMPROPER:
        raise InputError(
            "the posterior is improper: the data and the prior leave a parameter, or a combination "
            "of them, unbounded or repeating without end; give a proper prior=, such as bounds"
        )
    r_hat, effective = diagnose(xp.concatenate([found.mu, found.log_density[..., None, :, :]], -3))
    divergences, worst = found.is_divergent.sum((-2, -1)), r_hat.max(-1)
    is_precise = (r_hat[..., :-1] < _PRECISE).all(-1)
    is_precise &= effective.min(-1) >= _FEWEST_EFFECTIVE_DRAWS
    is_precise &= found.is_divergent.mean((-2, -1)) <= _MOST_DIVERGENT
    status = xp.where(is_precise, Status.CONVERGED, Status.IMPRECISE)
    status = xp.where(worst < _UNMIXED, status, Status.STEP_LIMIT)
    has_run = found.status == Status.CONVERGED
    status = xp.where(has_run, status, found.status).astype(np.int32)

    is_usable = (status == Status.CONVERGED) | (status == Status.IMPRECISE)
    mu = xp.where(is_usable[..., None, None, None], found.mu, np.nan)
    samples = Samples(
        shaped(xp.moveaxis(mu.reshape(*mu.shape[:-2], -1), -1, 0)),
        shaped(xp.where(has_run[..., None], r_hat[..., :-1], np.nan)),
        shaped(xp.where(has_run[..., None], effective[..., :-1], np.nan)),
        divergences,
        status,
        *(xp.moveaxis(x, (-2, -1), (0, 1)) for x in (found.log_density, found.is_divergent)),
    )
    return deliver(samples) if is_concrete else samples
