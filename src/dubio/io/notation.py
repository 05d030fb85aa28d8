"""A number with its errors, as papers print it: 1.234(56), 80433.5 ± 6.4 ± 6.9, 5 +0.2 −0.1."""

import math
import re
from typing import NamedTuple

from dubio.errors import InputError
from dubio.io.kinds import SOURCE_WORDS, STAT_WORDS, SYST_WORDS, TOTAL_WORDS, Error

MAX_CELL_LENGTH = 500
PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")

# Not NFKC, which would make a digit of a footnote's mark.
_CHARACTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    ord(dash): ord("-") for dash in "−–—‐‑‒"
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-")
_POWER = re.compile(
    r" ?[×xX*·⋅] ?10(?: ?(?:\^|\*\*) ?(?:([+-]?[0-9]+)|[{(]([+-]?[0-9]+)[})])"
    r"|([⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+))"
)
_SPELLINGS = [
    (re.compile(old), new)
    for old, new in (
        (r"\\pm|\+ ?/? ?-", "±"),
        (r"\\times|\\cdot", "×"),
        (r"\\(?:mathrm|textrm|text|rm)\b|\$|\\(?=%)", ""),
        (r"\\[,; ]|(?<=.)~", " "),
    )
]
_SCRIPTS = re.compile(r"[_^](?=\{* ?[-+(a-zA-Z])")

_DIGITS = (
    r"(?:(?:[0-9]{1,3}(?: [0-9]{3})+(?![0-9])|[0-9]+)"
    r"(?:\.(?:(?:[0-9]{3} )+[0-9]{1,4}(?![0-9.])|[0-9]*))?|\.[0-9]+)"
)
_EXPONENT = r"(?: ?[eEdD][+-]?[0-9]{1,4}(?![0-9]))"
_SIZE = rf"{_DIGITS}{_EXPONENT}?(?: ?%)?"
_LABEL_WORDS = STAT_WORDS | SYST_WORDS | TOTAL_WORDS | SOURCE_WORDS
_LABEL = (
    r"(?: ?\( ?(?P<bracketed>[^\W\d][\w .,+&⊕-]*)\)"
    rf"| ?(?P<bare>(?i:{'|'.join(sorted(_LABEL_WORDS))}))\b\.?)?"
)
_VALUE = re.compile(rf"(?P<sign>[+-]?) ?(?P<size>{_DIGITS}{_EXPONENT}?)")
_CONCISE = re.compile(
    rf" ?\( ?(?:±? ?(?P<both>{_DIGITS}(?: ?%)?)"
    rf"|\+ ?(?P<plus>{_DIGITS}) ?[/,;]? ?- ?(?P<minus>{_DIGITS})) ?\){_LABEL}"
)
_TERM = re.compile(
    rf" ?(?:± ?(?P<both>{_SIZE})|\+ ?(?P<plus>{_SIZE}) ?[/,]? ?- ?(?P<minus>{_SIZE})"
    rf"|- ?(?P<down>{_SIZE}) ?[/,]? ?\+ ?(?P<up>{_SIZE})){_LABEL}"
)
_ENDING = re.compile(
    rf"(?P<exponent>{_EXPONENT})?(?P<unit> ?%|(?: (?:[^\W\d_]|°)[^ ±()%=]*){{1,4}})?"
)
# With marks between its thousands, or with decimals before other text; not a date or a DOI.
_NEARLY_A_NUMBER = re.compile(
    r"[-+±]? ?(?:[0-9]{1,3}(?:[.'’][0-9]{3})+(?:\.[0-9]+)?(?![0-9])|[0-9]*\.[0-9]++(?![./]))"
)
_BRACKETED = re.compile(r"\( ?(.*[^ ]) ?\)([^()]*)")
_FORMS = "give a finite number, such as 1.234, 1.234(56) or 1.234 ± 0.056"
_ERROR_FORMS = "give an error, such as 0.2, 2% or +0.2 -0.1"


class Quantity(NamedTuple):
    value: float
    errors: list[Error]
    unit: str


class _Number(NamedTuple):
    digits: str
    exponent: int | None
    is_percent: bool
    is_attached: bool  # whether no space or × comes before the exponent

    @property
    def decimals(self) -> int:
        return len(self.digits.partition(".")[2])

    def scaled(self, power: int, percent_of: float = 0.0) -> float:
        """Scale in decimal, so that the result is the float of the number written out."""
        number = float(f"{self.digits}e{(self.exponent or 0) + (0 if self.is_percent else power)}")
        number = number * abs(percent_of) / 100 if self.is_percent else number
        if not math.isfinite(number):
            raise InputError(_FORMS)
        return number


class _Term(NamedTuple):
    plus: _Number
    minus: _Number
    label: str

    @property
    def numbers(self) -> list[_Number]:
        return [self.plus] if self.plus is self.minus else [self.plus, self.minus]


def parse_quantity(cell: str) -> Quantity:
    """Return a value, its errors if it has any, and its unit. An `InputError` gives the remedy.

    >>> parse_quantity("877.75(28)(22) s")[1:]
    ([Error(plus=0.28, minus=0.28, label=''), Error(plus=0.22, minus=0.22, label='')], 's')
    """
    text = _normalised(cell)
    outer = _BRACKETED.fullmatch(text)
    inner = outer[1] if outer else text
    if not (found := _VALUE.match(inner)):
        raise InputError(_FORMS)
    value = _number(found["size"])
    concise, position = _terms(_CONCISE, inner, found.end())
    terms, position = _terms(_TERM, inner, position)
    power, unit = _ending(outer[2] if outer else inner[position:])
    if outer and (position < len(inner) or not (concise or terms)):
        raise InputError(_FORMS)
    if power is not None and (value.exponent is not None or (terms and not outer)):
        raise InputError("its power of ten is unclear; write it as in (1.2 ± 0.3)e-5")
    if terms:
        _require_plain_meaning(value, terms, has_concise=bool(concise), is_bracketed=bool(outer))
    if terms and not outer and unit in ("ppm", "ppb") and value.decimals > terms[-1].plus.decimals:
        raise InputError(
            f'"{unit}" may be its unit, or mark a relative error; write (1.2 ± 0.3) {unit} for a '
            f'unit, or give the error a column "relative error ({unit})"'
        )
    central = value.scaled(power or 0) * (-1 if found["sign"] == "-" else 1)
    terms[:0] = [_Term(_in_full(x.plus, value), _in_full(x.minus, value), x.label) for x in concise]
    if unit == "%" and any(term.plus.is_percent for term in terms):
        raise InputError("a percentage of a percentage is unclear; give an absolute error")
    return Quantity(central, _errors(terms, power or 0, central), unit)


def parse_errors(cell: str, value: float) -> tuple[list[Error], str]:
    """Return the errors in a cell that holds no value, and their unit.

    The unit is "%" if all are percentages of `value`. A lone number keeps its sign.
    """
    text = _normalised(cell)
    terms, position = _terms(_TERM, text, 0)
    if terms:
        power, unit = _ending(text[position:], _ERROR_FORMS)
        if power is None and unit != "%":
            is_relative = all(term.plus.is_percent for term in terms)
            return _errors(terms, 0, value), "%" if is_relative else unit
    elif text[:1] != "(" and (found := _VALUE.match(text)):
        power, unit = _ending(text[found.end() :], _ERROR_FORMS)
        size = _number(found["size"])._replace(is_percent=unit == "%").scaled(0, value)
        if power is None:
            size = -size if found["sign"] == "-" else size
            return [Error(size, size)], unit
    raise InputError(_ERROR_FORMS)


def is_quantity(cell: str) -> bool:
    """Return whether a cell holds a value or errors, in any notation, even if mistyped."""
    if PLAIN_NUMBER.fullmatch(cell):
        return True
    if len(cell) > MAX_CELL_LENGTH or cell[:1].isalpha():
        return False
    text = _normalised(cell).replace(",", ".").lstrip("<>≤≥~≈( ")
    if _NEARLY_A_NUMBER.match(text):
        return True
    found = _TERM.match(text) or _VALUE.match(text)
    rest = text[found.end() :] if found else ""
    return bool(found and (_ENDING.fullmatch(rest.rstrip(")")) or has_errors(text)))


def has_errors(cell: str) -> bool:
    """Return whether a cell begins with a value and an error."""
    if len(cell) > MAX_CELL_LENGTH or cell[:1].isalpha():
        return False
    text = _normalised(cell).replace(",", ".").removeprefix("(")
    found = _VALUE.match(text)
    return bool(found and (_CONCISE.match(text, found.end()) or _TERM.match(text, found.end())))


def _normalised(cell: str) -> str:
    if len(cell) > MAX_CELL_LENGTH:
        raise InputError(f"a number with its errors has {MAX_CELL_LENGTH} characters at most")
    text = " ".join((cell if cell.isascii() else cell.translate(_CHARACTERS)).split())
    if re.search(r"[\\$~^_{*×xX·⋅]|\+ ?/? ?-", text):
        for pattern, replacement in _SPELLINGS:
            text = pattern.sub(replacement, text)
        text = " ".join(text.split())
        text = _POWER.sub(lambda x: f" e{x[x.lastindex or 0].translate(_SUPERSCRIPTS)}", text)
        text = " ".join(_SCRIPTS.sub(" ", text).replace("{", "").replace("}", "").split())
    return text


def _number(text: str) -> _Number:
    digits, _, exponent = text.rstrip("%").replace(" ", "").lower().replace("d", "e").partition("e")
    power = int(exponent) if exponent else None
    return _Number(digits, power, text.endswith("%"), " " not in text)


def _terms(pattern: re.Pattern[str], text: str, position: int) -> tuple[list[_Term], int]:
    terms: list[_Term] = []
    while found := pattern.match(text, position):
        parts, position = found.groupdict(), found.end()
        plus = _number(parts["both"] or parts["plus"] or parts["up"])
        minus = plus if parts["both"] else _number(parts["minus"] or parts["down"])
        if plus.is_percent != minus.is_percent:
            raise InputError('only one side has a "%"; give it to both, or to neither')
        terms.append(_Term(plus, minus, (parts["bracketed"] or parts["bare"] or "").strip()))
    labels = [term.label for term in terms if term.label]
    if len(labels) == 1 and not _LABEL_WORDS & set(re.findall(r"\w+", labels[0].lower())):
        raise InputError(f'"({labels[0]})" is no known kind of error; use (stat) or (syst)')
    return terms, position


def _ending(text: str, remedy: str = _FORMS) -> tuple[int | None, str]:
    """Return a power of ten and a unit."""
    if not (found := _ENDING.fullmatch(text)):
        raise InputError(remedy)
    power = int(found["exponent"].strip()[1:]) if found["exponent"] else None
    return power, (found["unit"] or "").strip()


def _in_full(error: _Number, value: _Number) -> _Number:
    """An error in brackets counts in the value's last digit, unless it has a decimal point."""
    if error.is_percent:
        return error
    if "." not in error.digits:
        return error._replace(exponent=(value.exponent or 0) - value.decimals)
    if error.decimals != value.decimals and not error.digits.startswith(("0.", ".")):
        raise InputError(f"({error.digits}) may or may not count in the last digit; use ±")
    return error._replace(exponent=value.exponent)


def _require_plain_meaning(
    value: _Number, terms: list[_Term], *, has_concise: bool, is_bracketed: bool
) -> None:
    """Refuse the forms in which a closing power or "%" may also belong to the value."""
    sizes = [x for term in terms for x in term.numbers]
    if has_concise and any(
        value.exponent is not None or (value.decimals and not x.decimals)
        for x in sizes
        if not x.is_percent
    ):
        raise InputError("it mixes errors in brackets with others; write them all one way")
    *others, last = sizes
    if is_bracketed or any(x.exponent is not None or x.is_percent for x in (value, *others)):
        return
    central, last_digit = value.scaled(0), float(f"1e{-value.decimals}")
    size = last.scaled(0, central)
    # A program that prints 1.00012 ± 3e-05 gives the value the digits that its error needs.
    is_printed = last.is_attached and 1 <= float(last.digits) < 10 and last_digit <= size <= central
    if last.exponent and not is_printed:
        raise InputError(
            "the power of ten may or may not apply to the value; write (1.2 ± 0.3)e-5, or give "
            "each number its own"
        )
    if last.is_percent and last.decimals == value.decimals > 0 and size < last_digit:
        raise InputError(
            'the "%" may be its unit, or mark a relative error; write (1.2 ± 0.3)% for a unit, or '
            "give the error its own column"
        )


def _errors(terms: list[_Term], power: int, value: float) -> list[Error]:
    return [
        Error(x.plus.scaled(power, value), x.minus.scaled(power, value), x.label) for x in terms
    ]
