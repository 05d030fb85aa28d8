"""A ranking of many averages, for the terminal, as JSON and as CSV."""

import collections
import math
from collections.abc import Iterator
from typing import Any

from rich.console import Group

from dubio.inference.many import Averages
from dubio.io.files import name_of
from dubio.report.exports import csv_text
from dubio.report.rounding import common_exponent, power_of_ten, to_precision, with_errors
from dubio.report.text import plain, table

Result = dict[str, Any]
_METHODS = {"pdg": "PDG average", "cowan": "fit", "bayesian": "posterior"}


def averages_csv(found: Averages) -> str:
    return csv_text(found.columns, _rows(found))


def _rows(found: Averages) -> Iterator[tuple[Any, ...]]:
    return zip(*(x.tolist() for x in found.columns.values()), strict=True)


def averages_report(found: Averages, source: str, cl: float, seed: int) -> Result:
    """Nest each row's columns by method, as `combine` does."""

    def nested(row: tuple[Any, ...]) -> Result:
        result: Result = {}
        for column, entry in zip(found.columns, row, strict=True):
            owner, _, name = column.partition("_")
            if owner in _METHODS:
                result.setdefault("methods", {}).setdefault(owner, {})[name] = entry
            elif owner == "stored":
                result.setdefault(owner, {})[name] = entry
            else:
                result[column] = entry
        return result

    return {
        "averages": [nested(row) for row in _rows(found)],
        "source": source,
        "epsilon": found.epsilon,
        "doubt": found.doubt,
        "cl": cl,
        "seed": seed,
        "caveats": found.caveats,
    }


def averages_text(report: Result, top: int) -> Group:
    rows = report["averages"]
    shown = [_cells(row) for row in rows[:top]]
    titles = [title for title in shown[0] if any(cells[title] for cells in shown)]
    return Group(
        *map(plain, _summary(report)),
        "",
        table(titles, ([cells[title] for title in titles] for cells in shown)),
        "",
        *map(plain, _legend(report, len(shown), titles)),
    )


def _summary(report: Result) -> Iterator[str]:
    rows = report["averages"]
    size = sum(x["size"] for x in rows)
    law = "each row's ε" if report["epsilon"] is None else f"ε = {report['epsilon']:g}"
    doubted = "systematic errors, or the whole error where it is not split"
    yield (
        f"{name_of(report['source'])}: {len(rows)} average{'s' * (len(rows) > 1)} of "
        f"{size} measurement{'s' * (size > 1)}, {law} on the "
        f"{doubted if report['doubt'] == 'syst' else 'total errors'}."
    )
    over = [sum(x["change"] > level for x in rows) for level in (0.5, 1)]
    yield f"The change is above half a PDG error in {over[0]}, and above one in {over[1]}."
    if "stored" in rows[0]:
        count = sum(x["stored"]["is_reproduced"] for x in rows)
        yield f"The PDG's procedure reproduces its stored average in {count}."
    remarks = collections.Counter(remark for row in rows for remark in _statuses(row))
    if remarks:
        yield f"Not converged: {'; '.join(f'{x} in {count}' for x, count in remarks.items())}."


def _statuses(row: Result) -> Iterator[str]:
    for method, name in _METHODS.items():
        if (status := row["methods"][method]["status"]) != "converged":
            yield f"{name} {status.replace('_', ' ')}"


def _cells(row: Result) -> dict[str, str]:
    usual, best, posterior = (row["methods"][name] for name in _METHODS)
    error = min(usual["lower_error"], usual["upper_error"])
    exponent = common_exponent(usual["value"], error) if math.isfinite(error) else 0

    def result(found: Result) -> str:
        value, lower, upper = found["value"], found["lower"], found["upper"]
        is_finite = math.isfinite(upper - lower)
        return with_errors(value, value - lower, upper - value, exponent) if is_finite else "-"

    def number(value: float, style: str) -> str:
        return format(value, style) if math.isfinite(value) else "-"

    def point(value: float) -> str:
        return to_precision(value, error / 4, exponent) if math.isfinite(value + error) else "-"

    notes = list(_statuses(row))
    if math.isfinite(best["tied_value"]):
        notes.append(f"{point(best['tied_value'])} fits as well")
    notes += [f"{best['piece_count']:g} pieces"] if best.get("piece_count", 0) > 1 else []
    notes += ["not as stored"] if "stored" in row and not row["stored"]["is_reproduced"] else []
    return {
        "Group": row["group"],
        "N": str(row["size"]),
        "Change": number(row["change"], ".2f"),
        "PDG": result(usual),
        "S": number(usual["scale_factor"], ".2f"),
        "Best fit": "" if "lower" in best else point(best["value"]),
        "Cowan, calibrated": result(best) if "lower" in best else "",
        "Bayesian": result(posterior),
        "Unit": f"{power_of_ten(exponent) if exponent else ''} {row.get('unit', '')}".strip(),
        "Quantity": row.get("title", ""),
        "Notes": "; ".join(notes),
    }


def _legend(report: Result, shown: int, titles: list[str]) -> Iterator[str]:
    level = f"{100 * report['cl']:g}%"
    yield f"PDG: its procedure on these inputs, with the {level} interval scaled by S."
    if "Best fit" in titles:
        yield "Best fit: the maximum of Cowan's likelihood; --calibrate adds a confidence interval."
    else:
        yield (
            f"Cowan, calibrated: the best fit, and the hull of its {level} confidence interval, "
            "calibrated by toys in Cowan's ensemble."
        )
    yield f"Bayesian: the median and the central {level} credible interval, for a flat prior."
    yield (
        "Change: the largest move from the PDG's result, in its errors, of the best fit or of an "
        "end of the credible interval."
    )
    if shown < len(report["averages"]):
        yield f"These are the first {shown}; --top shows more, and --csv and --json give all."
    if "stored" in report["averages"][0]:
        yield "Each has its own caveats, which those two and dubio combine pdg:GROUP give."
    yield from (f"Caveat: {x}" for x in report["caveats"])
