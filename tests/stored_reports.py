"""Combinations as dubio.combine gave them, so that what shows them needs no compiling.

Their labels are HTML, TeX, formulae, rich markup and terminal codes.
"""

import json
from pathlib import Path

import dubio
from dubio.combining.result import Combination


def stored(name, design=None):
    report = json.loads((Path(__file__).parent / "reports" / f"{name}.json").read_text("utf-8"))
    values, errors = ([x[key] for x in report["measurements"]] for key in ("value", "error"))
    law = dubio.ErrorOnError.from_epsilon(report["epsilon"])
    return Combination(report, dubio.independent(values, errors, law, design=design))


def two_pieces():
    return stored("two-pieces")


def two_parameters():
    return stored("two-parameters", [[1, 0], [1, 0], [0, 1], [-1, 1]])


def shown_labels(result):
    return [x["label"].replace("\x1b", r"\x1b") for x in result.report["measurements"]]
