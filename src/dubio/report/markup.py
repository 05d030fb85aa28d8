"""Sections as HTML. It is built as a tree, so no text can become markup."""

import base64
import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, tostring

from dubio.report.sections import Section
from dubio.report.text import printable

_NO_FORMULAE = "tex2jax_ignore mathjax_ignore"  # notebooks would typeset a label's $…$
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 54rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2, summary { font-size: 1.1rem; font-weight: bold; margin: 2rem 0 0.5rem }
summary { cursor: pointer }
p { margin: 0.3rem 0 }
strong { font-size: 1.6rem; color: #005a8c }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 1.2rem 0.2rem 0; vertical-align: top; border-bottom: 1px solid #e2e2e2 }
thead th { border-bottom: 1px solid #1a1a1a; vertical-align: bottom }
tbody th { font-weight: normal; min-width: 8rem; max-width: 22rem }
figure { margin: 1rem 0 2rem }
figcaption { font-size: 0.9rem; color: #555 }
img { max-width: 100% }
@media print { figure, tr { break-inside: avoid } h2 { break-after: avoid } }
"""


def for_notebook(sections: Iterable[Section]) -> str:
    root = Element("div", {"class": _NO_FORMULAE})
    for section in sections:
        _fill(SubElement(root, "div"), section)
    return tostring(root, "unicode", method="html")


def page(title: str, parts: Iterable[Element]) -> str:
    """Return a page that needs no other file, and runs no script."""
    root = Element("html", lang="en")
    head, body = SubElement(root, "head"), SubElement(root, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _text(head, "title", title)
    SubElement(head, "style").text = _STYLE
    _text(body, "h1", title)
    body.extend(parts)
    return f"<!DOCTYPE html>\n{tostring(root, 'unicode', method='html')}\n"


def part(section: Section, is_folded: bool = False) -> Element:
    root = Element("details" if is_folded else "section")
    if section.heading:
        _text(root, "summary" if is_folded else "h2", section.heading)
    _fill(root, section)
    return root


def picture(svg: bytes, caption: str) -> Element:
    root = Element("figure")
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    SubElement(root, "img", src=source, alt=printable(caption))
    _text(root, "figcaption", caption)
    return root


def _fill(root: Element, section: Section) -> None:
    for line in section.headlines:
        _text(SubElement(root, "p"), "strong", line)
    for line in section.lines:
        _text(root, "p", line)
    if not section.titles:
        return
    table = SubElement(SubElement(root, "div", style="overflow-x:auto"), "table")
    header, body = SubElement(SubElement(table, "thead"), "tr"), SubElement(table, "tbody")
    for title in section.titles:
        _text(header, "th", title, scope="col", style="text-align:left")
    for name, *cells in section.rows:
        row = SubElement(body, "tr")
        _text(row, "th", name, scope="row", style="text-align:left")
        for cell in cells:
            is_number = not re.search("[a-z]{2}|, ", cell)  # only prose and lists may wrap
            _text(row, "td", cell, style="text-align:left" + ";white-space:nowrap" * is_number)


def _text(parent: Element, tag: str, text: str, **attributes: str) -> None:
    SubElement(parent, tag, attributes).text = printable(text)
