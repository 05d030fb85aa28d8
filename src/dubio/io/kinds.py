"""Which of a measurement's errors are statistical, which systematic, and which a total."""

import functools
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from dubio.errors import InputError
from dubio.io.contents import Sides

STAT_WORDS = frozenset(("stat", "stats", "statistic", "statistical", "statistics"))
SYST_WORDS = frozenset(("sys", "syst", "systematic", "systematics"))
TOTAL_WORDS = frozenset(("tot", "total", "combined"))
SHARED_WORDS = frozenset(("corr", "cor", "correl", "correlated", "common", "shared"))
ERROR_WORDS = frozenset(
    ("error", "errors", "err", "uncertainty", "uncertainties", "uncert", "unc", "u", "sigma", "σ")
)
SOURCE_WORDS = frozenset(
    re.findall(
        r"\w+",
        "lumi luminosity th theo theor theory theoretical model pdf scale norm normalisation "
        "normalization ext external bkg background param exp experimental",
    )
)
_SHARING = SHARED_WORDS | {"lumi", "luminosity"}
_DENIAL = re.compile(
    rf"\buncor|\b(un|no[nt]?|excl\w*|except|without|indep\w*)( of)? ({'|'.join(_SHARING)})\b"
)
_TOTAL_TOLERANCE = 0.02


class Error(NamedTuple):
    """One error as quoted, by its sizes."""

    plus: float
    minus: float
    label: str = ""


@functools.lru_cache(maxsize=1024)
def kind_of(label: str) -> str:
    """Return "stat", "syst", "total", "total syst", or "" if the label does not say."""
    listed = [x for x in re.findall(r"[^\W_]+", label.lower()) if x not in ERROR_WORDS]
    words = set(listed)
    if not words:
        return ""
    if words <= STAT_WORDS | SYST_WORDS | TOTAL_WORDS | {"and"}:
        if bool(words & STAT_WORDS) == bool(words & SYST_WORDS):
            return "total"
        if words & SYST_WORDS and words & TOTAL_WORDS:
            return "total syst"
    is_stat = listed[0] in STAT_WORDS or (words & STAT_WORDS and words & {"data", *TOTAL_WORDS})
    return "stat" if is_stat and not words & SYST_WORDS else "syst"


def is_shared(label: str) -> bool | None:
    """Return whether a label names an error that all results share, or None if it only hints."""
    parted = re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower().replace("w/o", "without")
    words = re.findall(r"[^\W\d_]+|%|\d\.\d", parted)
    if not _SHARING.intersection(words) or _DENIAL.search(" ".join(words)):
        return False
    return set(words) <= _SHARING | SYST_WORDS | ERROR_WORDS | {"fully"} or None


def kinds_of(errors: Sequence[Error]) -> list[str]:
    """Return "error", "stat" or "syst" for each error, and "" for a sum of the others.

    Without labels, a lone error is the whole, and the first of several is statistical.
    """
    kinds = [kind_of(error.label) for error in errors]
    if kinds in ([""], ["total"]):
        return ["error"]
    if "" in kinds and "stat" not in kinds:
        if kinds[0] or kinds == ["", "total"]:
            raise InputError('only some errors have labels; label each, as "stat" or "syst"')
        kinds[0] = "stat"
    kinds = [kind or "syst" for kind in kinds]
    if "stat" not in kinds and all(map(_names_a_source, errors, kinds)):
        return ["syst"] * len(kinds)
    for total, summed in (("total syst", ("syst",)), ("total", ("stat", "syst"))):
        if kinds.count(total) > 1:
            raise InputError(f"two errors are the {total}; keep one")
        if total in kinds:
            index = kinds.index(total)
            parts = [x for x, kind in zip(errors, kinds, strict=True) if kind in summed]
            if parts:
                require_total(errors[index].label, errors[index].plus, [x.plus for x in parts])
                require_total(errors[index].label, errors[index].minus, [x.minus for x in parts])
            kinds[index] = "" if parts else "syst"
    return kinds


def _names_a_source(error: Error, kind: str) -> bool:
    """Beside "lumi" alone, "stat+syst" is one more source, and not the sum of all."""
    words = set(re.findall(r"[^\W_]+", error.label.lower()))
    if kind == "total":
        return bool(words & STAT_WORDS) and not words & TOTAL_WORDS
    return kind == "syst" and not words <= SYST_WORDS | ERROR_WORDS


def by_kind(errors: Sequence[Error], kinds: Sequence[str]) -> dict[str, Sides]:
    """Add the errors of each kind in quadrature."""
    sums: dict[str, Sides] = {}
    for error, kind in zip(errors, kinds, strict=True):
        if kind:
            plus, minus = sums.get(kind, (0.0, 0.0))
            sums[kind] = Sides(math.hypot(plus, error.plus), math.hypot(minus, error.minus))
    return sums


def is_total(total: float, parts: Sequence[float]) -> bool:
    """Return whether an error is the sum of others in quadrature, within their rounding."""
    expected = math.hypot(*parts)
    miss = abs(total - expected) - _TOTAL_TOLERANCE * total
    if miss <= 0 or not (math.isfinite(miss) and expected):
        return miss <= 0
    if total < (1 - _TOTAL_TOLERANCE) * max(parts):  # rounding keeps their order
        return False
    last_digit = min(int(Decimal(f"{x:.12g}").as_tuple().exponent) for x in (total, *parts) if x)
    return miss <= 10.0**last_digit * (1 + sum(parts) / expected) / 2


def require_total(name: str, total: float, parts: Sequence[float]) -> None:
    if not is_total(total, parts):
        raise InputError(
            f'"{name}" is {total:g}, but the other errors add up to {math.hypot(*parts):.3g} in '
            "quadrature; give either the total or all of its parts"
        )
