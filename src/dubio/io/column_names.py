"""What the name of a table's column says about it."""

import dataclasses
import re
import unicodedata

from dubio.io.contents import ERROR_KINDS
from dubio.io.kinds import ERROR_WORDS, SOURCE_WORDS, STAT_WORDS, SYST_WORDS, TOTAL_WORDS

_MAX_NAME_LENGTH = 200
_NAMES_BY_ROLE = {
    "value": "value, values, val, central, central value, measured value",
    "candidate": "result, results, measurement, measured, mean, estimate, y, x",
    "label": "label, labels, name, experiment, exp, expt, lab, laboratory, institute, participant, "
    "collaboration, author, authors, study, source, id",
    "group": "group, groups, quantity, measurand",
    "epsilon": "epsilon, eps, ε, eoe, error on error, error on the error",
    "dof": "dof, d o f, df, ndf, ndof, nu, ν, nu eff, ν eff, νeff, veff, degrees of freedom",
    "repetitions": "repetitions, replicates",
    "coverage": "k, coverage factor",
    "unit": "unit, units",
    "note": "reference, references, note, notes, comment, comments, remark, remarks",
    "counter": "year, index, row, no, number, run, ref",
    "ignored": "date, doi, arxiv, url",
    "switch": "use, used, include, included, exclude, excluded, ignore, skip",
}
_ROLES = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split(", ")}
_SYNONYMS = [
    (re.compile(rf"\b(?:{old})\b"), new)
    for old, new in (
        ("type a|u ?a", "stat"),
        ("type b|u ?b", "syst"),
        ("(?:standard|std) ?(?:deviation|dev)|stdev|std|sd|se|sem|u c|uc|d[xy]", "error"),
        ("standard|abs|absolute|1(?= sigma| σ)", ""),
        ("u r|ur", "relative error"),
        ("per cent|percent|pct", "%"),
    )
]
_JOINED = re.compile(
    r"\b(stat|syst?|std|rel|tot|[xy])?(err(?:or)?|unc)?(stat|syst?)?(plus|minus|up|down|high|hi|low|lo)?\b"
)
_SIDES = {
    **dict.fromkeys(("plus", "+", "up", "upper", "high", "hi", "pos", "positive"), 0),
    **dict.fromkeys(("minus", "-", "down", "dn", "lower", "low", "lo", "neg", "negative"), 1),
}
_RELATIVE_WORDS = {"rel", "relative", "fractional", "frac"}
_ERROR_NAMING = {*ERROR_WORDS, *STAT_WORDS, *SYST_WORDS, *TOTAL_WORDS, *_SIDES, *_RELATIVE_WORDS}
_ERROR_NAMING |= {"±", "%", "expanded"}
_NOT_A_SIZE = re.compile(
    r"[²^*×]|x ?10|1e|9[0-9] ?%|[2-9] ?(?:σ|sigma)"
    r"|\b(?:var|variance|cov|covariance|squared|sq|rho|ρ|correlation|cl|ci)\b"
)
_UNIT = re.compile(r"[(\[]([^\[\]]*?)[)\]](?![^(\[]*[)\]])|(?:(?<!\+)/|,| in )([^()\[\]]*)$")
_COVERAGE = re.compile(r"(?i),? ?\bk ?= ?([1-9](?:[.,][0-9]+)?)(?![0-9])")
_ONE_SIGMA = re.compile(r"68(?:\.[0-9]+)? ?%(?: C\.?L\.?)?", re.IGNORECASE)
_COMMON_UNIT = re.compile("[kmgt]?ev|[kmμunp](?:s|g|m|b|hz|k|v|pa|rad)|fb|pp[mbt]|permill?e?|amu|‰")
_OVER_THE_VALUE = re.compile(r"(?i)/ ?(?:value|x)\b|(?<=\(y\))/y\b")
_ERROR_PREFIXES = ("d", "δ", "delta", "e")
_FREE_ROLES = ("", "value", "candidate", "error")  # σ may be a cross section


@dataclasses.dataclass(frozen=True)
class Column:
    name: str  # as typed
    role: str  # a key of _NAMES_BY_ROLE, a kind of error, or "" if unknown
    unit: str = ""
    words: tuple[str, ...] = ()  # those of the name that the role does not account for
    side: int | None = None  # 0 for the upper error, 1 for the lower
    source: tuple[str, ...] = ()  # the name of a systematic source
    is_relative: bool = False
    is_expanded: bool = False
    coverage: float | None = None  # the k of an expanded uncertainty


def column_named(name: str) -> Column:
    """Return the meaning of a name, in any letter case and with any unit.

    >>> column = column_named("Syst. err. up [MeV]")
    >>> column.role, column.side, column.unit
    ('syst', 0, 'MeV')
    """
    if name in ("#", ""):
        return Column(name, "counter" if name else "")
    text = name[:_MAX_NAME_LENGTH].replace("−", "-").replace("+/-", "±").replace("+-", "±")
    coverage = _COVERAGE.search(text)
    text = _ONE_SIGMA.sub("", _COVERAGE.sub("", text))
    text = _OVER_THE_VALUE.sub(" relative", text)
    units: list[str] = []
    text = _UNIT.sub(lambda found: _without_unit(found, units), text)
    words, unit = _words(text), " ".join(units)
    key = " ".join(x for x in words if x != "%")
    unit = unit or "%" * ("%" in words) or "‰" * ("‰" in text)
    if role := _ROLES.get(key) or _ROLES.get(" ".join(x for x in words if x not in SYST_WORDS)):
        is_syst_of = key not in _ROLES and role not in ("epsilon", "dof")
        if not is_syst_of:
            return Column(name, role, unit, tuple(words))
    if words[:1] == ["note"]:
        return Column(name, "ignored")
    column = _error_column(name, words, unit)
    if not column.role or _NOT_A_SIZE.search(text.lower().replace("_", " ")):
        return Column(name, "", unit, tuple(words))
    return dataclasses.replace(
        column,
        is_expanded="expanded" in words or bool(re.match(r"U(?![^\W_])", text)),
        coverage=float(coverage[1].replace(",", ".")) if coverage else None,
    )


def columns_named(names: list[str]) -> list[Column]:
    """Return the meanings of a header's names, some of which refer to another.

    >>> [(x.role, x.unit) for x in columns_named(["σ (pb)", "δσ (pb)"])]
    [('value', 'pb'), ('error', 'pb')]
    """
    columns = [column_named(name) for name in names]
    symbols = [_UNIT.sub("", name[:_MAX_NAME_LENGTH]).strip() for name in names]
    for index, column in enumerate(columns):
        if column.unit in symbols and column.name in (f"{x}({column.unit})" for x in "uUσ"):
            columns[index] = dataclasses.replace(column, unit="")  # as in "u(m)" beside "m"
    errors = {index for index, column in enumerate(columns) if column.role in ERROR_KINDS}
    joined = ["".join(_words(symbol)) for symbol in symbols]
    for index, symbol in enumerate(joined):  # "m" and "dm", where nothing else is an error
        found = [joined.index(x + symbol) for x in _ERROR_PREFIXES if x + symbol in joined]
        is_free = symbol and errors <= {index} and columns[index].role in _FREE_ROLES
        if is_free and len(found) == 1 and not columns[found[0]].role:
            for i, role in ((index, "value"), (found[0], "error")):
                columns[i] = Column(names[i], role, columns[i].unit)
            break
    return columns


def is_unit(text: str) -> bool:
    text = text[:_MAX_NAME_LENGTH].strip('[]()" \n').casefold()
    return text == "%" or bool(_COMMON_UNIT.fullmatch(text))


def names_an_error(column: Column) -> bool:
    return bool({*column.words} & {*ERROR_WORDS, *STAT_WORDS, *SYST_WORDS})


def may_be_the_value(column: Column) -> bool:
    others = {*SOURCE_WORDS, "variance", "weight", "lower", "upper"}
    return not names_an_error(column) and not {*column.words} <= others


def _without_unit(found: re.Match[str], units: list[str]) -> str:
    """Brackets hold a unit, unless they hold more of the name, as in "error (stat)"."""
    inner = (found[1] or found[2] or "").strip()
    known = _ERROR_NAMING | SOURCE_WORDS | {"x", "y", "value"}
    if (before := {*_words(found.string[: found.start()])}) and not before & _ERROR_NAMING:
        known -= {"u"} if inner == "u" else set()  # the atomic mass unit
    if not re.search(r"[2-9]|[^\w\s%±+.,/⊕&-]", inner) and set(_words(inner)) <= known:
        return f" {inner}"
    units.append(inner)
    return " "


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    text = " ".join(re.findall(r"[^\W\d_]+|\d+|[%±]|^[+-]|[+-](?=[ %]*$)", text))
    text = _JOINED.sub(lambda found: " ".join(filter(None, found.groups())), text)
    for pattern, replacement in _SYNONYMS:
        text = pattern.sub(replacement, text)
    return text.split()


def _error_column(name: str, words: list[str], unit: str) -> Column:
    given = set(words)
    rest = tuple(x for x in words if x not in _ERROR_NAMING)
    sides = {_SIDES[x] for x in words if x in _SIDES}
    is_stat, is_syst = bool(given & STAT_WORDS), bool(given & SYST_WORDS)
    # A bare "lower" may be the end of an interval.
    is_error = bool(given & {*ERROR_WORDS, "±"}) or (
        not rest and bool(given & {"plus", "minus", "+", "-", *TOTAL_WORDS})
    )
    if len(sides) > 1 or not (is_stat or is_syst or is_error):
        return Column(name, "")
    role = "stat" if is_stat and not is_syst else "error"
    source: tuple[str, ...] = ()
    if (is_syst and (rest or not is_stat)) or (
        role == "error" and rest and {*rest} <= SOURCE_WORDS
    ):
        role = "syst"
        source = tuple(x for x in rest if not _COMMON_UNIT.fullmatch(x) and x != unit)
        rest = tuple(x for x in rest if x not in source)
        if re.fullmatch("[A-Z]{3,}", unit) and not _COMMON_UNIT.fullmatch(unit.lower()):
            source, unit = (*source, unit.lower()), ""  # as in "syst (JES)"
        source += ("total",) * bool(given & TOTAL_WORDS)
    is_relative = bool(given & _RELATIVE_WORDS)
    return Column(name, role, unit, rest, min(sides, default=None), source, is_relative)
