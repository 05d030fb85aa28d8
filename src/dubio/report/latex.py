"""Sections' tables as LaTeX that needs no package, and in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable

from pylatexenc import latexencode

from dubio.report.sections import Section
from dubio.report.text import printable

_NUMBER = r"\d+(?:\.\d+)?"
_QUANTITY = re.compile(
    rf"(?<![\w.])(?P<value>-?{_NUMBER})(?:e(?P<power>[+-]\d+))?"
    rf"(?: ± (?P<error>{_NUMBER})| \+(?P<up>{_NUMBER}) -(?P<down>{_NUMBER}))?"
)
_RAISED, _LOWERED = "[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻]+", "[₀-₋]+"
_OWN_SPELLINGS = {
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",  # two would make a dash
    "ħ": r"\ensuremath{\hbar}",
}


def latex_tables(sections: Iterable[Section]) -> str:
    """Return a `tabular` for each table, and the sentences as comments."""
    blocks = []
    for section in sections:
        remarks = (section.heading, *section.headlines, *section.lines)
        lines = [f"% {printable(x)}" for x in remarks if x]
        if section.titles:
            lines += [
                r"{\renewcommand{\arraystretch}{1.3}%",  # room for unequal errors
                rf"\begin{{tabular}}{{{'l' * len(section.titles)}}}",
                r"\hline",
                _row(map(escaped, section.titles)),
                r"\hline",
                *(_row([escaped(name), *map(_typeset, cells)]) for name, *cells in section.rows),
                r"\hline",
                r"\end{tabular}}",
            ]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def escaped(text: str) -> str:
    r"""Return LaTeX that prints this text. Letters other than Greek are left to the document.

    >>> print(escaped("$m_t$, χ² < 5%"))
    \$m\_t\$, \ensuremath{\chi}\ensuremath{^{2}} \ensuremath{<} 5\%
    """
    return re.sub(f"{_RAISED}|{_LOWERED}|--+|.", _spelt, printable(text))


def _spelt(found: re.Match[str]) -> str:
    text = found[0]
    for pattern, mark in ((_RAISED, "^"), (_LOWERED, "_")):
        if re.fullmatch(pattern, text):
            digits = unicodedata.normalize("NFKC", text).replace("−", "-")
            return rf"\ensuremath{{{mark}{{{digits}}}}}"
    if text != "-" and text[0] in _OWN_SPELLINGS:
        return _OWN_SPELLINGS[text[0]] * len(text)
    if text.isalpha() and not unicodedata.name(text, "").startswith(("GREEK", "SCRIPT", "MICRO")):
        return text
    return latexencode.unicode_to_latex(text, unknown_char_warning=False)


def _row(cells: Iterable[str]) -> str:
    row = " & ".join(cells)
    return "{}" * row.lstrip().startswith(("[", "*")) + row + r" \\"  # \\ would take these


def _typeset(cell: str) -> str:
    """Return one of dubio's own cells, with its numbers as mathematics."""
    parts, end = [], 0
    for found in _QUANTITY.finditer(cell):
        value, power, error, up, down = found.groups()
        value += rf" \times 10^{{{int(power)}}}" if power else ""
        value += rf" \pm {error}" if error else f"^{{+{up}}}_{{-{down}}}" if up else ""
        parts += [escaped(cell[end : found.start()]), f"${value}$"]
        end = found.end()
    return "".join(parts) + escaped(cell[end:])
