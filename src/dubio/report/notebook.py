"""Any verb's result as a table, for a notebook."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dubio.errors import Status
from dubio.numerics.precision import is_traced
from dubio.report.markup import for_notebook
from dubio.report.rounding import with_power
from dubio.report.sections import Section

_MOST_ROWS, _MOST_ENTRIES = 20, 16
_LOCATIONS = ("mu", "mean", "median", "lower", "upper", "pieces")
_CENTRAL = {"median": 0.5, "lower": 0.158655, "upper": 0.841345}
# The fields that make a rounded result, and how they give its value and its errors down and up.
_SUMMARIES: dict[tuple[str, ...], Callable[..., tuple[float, float, float]]] = {
    **{
        (value, "lower", "upper"): lambda x, lower, upper: (x, x - lower, upper - x)
        for value in ("mu", "median")
    },
    ("mean", "lower_error", "upper_error"): lambda x, down, up: (x, down, up),
    **{
        (value, error): lambda x, size: (x, size, size)
        for value, error in (("mean", "std"), ("mean", "error"), ("p_value", "p_value_error"))
    },
}


def result_html(result: Any) -> str | None:
    """Return a table of a result's fields, or of the first rows of a batch. None under a trace."""
    shown = [x.name for x in dataclasses.fields(result) if x.repr]
    fields = {name: getattr(result, name) for name in shown}
    if is_traced(fields):
        return None
    if hasattr(type(result), "by_chain"):  # draws say little until they are summarised
        draws = fields.pop("mu")
        fields = {name: _quantile(draws, level) for name, level in _CENTRAL.items()} | fields
    batch = np.shape(result.status)
    leaves = {
        (name, jax.tree_util.keystr(path)): np.asarray(leaf)
        for name, entry in fields.items()
        for path, leaf in jax.tree.leaves_with_path(entry)
        if np.shape(leaf)[: len(batch)] == batch and name not in ("shapes", "rates")
    }
    indices = list(itertools.islice(np.ndindex(batch), _MOST_ROWS))
    rows = [_cells({name: x[index] for name, x in leaves.items()}) for index in indices]
    name, count = type(result).__name__, math.prod(batch)
    if not batch:
        return for_notebook([Section("", titles=(name, ""), rows=list(rows[0].items()))])
    failed = np.sum(np.asarray(result.status) != Status.CONVERGED)
    summary = f"{name} of shape {batch}; {failed:,} of {count:,} not converged."
    summary += f" The first {_MOST_ROWS}:" * (count > _MOST_ROWS)
    cells = [(", ".join(map(str, i)), *row.values()) for i, row in zip(indices, rows, strict=True)]
    return for_notebook([Section("", [summary], ("Index", *rows[0]) if rows else (), cells)])


def _quantile(draws: Any, level: float) -> Any:
    return jax.tree.map(lambda x: np.quantile(x, level, axis=0), draws)


def _cells(row: dict[tuple[str, str], np.ndarray]) -> dict[str, str]:
    """`row` holds each leaf by its field, and by its path within that."""
    cells, errors = {}, []
    for names, (field, path) in itertools.product(_SUMMARIES, row):
        if field == names[0] and all((name, path) in row for name in names):
            entries = zip(*(np.ravel(row[name, path]).tolist() for name in names), strict=True)
            results = [_SUMMARIES[names](*x) for x in entries]
            errors += [down + up for _, down, up in results if 0 < down + up < math.inf]
            cells[f"{field}{path}, rounded"] = "; ".join(_rounded(*x) for x in results)
    for (field, path), entry in row.items():
        if field == "pieces" and entry.ndim > 1:
            entry = entry[~np.isnan(entry).all(tuple(range(1, entry.ndim)))]
        error = min(errors, default=0.0) if field in _LOCATIONS else math.inf
        cells[field + path] = _entry(entry, error)
    return cells | {"status": Status(int(row["status", ""])).explanation}


def _rounded(value: float, down: float, up: float) -> str:
    if math.isfinite(value + down + up) and min(down, up) >= 0 < max(down, up):
        return with_power(value, down, up)
    return f"{value:.3g}" if down == up == 0 else "-"


def _entry(entry: np.ndarray, error: float) -> str:
    """Keep six digits, or enough to resolve a thousandth of the error. An unknown error is 0."""
    if entry.size > _MOST_ENTRIES:
        return f"array of shape {entry.shape}"
    if entry.ndim:
        return f"[{', '.join(_entry(x, error) for x in entry)}]"
    if entry.dtype.kind != "f" or error == 0 or not np.isfinite(entry):
        return str(entry)
    return f"{entry:.{4 + int(math.log10(max(abs(float(entry)) / error, 100)))}g}"
