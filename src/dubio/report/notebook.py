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
_LOCATIONS = ("mu", "mean", "median", "lower", "upper", "pieces")  # every digit may matter
# The fields that make a rounded result, and how they give its value and its errors down and up.
_SUMMARIES: dict[tuple[str, ...], Callable[..., tuple[float, float, float]]] = {
    ("mu", "lower", "upper"): lambda x, lower, upper: (x, x - lower, upper - x),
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
    leaves = {
        name + jax.tree_util.keystr(path): np.asarray(leaf)
        for name, entry in fields.items()
        for path, leaf in jax.tree.leaves_with_path(entry)
    }
    batch = leaves["status"].shape
    leaves = {name: x for name, x in leaves.items() if x.shape[: len(batch)] == batch}
    indices = list(itertools.islice(np.ndindex(batch), _MOST_ROWS))
    rows = [_cells({name: x[index] for name, x in leaves.items()}) for index in indices]
    name, count = type(result).__name__, math.prod(batch)
    if not batch:
        return for_notebook([Section("", titles=(name, ""), rows=list(rows[0].items()))])
    failed = np.sum(leaves["status"] != Status.CONVERGED)
    summary = f"{name} of shape {batch}; {failed:,} of {count:,} not converged."
    summary += f" The first {_MOST_ROWS}:" * (count > _MOST_ROWS)
    cells = [(", ".join(map(str, i)), *row.values()) for i, row in zip(indices, rows, strict=True)]
    return for_notebook([Section("", [summary], ("Index", *rows[0]) if rows else (), cells)])


def _cells(row: dict[str, np.ndarray]) -> dict[str, str]:
    cells = {}
    for names, split in _SUMMARIES.items():
        if all(name in row for name in names):
            entries = zip(*(np.ravel(row[name]).tolist() for name in names), strict=True)
            cells["result"] = "; ".join(_rounded(*split(*x)) for x in entries)
    for name, entry in row.items():
        if name == "pieces" and entry.ndim > 1:
            entry = entry[~np.isnan(entry).all(tuple(range(1, entry.ndim)))]
        cells[name] = _entry(entry, name.startswith(_LOCATIONS))
    status = Status(int(row["status"]))
    return cells | {"status": status.explanation}


def _rounded(value: float, down: float, up: float) -> str:
    is_usable = math.isfinite(value + down + up) and min(down, up) >= 0 < max(down, up)
    return with_power(value, down, up) if is_usable else "-"


def _entry(entry: np.ndarray, is_exact: bool) -> str:
    if entry.size > _MOST_ENTRIES:
        return f"array of shape {entry.shape}"
    if entry.ndim:
        return f"[{', '.join(_entry(x, is_exact) for x in entry)}]"
    return str(entry) if is_exact or entry.dtype.kind != "f" else f"{entry:.6g}"
