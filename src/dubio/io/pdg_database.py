"""The measurements that the Particle Data Group uses, from the SQLite file of its `pdg` package.

A few queries read in a moment what takes the package's own interface half a minute.
"""

import collections
import contextlib
import functools
import importlib.util
import math
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dubio.errors import InputError
from dubio.io.contents import DEFAULT_EPSILON, Contents, Quoted, Sides, shortened
from dubio.io.files import PDG_PREFIX
from dubio.io.notation import parse_quantity

_named = functools.partial(shortened, most=8)
_AVERAGE = "AC"  # the type of a summary value that is a weighted average
_MANY = f"""
    SELECT pdgid FROM pdgmeasurement AS m
    JOIN pdgmeasurement_values AS v ON v.pdgmeasurement_id = m.id
    WHERE v.sort = 1 AND used_in_average
        AND pdgid IN (SELECT pdgid FROM pdgdata WHERE value_type = '{_AVERAGE}')
    GROUP BY pdgid HAVING count(*) > 1 ORDER BY min(pdgid_id)"""
# The first column of a listing holds its quantity.
_ENTRIES = """
    SELECT v.*, trim(document_id) AS document, (
        SELECT group_concat(text, ' ') FROM pdgmeasurement_footnote AS link
        JOIN pdgfootnote ON pdgfootnote.id = link.pdgfootnote_id
        WHERE link.pdgmeasurement_id = m.id AND v.used_in_average
    ) AS footnotes, (
        SELECT group_concat(column_name, ', ') FROM pdgmeasurement_values AS other
        WHERE other.pdgmeasurement_id = m.id AND other.sort > 1 AND other.column_name != ''
    ) AS other_columns
    FROM pdgmeasurement AS m JOIN pdgreference AS r ON r.id = m.pdgreference_id
    JOIN pdgmeasurement_values AS v ON v.pdgmeasurement_id = m.id AND v.sort = 1
    WHERE m.pdgid_id = ? ORDER BY m.sort"""
_HEADINGS = """
    WITH RECURSIVE above AS (
        SELECT description, parent_id FROM pdgid WHERE id = ? UNION
        SELECT x.description, x.parent_id FROM pdgid AS x JOIN above ON x.id = above.parent_id
    ) SELECT description FROM above"""
_RELATED = """
    SELECT pdgid, description FROM pdgid
    WHERE (parent_id = :id OR id IN (SELECT target_id FROM pdgid_map WHERE source_id = :id))
        AND id IN (SELECT pdgid_id FROM pdgmeasurement) ORDER BY sort"""

_RESCALED = re.compile(r"our\s+(shown\s+)?best")
_NOT_SPLIT = re.compile(r"first\s+(error|uncertainty)\s+is\s+(their|the)\s+(total\s+)?experiment")


class Stored(NamedTuple):
    """The PDG's own average, unrounded. The errors are already scaled."""

    value: float
    upper_error: float
    lower_error: float
    scale_factor: float


class Listing(NamedTuple):
    contents: Contents  # its caveats are those particular to it
    stored: Stored | None


def read_pdg(source: str) -> Contents:
    """Return the measurements that the PDG uses for a quantity, such as `pdg:S017T`."""
    name = source.removeprefix(PDG_PREFIX).strip().upper()
    with _database(source) as database:
        contents = _listing(database, name).contents
        contents.caveats.extend(_general_caveats(database))
    return contents


def read_review() -> tuple[dict[str, Listing], list[str]]:
    """Return every stored average of two or more entries, and the caveats that they share."""
    with _database("pdg") as database:
        names = [name for (name,) in database.execute(_MANY)]
        listings = {name: _listing(database, name) for name in names}
        scope = "Quantities with one entry, or with no weighted average by the PDG, are left out."
        return listings, [scope, *_general_caveats(database)]


@contextlib.contextmanager
def _database(source: str) -> Iterator[sqlite3.Connection]:
    package = importlib.util.find_spec("pdg")
    path = Path(package.origin).with_name("pdg.sqlite") if package and package.origin else None
    if path is None or not path.is_file():
        raise InputError(f'{source}: the package "pdg" is missing; run pip install "dubio[pdg]"')
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.row_factory = sqlite3.Row
            yield database
    except (sqlite3.Error, IndexError) as problem:
        raise InputError(
            f'{source}: cannot read {path} ({problem}); run pip install "pdg==2026.0"'
        ) from None


def _general_caveats(database: sqlite3.Connection) -> list[str]:
    facts = dict(database.execute("SELECT name, value FROM pdginfo"))
    return [
        "The measurements are taken as independent; the database holds no correlations.",
        f"Data: {re.sub('</?i>', '', facts['citation'])}; {facts['license']}.",
    ]


def _listing(database: sqlite3.Connection, name: str) -> Listing:
    source = PDG_PREFIX + name
    item = database.execute("SELECT * FROM pdgid WHERE pdgid = ?", (name,)).fetchone()
    if item is None:
        raise InputError(
            f"{source}: no such identifier; give one like pdg:S017T, as in pdgLive's addresses. "
            "dubio averages pdg --csv FILE lists those with an average"
        )
    entries = database.execute(_ENTRIES, (item["id"],)).fetchall()
    summaries = database.execute(
        "SELECT * FROM pdgdata WHERE pdgid_id = ? ORDER BY value_type != ?, sort",
        (item["id"], _AVERAGE),
    ).fetchall()
    summary = summaries[0] if summaries else None
    rows, used, left_out = [], [], collections.defaultdict(list)
    for entry, label in zip(entries, _labels(entries), strict=True):
        if not entry["used_in_average"]:
            left_out["Listed, but not used by the PDG"].append(label)
        elif row := _quoted(entry, f"{source}, {label}", label, summary):
            rows.append(row)
            used.append(entry)
        else:
            text = " ".join(entry["value_text"].split()) or "blank"
            left_out["Left out, as no real value with an error"].append(f"{label} ({text})")
    title = _title(database, item)
    caveats = [f"{reason}: {_named(labels)}." for reason, labels in left_out.items()]
    if not rows:
        related = database.execute(_RELATED, {"id": item["id"]})
        others = [f"{PDG_PREFIX}{x} ({description.strip()})" for x, description in related]
        advice = [*caveats, *[f"Try {_named(others)}."] * bool(others)]
        raise InputError(" ".join([f"{source}: {title} has no measurement to average.", *advice]))
    caveats = [*_summary_caveats(summary), *caveats, *_entry_caveats(rows, used)]
    contents = Contents(rows, title=title, unit=used[0]["unit_text"] or "", caveats=caveats)
    if summary is None or summary["value_type"] != _AVERAGE:
        return Listing(contents, None)
    numbers = [summary[x] for x in ("value", "error_positive", "error_negative")]
    return Listing(contents, Stored._make([*numbers, summary["scale_factor"] or 1.0]))


def _title(database: sqlite3.Connection, item: sqlite3.Row) -> str:
    """A description such as "CHARGED ONLY" means little without the headings above it."""
    title = " ".join(item["description"].split())
    headings = database.execute(_HEADINGS, (item["parent_id"],)).fetchall()
    for (heading,) in headings:
        if headings[-1][0] not in title and "-->" not in title:  # it names no particle yet
            title = f"{' '.join(heading.split())}: {title}"
    return title


def _labels(entries: list[sqlite3.Row]) -> Iterator[str]:
    """Number a paper's further entries."""
    seen: collections.Counter[str] = collections.Counter()
    for entry in entries:
        seen[paper := entry["document"]] += 1
        yield paper if seen[paper] == 1 else f"{paper} ({seen[paper]})"


def _quoted(
    entry: sqlite3.Row, place: str, label: str, summary: sqlite3.Row | None
) -> Quoted | None:
    numbers = None if entry["limit_type"] else _stored_numbers(entry) or _printed_numbers(entry)
    if numbers is None:
        return None
    # The heading of a nameless column held its power of ten, which the summary still shows.
    is_bare = not entry["column_name"] and not entry["display_power_of_ten"]
    factor = 10.0 ** summary["display_power_of_ten"] if is_bare and summary else 1.0
    value, parts = numbers[0] * factor, [Sides(x * factor, y * factor) for x, y in numbers[1]]
    if not all(total := _in_quadrature(parts)):
        return None
    if len(parts) == 1 or _NOT_SPLIT.search(entry["footnotes"] or ""):
        errors = {"error": total}
    else:
        errors = {"stat": parts[0], "syst": _in_quadrature(parts[1:])}
    return Quoted(place, label, value, errors, DEFAULT_EPSILON, "")


def _stored_numbers(entry: sqlite3.Row) -> tuple[float, list[Sides]] | None:
    if entry["value"] is None or entry["error_positive"] is None:
        return None
    kinds = ("",) if entry["stat_error_positive"] is None else ("stat_", "syst_")
    return entry["value"], [
        Sides(entry[f"{x}error_positive"], entry[f"{x}error_negative"]) for x in kinds
    ]


def _printed_numbers(entry: sqlite3.Row) -> tuple[float, list[Sides]] | None:
    """The database holds some entries, such as those with three errors, as text alone."""
    try:
        value, errors, rest = parse_quantity(entry["value_text"])
    except InputError:
        return None
    return (value, [Sides(x.plus, x.minus) for x in errors]) if errors and not rest else None


def _in_quadrature(parts: list[Sides]) -> Sides:
    return Sides(*(math.hypot(*side) for side in zip(*parts, strict=True)))


def _summary_caveats(summary: sqlite3.Row | None) -> Iterator[str]:
    if summary is None or summary["value_type"] != _AVERAGE:
        yield (
            "The PDG gives no weighted average of these. They may be correlated, or measure "
            "different things; read its listing."
        )
    if summary is not None and summary["value_text"]:
        printed = summary["value_text"].replace(" +-", "+-").replace("+-", " ± ")
        printed = " ".join(f"{printed} {summary['unit_text']}".split())
        kind = "average" if summary["value_type"] == _AVERAGE else "value"
        yield f"The PDG's own {kind} is {printed}."


def _entry_caveats(rows: list[Quoted], used: list[sqlite3.Row]) -> Iterator[str]:
    def labels_with(pattern: re.Pattern[str]) -> list[str]:
        pairs = zip(rows, used, strict=True)
        return [row.label for row, entry in pairs if pattern.search(entry["footnotes"] or "")]

    if rescaled := labels_with(_RESCALED):
        yield (
            "Rescaled by the PDG with another of its values, whose error they may share: "
            f"{_named(rescaled)}."
        )
    if whole := labels_with(_NOT_SPLIT):
        yield (
            "Their errors are added and doubted whole, as the first is the experiment's total: "
            f"{_named(whole)}."
        )
    if others := next(filter(None, (entry["other_columns"] for entry in used)), None):
        yield f"Only the column {used[0]['column_name'] or 'of values'} is read, not {others}."
