"""The general model: y ~ Normal(X μ, W + Σ τ_s U_s), with an unknown scale τ for each source."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import numpy as np

from dubio.errors import InputError
from dubio.model.checks import checked_mask, common_shape, measurement_shape, require_values
from dubio.model.mapping import mappable
from dubio.model.sources import (
    Component,
    Source,
    aligned,
    component,
    eigenvalues,
    ever_used,
    joined,
    product,
    repaired,
    require_entries,
    restricted,
    rounding_of,
    stacked,
    static,
    symmetrised,
    total,
)
from dubio.numerics.precision import Array, as_floats, is_traced, namespace

MAX_CORRELATED = 300
MAX_SOURCES = 500
MAX_SCALES = 2000
MAX_PARAMETERS = 30


@mappable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Correlated:
    """An immutable pytree; build it with `correlated`.

    `values` has shape (..., N). The other leaves broadcast against its batch axes, but are not
    repeated along them, so that a million toys share one set of matrices.
    """

    values: Array
    known_covariance: Array | None  # (..., N, N)
    sources: tuple[Component, ...]
    design: Array | None  # (..., N, P)
    mask: Array
    is_valid: Array  # whether each row's matrices are
    notes: tuple[str, ...] = static()  # what was tidied

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    shape = batch_shape  # from which `jax.vmap` takes the length of its axis

    @property
    def size(self) -> int:
        """N, counting masked measurements."""
        return self.values.shape[-1]

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        """The last axes of μ: (P,) with a design matrix, and otherwise ()."""
        return () if self.design is None else self.design.shape[-1:]

    @property
    def doubted(self) -> list[Component]:
        """The sources that have unknown scales, in the order of those scales."""
        doubted = [source for source in self.sources if source.is_doubted]
        return sorted(doubted, key=lambda source: not source.per_measurement)

    @property
    def covariance(self) -> Array:
        """The total quoted covariance, of shape (..., N, N)."""
        return summed(self.known_covariance, self.sources, self.size)

    @property
    def total_errors(self) -> Array:
        known = self.known_covariance
        own = [x for x in self.sources if x.per_measurement]
        shared = [x for x in self.sources if not x.per_measurement]
        scales = joined([x.quoted_scale for x in shared], -1, (0,))[..., None]
        return (
            total(
                0.0 if known is None else known.diagonal(0, -2, -1),
                product(stacked(shared, self.size).diagonal(0, -2, -1), scales).sum(-2),
                *(product(x.unit_covariance, x.quoted_scale) for x in own),
            )
            ** 0.5
        )

    def split_by_source(self, numbers: Array) -> dict[str, Array]:
        """Return each doubted source's part of a last axis that runs over all the scales."""
        parts, first = {}, 0
        for source in self.doubted:
            last = first + source.rank.shape[-1]
            parts[source.name], first = numbers[..., first:last], last
        return parts

    def named_by_source(self, numbers: Array) -> dict[str, Array]:
        """Do as `split_by_source`, and drop the last axis of a source that has one scale."""
        parts = self.split_by_source(numbers)
        shared = (source.name for source in self.doubted if not source.per_measurement)
        return parts | {name: parts[name][..., 0][()] for name in shared}

    def broadcast_to(self, batch: tuple[int, ...]) -> Self:
        values = namespace(self.values).broadcast_to(self.values, (*batch, self.size))
        return dataclasses.replace(self, values=values)


def correlated(
    values: Any,
    known_covariance: Any,
    sources: Iterable[Source] = (),
    *,
    mask: Any = None,
    design: Any = None,
    labels: Sequence[str] | None = None,
) -> Correlated:
    """Return the model for values with an exactly known covariance (or None), and these sources.

    `design` has shape (..., N, P), and gives μ a last axis of length P. `labels` name the
    measurements in messages. The model's `notes` say how untidy matrices were mended.

    >>> import dubio
    >>> scale = dubio.Source("scale", [1.0, 2.0], "full", dubio.ErrorOnError.from_epsilon(0.3))
    >>> correlated([10.0, 11.0], np.eye(2), [scale]).covariance.tolist()
    [[2.0, 2.0], [2.0, 5.0]]
    """
    values, mask = as_floats("values", values), checked_mask(mask)
    size = measurement_shape(values, MAX_CORRELATED, mask=mask.shape)[-1]
    require_values(values, mask)
    mask = namespace(mask).broadcast_to(mask, (*mask.shape[:-1], size))
    names = [str(label) for label in (range(size) if labels is None else labels)]
    if len(names) != size:
        raise InputError(f"there are {len(names)} labels for {size} measurements")
    known, is_known_valid, notes = _checked_known(known_covariance, mask, names)
    design, is_design_valid = _checked_design(design, mask)
    checked = [component(source, mask, names) for source in _listed(sources)]
    given = [source for source, _, _ in checked]
    if known is not None and any(source.name == "known" for source in given):
        raise InputError("'known' names the known covariance in results; rename that source")
    scales = sum(source.rank.shape[-1] for source in given if source.is_doubted)
    if scales > MAX_SCALES:
        raise InputError(f"the sources have {scales} unknown scales; the limit is {MAX_SCALES}")
    shapes = {
        f"source {x.name!r}": common_shape(matrices=ok.shape, eoe=x.eoe.epsilon_squared.shape[:-1])
        for x, ok, _ in checked
    }
    batch = common_shape(
        values=values.shape[:-1], known=is_known_valid.shape, design=is_design_valid.shape, **shapes
    )
    is_possible = _require_possible(known, given, mask, names)
    is_valid = product(is_known_valid, is_design_valid, is_possible, *(x[1] for x in checked))
    model = Correlated(values, known, _mended(known, given, mask), design, mask, is_valid, ())
    notes += [note for _, _, own in checked for note in own] + _repair_notes(model, given)
    return dataclasses.replace(model, notes=tuple(notes)).broadcast_to(batch)


def summed(known: Array | None, sources: Iterable[Component], size: int) -> Array:
    """Return a known covariance plus the quoted ones of these sources."""
    parts = [np.zeros((size, size)) if known is None else known]
    for source in sources:
        unit = source.unit_covariance
        unit = product(unit[..., None], np.eye(size)) if source.per_measurement else unit
        parts.append(product(unit, source.quoted_scale[..., None]))
    return total(*parts)


def _listed(sources: Iterable[Source]) -> list[Source]:
    listed = list(sources) if isinstance(sources, Iterable) else [sources]
    if len(listed) > MAX_SOURCES:
        raise InputError(f"there are {len(listed)} sources; the limit is {MAX_SOURCES}")
    names = [source.name for source in listed if isinstance(source, Source)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two sources are named {repeated[0]!r}")
    return listed


def _normalised(covariance: Array, mask: Array) -> Array:
    """Return the correlation matrix of the measurements that count."""
    xp = namespace(covariance, mask)
    variances = xp.abs(covariance.diagonal(0, -2, -1))
    root = xp.sqrt(xp.where(variances > 0, variances, 1.0))
    return restricted(covariance / root[..., :, None] / root[..., None, :], mask, 1.0)


def _checked_known(given: Any, mask: Array, labels: list[str]) -> tuple[Any, Array, list[str]]:
    if given is None:
        return None, np.ones(mask.shape[:-1], bool), []
    owner, size = "the known covariance", len(labels)
    matrix = as_floats(owner, given)
    if matrix.shape[-2:] != (size, size):
        raise InputError(
            f"{owner} has shape {matrix.shape}; give {size} × {size}, such as np.diag(stat**2)"
        )
    common_shape(known_covariance=matrix.shape[:-1], mask=mask.shape)
    xp = namespace(matrix, mask)
    used = restricted(matrix, mask, 1.0)
    is_entry = xp.isfinite(used) & ~product(used < 0, np.eye(size, dtype=bool))
    require_entries(owner, matrix, is_entry, labels, "give finite numbers and no negative variance")
    matrix = xp.where(xp.isfinite(matrix), matrix, 0.0)
    matrix = restricted(matrix, ever_used(mask, matrix.shape[:-2]), 0.0)
    root = xp.sqrt(xp.abs(matrix.diagonal(0, -2, -1)))
    matrix, notes = symmetrised(
        matrix, owner.capitalize(), labels, root[..., None] * root[..., None, :]
    )
    least = eigenvalues(_normalised(matrix, mask))[..., 0]
    is_covariance = least >= -rounding_of(matrix)
    if _is_refused(is_covariance):
        raise InputError(
            f"{owner} is impossible: its correlation matrix has the eigenvalue {least:.3g}; "
            "check the correlations"
        )
    return matrix, is_entry.all((-2, -1)) & is_covariance, notes


def _checked_design(given: Any, mask: Array) -> tuple[Array | None, Array]:
    if given is None:
        return None, np.array(True)
    design, size = as_floats("design", given), mask.shape[-1]
    if design.ndim < 2 or design.shape[-2] != size or not 1 <= design.shape[-1] <= MAX_PARAMETERS:
        raise InputError(
            f"design has shape {design.shape}; give {size} rows, and a column for each of 1 to "
            f"{MAX_PARAMETERS} parameters"
        )
    common_shape(design=design.shape[:-1], mask=mask.shape)
    xp = namespace(design, mask)
    used = xp.where(*aligned(mask[..., None], design, 0.0))
    is_finite = xp.isfinite(used)
    names = [str(i) for i in range(max(design.shape[-2:]))]
    require_entries("design", design, is_finite, names, "give a finite number")
    if is_traced(used):  # the solver finds a missing column too
        return design, is_finite.all((-2, -1))
    used = np.where(is_finite, used, 0.0)
    lengths = np.abs(used).max(-2, keepdims=True)
    rank = np.linalg.matrix_rank(used / np.where(lengths > 0, lengths, 1.0))
    if _is_refused(rank == design.shape[-1]):
        raise InputError(
            f"the design determines only {rank} of its {design.shape[-1]} parameters; add "
            "measurements, or remove a column that repeats the others"
        )
    return design, is_finite.all((-2, -1)) & (rank == design.shape[-1])


def _is_refused(is_valid: Array) -> bool:
    return not is_traced(is_valid) and np.ndim(is_valid) == 0 and not is_valid


def _require_possible(
    known: Array | None, sources: list[Component], mask: Array, labels: list[str]
) -> Array:
    """Return whether the total covariance, as given, is positive definite."""
    if known is None and all(source.per_measurement for source in sources):
        variances = total(np.zeros(len(labels)), *(source.unit_covariance for source in sources))
        is_possible = ~product(variances <= 0, mask).any(-1)
    else:
        correlation = _normalised(summed(known, sources, len(labels)), mask)
        is_possible = eigenvalues(correlation)[..., 0] > rounding_of(correlation)
    if _is_refused(is_possible):
        raise InputError(_why_impossible(known, sources, mask, labels))
    return is_possible


def _why_impossible(
    known: Array | None, sources: list[Component], mask: Array, labels: list[str]
) -> str:
    covariance = summed(known, sources, len(labels))
    errors = np.sqrt(covariance.diagonal())
    if (is_bad := ~((errors > 0) & (errors < np.inf)) & mask).any():
        bad = np.argmax(is_bad)
        return (
            f"measurement {labels[bad]} has a total error of {errors[bad]:g}; give a positive one"
        )
    spectrum, axes = np.linalg.eigh(_normalised(covariance, mask))
    direction = axes[:, 0] / np.where(mask, errors, np.inf)
    shares = [direction @ summed(None, [source], len(labels)) @ direction for source in sources]
    if min(shares, default=0) < -rounding_of(covariance):
        culprit = sources[np.argmin(shares)]
        least = eigenvalues(restricted(culprit.correlation, mask & (culprit.shifts != 0), 1.0))[0]
        return (
            f"source {culprit.name!r} has impossible correlations: their matrix has the eigenvalue "
            f"{least:.3g}, and the total covariance is not positive definite; check them"
        )
    involved = ", ".join(labels[i] for i in np.flatnonzero(np.abs(axes[:, 0]) > 0.05))
    return (
        f"the total covariance is singular (eigenvalue {spectrum[0]:.1g}): a combination of the "
        f"measurements {involved} has no error; remove a repeated one, or add its own error"
    )


def _mended(known: Array | None, sources: list[Component], mask: Array) -> tuple[Component, ...]:
    """Repair the doubted matrices. The others need it only if a doubted error hides their fault."""
    certain = [source for source in sources if not source.is_doubted]
    is_hidden = np.array(False)
    if len(certain) < len(sources) and not all(source.per_measurement for source in certain):
        correlation = _normalised(summed(known, certain, mask.shape[-1]), mask)
        is_hidden = eigenvalues(correlation)[..., 0] < -rounding_of(correlation)
    return tuple(repaired(x, mask, np.array(True) if x.is_doubted else is_hidden) for x in sources)


def _repair_notes(model: Correlated, given: list[Component]) -> list[str]:
    pairs = zip(given, model.sources, strict=True)
    changed = [old for old, new in pairs if old is not new and not is_traced(new)]
    if not changed:
        return []
    listed = ", ".join(
        f"{x.name!r} ({eigenvalues(restricted(x.correlation, x.shifts != 0, 1.0)).min():.3g})"
        for x in changed
    )
    note = f"Negative eigenvalues were clipped, and the diagonal restored, in {listed}."
    before, after = dataclasses.replace(model, sources=tuple(given)).covariance, model.covariance
    if is_traced(model) or model.batch_shape or np.ndim(model.is_valid) or after.ndim > 2:
        return [note]
    (old, old_error), (new, new_error) = (
        dense_least_squares(model, x, np.flatnonzero(model.mask))[:2] for x in (before, after)
    )
    moves = "; ".join(
        f"by {shift:+.2g} ({shift / error:+.1%} of its error), and its error by {growth:+.1%}"
        for shift, error, growth in zip(
            new - old, old_error, new_error / old_error - 1, strict=True
        )
    )
    return [f"{note} At the quoted errors, that moved the result {moves}."]


def dense_least_squares(
    model: Correlated, covariance: Array, used: Array
) -> tuple[Array, Array, Array]:
    """Return μ, its errors and χ² for part of one concrete dataset, with no compiling."""
    design = np.ones((len(used), 1)) if model.design is None else model.design[used]
    factor = np.linalg.cholesky(covariance[np.ix_(used, used)])
    design, values = np.linalg.solve(factor, design), np.linalg.solve(factor, model.values[used])
    estimator = np.linalg.pinv(design)
    mu = estimator @ values
    return mu, np.linalg.norm(estimator, axis=1), np.sum((values - design @ mu) ** 2)
