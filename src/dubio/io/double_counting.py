"""Rows that summarise a table's other rows, whose data would then count twice.

"LEP combined" is a summary beside ALEPH and OPAL, and a measurement beside CDF and D0. So a label
decides alone only if it names nothing else, and otherwise the other rows must bear it out.
"""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dubio.io.contents import shortened

_COMBINING = {"average", "averaged", "avg", "mean", "combined", "combination", "comb"}
_SUMMING = {"total", "sum", "overall", "all", "fit"}
_PUBLISHED = {"world", "pdg", "codata", "hflav"}
_FILLING = {"weighted", "unweighted", "our", "new", "grand", "final", "global", "best", "the", "of"}
_FILLING |= {"above", "value", "result", "results", "measurements", "experiments", "channels"}
_FILLING |= {"this", "scaled", "scale", "factor", "s", "blue"}
_ALSO_METHODS = {"fit", "all", "comb"}
_SUMMARY_WORDS = _COMBINING | _SUMMING | _PUBLISHED
_HINT = re.compile(rf"(?<![^\W\d_])(?:{'|'.join(_SUMMARY_WORDS)})(?![^\W\d_])")
INDEPENDENT = "(independent)"  # ends the label of a row that shares no data with the others
_SAME_VALUE = 0.05, 0.2  # of the error: for two parts, which often match by chance, and for more
_SAME_ERROR = 0.97, 1.42  # over that of the weighted mean; correlations raise it

Refusal = Callable[[int, str], Exception]  # from a row, and what is wrong with it


def refuse_named_summaries(labels: Sequence[str], groups: Sequence[str], refusal: Refusal) -> None:
    """Refuse a row such as "Total" or "World average". Each of the `groups` is one average."""
    for row, others in _suspects(labels, groups):
        # One new result beside the published average is the usual way to update it.
        may_stand_beside_one = bool(_words(labels[row]) & (_PUBLISHED | _ALSO_METHODS))
        if _is_bare(labels[row]) and len(others) > may_stand_beside_one:
            raise refusal(row, "looks like a summary of the other rows")


def refuse_combined_parts(
    labels: Sequence[str],
    groups: Sequence[str],
    values: np.ndarray,
    errors: np.ndarray,
    refusal: Refusal,
) -> None:
    """Refuse a row such as "LEP combined" beside its own parts."""
    words = functools.cache(_words)
    for row, others in _suspects(labels, groups):
        name = words(labels[row]) - _SUMMARY_WORDS - _FILLING
        parts = [i for i in others if name and name <= words(labels[i])]
        parts = parts if parts[1:] else [i for i in others if set() < words(labels[i]) < name]
        if len(parts) < 2 or errors[row] > errors[parts].min():
            above, below = [i for i in others if i < row], [i for i in others if i > row]
            parts = _averaged_in(row, above[::-1], values, errors)
            parts = sorted(parts or _averaged_in(row, below, values, errors))
        if parts:
            named = shortened([f"{labels[i] or i + 1!r:.40}" for i in parts], most=4)
            raise refusal(row, f"looks like a summary of the rows {named}")


def _words(label: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", label.casefold()))


def _is_bare(label: str) -> bool:
    """Whether it names nothing but a summary, and perhaps a year."""
    return all(x in _SUMMARY_WORDS or x in _FILLING or x.isdigit() for x in _words(label))


def _suspects(labels: Sequence[str], groups: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """Yield each row whose label hints at a summary, and those of its group that it may hold.

    Labels that differ only in a number, as "Combined 2011" and "Combined 2012" do, are peers.
    """
    hinting = {
        x: {word for word in _words(x) if not word.isdigit()}
        for x in set(labels)
        if _HINT.search(x.casefold()) and INDEPENDENT not in x
    }
    members: dict[str, list[int]] = collections.defaultdict(list)
    for row, group in enumerate(groups if hinting else ()):
        members[group].append(row)
    for row, label in enumerate(labels):
        if label in hinting:
            yield row, [i for i in members[groups[row]] if hinting.get(labels[i]) != hinting[label]]


@np.errstate(all="ignore")  # an error that is zero or overflows is refused elsewhere
def _averaged_in(
    row: int, neighbours: list[int], values: np.ndarray, errors: np.ndarray
) -> list[int]:
    """Return the leading `neighbours`, if any, whose weighted mean is this row."""
    weights = (errors[row] / errors[neighbours]) ** 2
    pulls = (values[neighbours] - values[row]) / errors[row]
    ratios = np.sqrt(weights.cumsum())
    allowed = np.where(np.arange(len(neighbours)) < 2, *_SAME_VALUE)
    is_same = np.abs((weights * pulls).cumsum()) < allowed * ratios**2
    is_same &= (ratios > _SAME_ERROR[0]) & (ratios < _SAME_ERROR[1])
    is_same &= np.maximum.accumulate(weights) < _SAME_ERROR[0] ** 2  # it improves on each of them
    return neighbours[: is_same.argmax() + 1] if is_same.any() else []
