"""Which column of a table holds what. No column that could be an error goes unused."""

import dataclasses
import re

from dubio.errors import InputError
from dubio.io.column_names import Column, may_be_the_value, names_an_error
from dubio.io.contents import ERROR_KINDS
from dubio.io.grid import NOT_ONE_SIGMA, Grid, is_number, repeated, unnamed
from dubio.io.kinds import SHARED_WORDS, TOTAL_WORDS
from dubio.io.notation import has_errors, is_quantity

_LAW_ROLES = ("epsilon", "dof", "repetitions")
_NOT_STANDARD = re.compile(rf"(?i){NOT_ONE_SIGMA}|\bCI\b|(?-i:[±(] ?U\b)")
_SYST_FIRST = re.compile(r"(?i)sys.*stat")
_SCATTER = re.compile(r"(?i)\b(?:sd|std\W*$|stdev|(?:standard|std)\W*dev)")
_SYMBOL = re.compile(r"(?i:σ|sigma|u)(?: ?[(\[/].*)?")


@dataclasses.dataclass(frozen=True)
class Layout:
    """The positions of a table's columns."""

    value: int
    whole: list[int]  # the total error, or its two sides
    parts: list[int]  # stat and syst
    label: int | None
    group: int | None
    law: int | None  # ε, or what stands for it
    coverage: int | None
    unit: int | None
    unused: list[int]


def layout_of(table: Grid) -> Layout:
    if not any(is_quantity(cells[0]) for cells in table.cells):
        raise InputError(
            f'{table.place(0)}: the row has no number; a unit goes in the header, as in "value '
            '(MeV)", and a comment begins with "# "'
        )
    columns = table.columns
    value = _value_column(table)
    errors = [i for i, x in enumerate(columns) if x.role in ERROR_KINDS and i != value]
    for index in errors:
        _require_error_of(table, columns[index], columns[value])
    unknown = [
        i for i, x in enumerate(columns) if x.role in ("", "candidate", "switch") and i != value
    ]
    texts = [i for i in unknown if _is_text(table, i)]
    _require_complete(table, [columns[index] for index in errors])
    labels = sorted(_having(table, "label"), key=lambda i: columns[i].words != ("label",))
    label = next(iter(labels + texts), None)
    _refuse_doubtful_names(table, value, errors, labels)
    layout = Layout(
        value=value,
        whole=[i for i in errors if columns[i].role == "error"],
        parts=[i for i in errors if columns[i].role != "error"],
        label=label,
        group=_at_most_one(table, "group"),
        law=_at_most_one(table, *_LAW_ROLES),
        coverage=_at_most_one(table, "coverage"),
        unit=_at_most_one(table, "unit"),
        unused=[i for i in texts if i != label],
    )
    _refuse_shifted_cells(table, [*labels[1:], *_having(table, "counter")])
    return layout


def _having(table: Grid, *roles: str) -> list[int]:
    return [index for index, column in enumerate(table.columns) if column.role in roles]


def _at_most_one(table: Grid, *roles: str) -> int | None:
    found = _having(table, *roles)
    if found[1:] and roles == ("group",):  # "quantity" gives way to "group"
        found = [i for i in found if table.columns[i].words == ("group",)] or found
    if found[1:]:
        raise repeated(table, *(table.columns[i] for i in found[:2]))
    return found[0] if found else None


def _first_number(table: Grid, index: int) -> int | None:
    cells = table.cells[index]
    return next((cells.index(x) for x in dict.fromkeys(cells) if x and is_quantity(x)), None)


def _value_column(table: Grid) -> int:
    """Return the column "value" or else the only other one with numbers, such as "mass"."""
    if (named := _at_most_one(table, "value")) is not None:
        return named
    found = [
        i
        for i in _having(table, "", "candidate")
        if may_be_the_value(table.columns[i]) and _first_number(table, i) is not None
    ] or [i for i in _having(table, *ERROR_KINDS) if has_errors(table.cells[i][0])]  # "m ± error"
    symbols = [i for i, x in enumerate(table.columns) if _SYMBOL.fullmatch(x.name[:200])]
    if len(found) == 1 and not table.columns[found[0]].role:
        found = [i for i in symbols if i < found[0]] + found  # σ may be a cross section
    if len(found) != 1:
        choice = " or ".join(f'"{table.columns[i].name}"' for i in found[:5]) or "its column"
        raise InputError(f'{table.header_place}: no "value" column; give that name to {choice}')
    return found[0]


def _require_error_of(table: Grid, error: Column, value: Column) -> None:
    """A name such as "width error" may belong to another quantity."""
    if not {*error.words} <= {*value.words, value.unit.lower(), "y", "value"}:
        raise _unknown(table, error)
    if {*error.source} & SHARED_WORDS:
        raise InputError(
            f'{table.header_place}: "{error.name}" seems shared between rows, but those of a table '
            "are independent; make it a [[source]] in a TOML file, or rename it"
        )


def _refuse_doubtful_names(table: Grid, value: int, errors: list[int], labels: list[int]) -> None:
    name = table.columns[value].name
    is_wide = _NOT_STANDARD.search(name[:200])
    if (is_wide or _SYST_FIRST.search(name[:200])) and any(map(has_errors, table.cells[value])):
        raise InputError(
            f"{table.header_place}: errors beside a value are read as 1σ, stat before syst, unlike "
            f'those of "{name:.60}"; give them columns of their own, such as "U (k=2)"'
        )
    for column in (table.columns[index] for index in errors):
        if column.name.lower() in TOTAL_WORDS and len(errors) == 1:  # a total of what?
            raise _unknown(table, column)
        is_divided = column.coverage or column.is_expanded
        if _NOT_STANDARD.search(column.unit) or (is_wide and not is_divided):
            raise InputError(
                f'{table.header_place}: "{column.name:.60}" seems not to be at 1σ; state its '
                'coverage factor, as in "U (k=2)"'
            )
        if _having(table, "repetitions") and _SCATTER.search(column.name[:200]):
            raise InputError(
                f'{table.header_place}: "{column.name:.60}" may be the scatter of the repetitions; '
                'give the error of their mean, which is that over √n, and call it "error"'
            )
    for index in labels:  # "exp" may be the experimental error
        if table.columns[index].words == ("exp",) and all(map(is_quantity, table.cells[index])):
            raise _unknown(table, table.columns[index])


def _require_complete(table: Grid, errors: list[Column]) -> None:
    by_error: dict[tuple[str, ...], dict[int | None, Column]] = {}
    for column in errors:
        sides = by_error.setdefault((column.role, *column.source), {})
        if (first := sides.setdefault(column.side, column)) is not column:
            raise repeated(table, first, column)
    for key, sides in by_error.items():
        if {*sides} not in ({None}, {0, 1}):
            name = "_".join(key)
            raise InputError(
                f'{table.header_place}: give either "{name}", or "{name}_plus" with "{name}_minus"'
            )
    kinds = [key[0] for key in by_error]
    if ("stat" in kinds) != ("syst" in kinds):
        raise InputError(
            f'{table.header_place}: give "value" with "error", or with "stat" and "syst"'
        )
    if ("syst", "total") in by_error and kinds.count("syst") > 1:
        raise InputError(
            f"{table.header_place}: the total systematic error stands beside its parts, and would "
            "count twice; remove it, or them"
        )


def _unknown(table: Grid, column: Column) -> InputError:
    name = column.name[:60]
    return InputError(
        f"{table.header_place}: unknown column {name!r}, which may hold an error; call it "
        f'"error", "stat" or "syst NAME" if it does, and "note {name}" if it does not'
    )


def _is_text(table: Grid, index: int) -> bool:
    """Return whether an unknown column holds words. Refuse one that could change the result."""
    column, cells = table.columns[index], table.cells[index]
    if not any(cells):
        return False
    if column.role == "switch":
        raise InputError(
            f'{table.header_place}: "{column.name}" seems to select rows, but all are used; remove '
            'the column, and begin unwanted rows with "# "'
        )
    row = _first_number(table, index)
    is_first = not any(x.name for x in table.columns[:index])
    counts = [[str(x) for x in range(i, len(cells) + i)] for i in (0, 1) if is_first]
    if column.words == ("measurement",) and all(map(str.isdigit, cells)):
        return True
    if not column.name and list(cells) in counts:
        return False  # the rows' numbers, as pandas and R write them
    if not column.name and (row is not None or not is_first):
        row = next(i for i, cell in enumerate(cells) if cell) if row is None else row
        raise unnamed(table.place(row), cells[row], table.delimiter)
    if row is not None or names_an_error(column):
        raise _unknown(table, column)
    return True


def _refuse_shifted_cells(table: Grid, counters: list[int]) -> None:
    """An extra delimiter pushes a row's last number into its text, where it would go unseen."""
    for index in [*_having(table, "note", "group"), *counters]:
        cells = table.cells[index]
        distinct = dict.fromkeys(cells)
        numbers = [x for x in distinct if is_number(x) and not (index in counters and x.isdigit())]
        if table.columns[index].role == "group":
            is_repeated = len(numbers) == len(distinct) < len(cells)
            numbers = [] if is_repeated or all(x.isdigit() for x in distinct) else numbers
        if numbers and table.delimiter:
            raise InputError(
                f'{table.place(cells.index(numbers[0]))}: "{table.columns[index].name}" is the '
                f"bare number {numbers[0]:.60}; look for an extra {table.delimiter!r} in the row, "
                "or else add a word to it"
            )
