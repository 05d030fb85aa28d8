"""A model as the plain lists of a manifest, in the terms of its constructor."""

from typing import Any

import numpy as np

from dubio.model.correlated import correlated
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, Model, independent
from dubio.model.sources import Component, Source


def as_stored(model: Model) -> dict[str, Any]:
    shared = {"values": _listed(model.values), "mask": _listed(model.mask)}
    if isinstance(model, Independent):
        own = {"errors": _listed(model.errors), "stat": _listed(model.stat)}
        return shared | own | _stored_law(model.eoe)
    return shared | {
        "known_covariance": _listed(model.known_covariance),
        "design": _listed(model.design),
        "sources": [_stored_source(source) for source in model.sources],
    }


def from_stored(stored: dict[str, Any]) -> Model:
    values, mask = stored["values"], stored["mask"]
    if "sources" not in stored:
        return independent(values, stored["errors"], _law(stored), stat=stored["stat"], mask=mask)
    sources = [
        Source(
            x["name"],
            x["shifts"],
            x["correlation"],
            _law(x),
            per_measurement=x["per_measurement"],
            rank=x["rank"],
        )
        for x in stored["sources"]
    ]
    return correlated(
        values, stored["known_covariance"], sources, mask=mask, design=stored["design"]
    )


def are_alike(first: Any, second: Any, rounding: float = 0.0) -> bool:
    """Compare stored models but for rounding, as a repaired matrix differs between machines."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            are_alike(x, second[name], 1e-11 * (name == "correlation")) for name, x in first.items()
        )
    if isinstance(first, list) and isinstance(second, list):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(are_alike(*pair, rounding) for pair in pairs)
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) <= rounding + 1e-12 * abs(first)
    return bool(first == second)


def _stored_source(component: Component) -> dict[str, Any]:
    source = component.as_source()
    correlation = np.asarray(source.correlation)
    if correlation.ndim:
        coefficients = np.unique(correlation[~np.eye(len(correlation), dtype=bool)])
        correlation = coefficients[0] if len(coefficients) == 1 else correlation
    # A repaired matrix might count differently, so a doubted source keeps its count.
    is_kept = component.is_doubted or component.has_own_rank
    has_rank = is_kept and not component.per_measurement and component.rank[0] > 0
    return {
        "name": source.name,
        "shifts": _listed(source.shifts),
        "correlation": _listed(correlation),
        "per_measurement": source.per_measurement,
        "rank": int(component.rank[0]) if has_rank else None,
    } | _stored_law(component.eoe)


def _stored_law(law: ErrorOnError) -> dict[str, Any]:
    return {name: _listed(getattr(law, name)) for name in ("epsilon_squared", "variance_scale")}


def _law(stored: dict[str, Any]) -> ErrorOnError:
    leaves = np.array(stored["epsilon_squared"]), np.array(stored["variance_scale"])
    return ErrorOnError.tree_unflatten(None, leaves)


def _listed(array: Any) -> Any:
    return None if array is None else np.asarray(array).tolist()
