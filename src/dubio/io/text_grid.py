"""A table in a text file, with a delimiter or with spaces between its columns."""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from dubio.errors import InputError
from dubio.io import spaced
from dubio.io.files import File
from dubio.io.grid import (
    MAX_HEADER_ROW,
    Grid,
    Limits,
    Record,
    grid_of,
    header_score,
    holds_a_measurement,
    require_title,
    title_of,
)
from dubio.io.notation import has_errors, is_quantity

_Line = tuple[int, str]
_DELIMITERS = ";\t,|"  # by preference: a name may hold a comma
_SPACING = re.compile(r"(?<=[,|])[ \t]++|[ \t]++(?=[,|]|$)|^[ \t]++(?=[^\t]*,)")
_SNIFFED_LENGTH = 500
_MAX_LINE_LENGTH = 50_000
_SPLIT_NUMBER = {",": r"[0-9],[0-9]++(?!\.)", "": r"^\W*+[0-9.]++ [0-9]"}  # by delimiter
# As Markdown draws them.
_RULE = re.compile(r"\s*+(?:```\w*+|(?:[ |:+]*+[-=─]{2}|\|[ :]*+-)[-=─ |:+]*+)\s*+")


def text_grid(file: File, limits: Limits) -> Grid:
    prefix, lines = f"{file}, line", _lines(file)
    top: list[_Line] = []
    rows = 0
    for line in lines:
        top.append(line)
        if (rows := rows + (not _is_comment(line[1]))) == MAX_HEADER_ROW:
            break
    start, heading = _heading(top)
    if start is None:
        raise InputError(
            f'{file}: no header with a "value" column; begin with the line label,value,error'
        )
    delimiter = _delimiter(heading)
    body = _uncommented(itertools.chain(top[start + 1 :], lines), prefix, delimiter)
    first = next(body, None)
    body = itertools.chain([first] if first else [], body)
    names = _cells(heading, delimiter)
    if not delimiter and first:
        names = spaced.names(heading, first[1])
    header = Record(top[max(start, 0)][0], names)
    titles = [line for line in top[: max(start, 0)] if not _is_comment(line[1])]
    for number, title in titles:
        require_title(prefix, Record(number, _roughly_split(title, delimiter)), header)
    if delimiter:
        records = _delimited(body, delimiter, prefix)
    else:
        records = spaced.records(body, heading, names, prefix)
    table = grid_of(prefix, header, records, delimiter or " ", limits)
    above = (_cells(x, delimiter) if delimiter else [" ".join(x.split())] for _, x in titles)
    return dataclasses.replace(table, title=title_of(above))


def _lines(file: File) -> Iterator[_Line]:
    for number, line in enumerate(io.StringIO(file.text, newline=None), 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise InputError(
                f"{file}, line {number}: over {_MAX_LINE_LENGTH} characters, the limit"
            )
        if not line.isspace() and not _RULE.fullmatch(line):
            yield number, line


def _heading(top: list[_Line]) -> tuple[int | None, str]:
    """Return the header's position and text. It may be a comment, as NumPy writes it."""
    rows = [(i, line) for i, (_, line) in enumerate(top) if not _is_comment(line)]
    if not rows:
        return None, ""
    first, line = rows[0]
    comments = [(i, top[i][1].lstrip().lstrip("# ")) for i in range(first)[::-1][:MAX_HEADER_ROW]]
    for candidates, least in ((rows, 0), (comments, 1)):
        scored = [(_score(text), i, text) for i, text in candidates]
        score, index, text = max(scored, key=lambda x: x[0], default=(0, 0, ""))
        if score > least or (score == least > 0 and len(_cells(text, _delimiter(text))) == 2):
            return index, text
    return (first - 1, implied) if (implied := _implied_heading(line)) else (None, "")


def _implied_heading(line: str) -> str:
    """Rows need no header if each is a value with its errors, alone or after a label."""
    delimiter = _delimiter(line)
    cells = _cells(line, delimiter) if delimiter else spaced.label_and_value(line)
    pattern = _SPLIT_NUMBER.get(delimiter)
    may_be_one_number = pattern and re.search(pattern, line)
    if len(cells) not in (1, 2) or not has_errors(cells[-1]) or may_be_one_number:
        return ""
    return (delimiter or " ").join(["label", "value"][-len(cells) :])


def _score(line: str) -> float:
    if holds_a_measurement(_roughly_split(line, ",")):
        return 0
    delimiter = _delimiter(line)
    if delimiter:
        return header_score(_cells(line, delimiter))
    return max(header_score(names) for names in spaced.possible_names(line))


def _delimiter(line: str) -> str:
    """Return the delimiter, or "" if there is none."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    with contextlib.suppress(csv.Error):
        return sniffer.sniff(_SPACING.sub("", line[:_SNIFFED_LENGTH]), _DELIMITERS).delimiter
    return ""


def _cells(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return spaced.possible_names(line)[-1]
    with contextlib.suppress(InputError):
        return next(_delimited([(0, line)], delimiter, "")).cells
    return []


def _roughly_split(line: str, delimiter: str) -> list[str]:
    return re.split(f"[{_DELIMITERS}]", line) if delimiter else spaced.words(line)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _uncommented(lines: Iterable[_Line], prefix: str, delimiter: str) -> Iterator[_Line]:
    for number, line in lines:
        if "#" in line:
            if re.match(r"\s*#[^\s#]", line) and holds_a_measurement(
                _roughly_split(line, delimiter)
            ):
                raise InputError(
                    f'{prefix} {number}: a comment, or a label that starts with "#"? '
                    'Put a space after the "#" of a comment, or quote the label'
                )
            if _is_comment(line):
                continue
            row, _, comment = line.partition(" # ")
            is_whole = not row.count('"') % 2 and not re.search(r"[,;\t|]\s*+[-+±.]?[0-9]", comment)
            last = row.rpartition(delimiter)[2].strip() if delimiter else ""  # not "Lab # 1"
            is_whole = is_whole and (not last or last.endswith('"') or is_quantity(last))
            if comment and is_whole and holds_a_measurement(_roughly_split(row, delimiter)):
                line = row + "\n"
        yield number, line


def _delimited(lines: Iterable[_Line], delimiter: str, prefix: str) -> Iterator[Record]:
    numbers: list[int] = []  # of the lines in the present row

    def tidied() -> Iterator[str]:
        for number, line in lines:
            if numbers and holds_a_measurement(_roughly_split(line.partition('"')[0], delimiter)):
                raise csv.Error("a quoted cell runs over the next rows")
            numbers.append(number)
            yield re.sub(r'" ++(?=[,;\t|]|$)', '"', line) if '" ' in line else line

    try:
        for cells in csv.reader(tidied(), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield Record(numbers[0], [" ".join(cell.split()) for cell in cells])
            numbers.clear()
    except csv.Error as problem:
        raise InputError(f"{prefix} {numbers[0]}: {problem}; check its quotation marks") from None
