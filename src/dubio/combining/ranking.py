"""Many averages from one source, ranked by how far errors on errors move each from the PDG's."""

import itertools
from os import PathLike
from typing import Any

import numpy as np

from dubio.errors import InputError, Status
from dubio.inference.interval import LEVELS_REMEDY, is_calibratable
from dubio.inference.many import Averages, Columns, Groups, average_all, calibrate_some
from dubio.io.contents import DOUBTS, what_is_doubted
from dubio.io.grouped import GroupedRows, read_grouped
from dubio.io.pdg_database import Stored
from dubio.model.checks import require, require_choice, require_probability
from dubio.model.gamma import ErrorOnError
from dubio.numerics.precision import as_floats

_FIELDS = (
    *("value", "lower", "upper", "tied_value", "piece_count", "monte_carlo_error", "mean", "std"),
    *("upper_error", "lower_error", "scale_factor", "status"),
)
# To reproduce a stored average: the mean to this part of an error; the errors and S to this part.
_SAME_MEAN, _SAME_ERROR = 0.01, 0.002


def averages(
    source: str | PathLike[str],
    *,
    epsilon: float | None = None,
    doubt: str | None = None,
    cl: float = 0.6827,
    calibrate: int = 0,
    seed: int = 0,
) -> Averages:
    """Return the best fit, the posterior and the PDG's average of each group in a table.

    `source` has a column "group", or is "pdg" for the whole Review. ε and `doubt` are as for
    `read`. The first `calibrate` averages of the ranking also get the interval calibrated by toys.
    """
    if doubt is not None:
        require_choice("doubt", doubt, DOUBTS)
    for name, number in {"cl": cl, "epsilon": 0 if epsilon is None else epsilon}.items():
        if as_floats(name, number).ndim:
            raise InputError(f"{name} must be one number")
    ErrorOnError.from_epsilon(epsilon or 0)
    require_probability("cl", np.asarray(cl))
    if not isinstance(calibrate, int | np.integer) or isinstance(calibrate, bool) or calibrate < 0:
        raise InputError(f"calibrate is {calibrate!r}; give the number of averages to calibrate")
    if calibrate:
        require("cl", np.asarray(cl), is_calibratable(np.asarray(cl)), LEVELS_REMEDY)
    return ranked(read_grouped(source), epsilon, doubt, cl, calibrate, seed)


def ranked(
    rows: GroupedRows,
    epsilon: float | None = None,
    doubt: str | None = None,
    cl: float = 0.6827,
    calibrate: int = 0,
    seed: int = 0,
) -> Averages:
    doubt = what_is_doubted(doubt, rows.separates_syst)
    groups = _as_groups(rows, epsilon, doubt)
    methods = average_all(groups, cl)
    changes = _changes(methods)
    order = np.argsort(-np.nan_to_num(changes["change"], nan=np.inf), kind="stable")
    if calibrate:
        chosen = np.sort(order[:calibrate])
        for name, found in calibrate_some(groups, chosen, cl, seed).items():
            methods["cowan"].setdefault(name, np.full(len(order), np.nan))[chosen] = found
    columns = {"group": _texts(list(rows.groups)), "size": groups.sizes, **changes}
    for method in ("cowan", "bayesian", "pdg"):
        result = methods[method]
        result["status"] = _texts([x.name.lower() for x in Status])[result["status"]]
        columns |= {f"{method}_{name}": result[name] for name in sorted(result, key=_FIELDS.index)}
    columns |= rows.facts
    if "stored_value" in columns:
        columns["stored_is_reproduced"] = _is_reproduced(columns)
    shared = float(groups.epsilon[0]) if np.ptp(groups.epsilon) == 0 else None
    in_order = {name: x[order] for name, x in columns.items()}
    return Averages(in_order, shared, doubt, rows.caveats)


def _as_groups(rows: GroupedRows, epsilon: float | None, doubt: str) -> Groups:
    order = np.fromiter(itertools.chain.from_iterable(rows.groups.values()), int)
    stat, doubted = rows.stat[:, order], (rows.error + rows.syst)[:, order]
    return Groups(
        np.array([len(members) for members in rows.groups.values()]),
        rows.values[order],
        np.hypot(stat, doubted) if doubt == "total" else doubted,
        None if doubt == "total" else stat,
        rows.epsilon[order] if epsilon is None else np.full(len(order), float(epsilon)),
    )


def _changes(methods: dict[str, Columns]) -> Columns:
    """Compare with the PDG's procedure, in its scaled errors."""
    best, posterior, usual = methods["cowan"], methods["bayesian"], methods["pdg"]
    error = (usual["upper_error"] + usual["lower_error"]) / 2
    with np.errstate(all="ignore"):  # failed rows
        moves = [(best["value"] - usual["value"]) / error]
        moves += [(posterior[end] - usual[end]) / error for end in ("lower", "upper")]
        moves += [np.nan_to_num((best["tied_value"] - usual["value"]) / error)]
        ratio = (posterior["upper"] - posterior["lower"]) / (usual["upper"] - usual["lower"])
    return {"change": np.abs(moves).max(0), "shift": moves[0], "width_ratio": ratio}


def _is_reproduced(columns: Columns) -> np.ndarray:
    ours, stored = (
        np.array([columns[f"{x}_{y}"] for y in Stored._fields]) for x in ("pdg", "stored")
    )
    allowed = np.vstack([_SAME_MEAN * stored[1:3].mean(0), _SAME_ERROR * stored[1:]])
    return (np.abs(ours - stored) <= allowed).all(0)


def _texts(texts: list[str]) -> Any:
    return np.array(texts, object)
