"""The CSV tables of the inputs, checked row by row."""

import dataclasses
import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from dubio.errors import InputError
from dubio.io.files import opened
from dubio.io.table import Table, parse_table
from dubio.solar.physics import MAX_ENERGY

PERCENT = "_percent"
MAX_RATES, MAX_BINS, MAX_SYSTEMATICS, MAX_POINTS = 12, 48, 12, 10_000
_REMARKS = ("note", "notes", "comment", "reference")
_LARGEST_RATIO = 3.0  # far above it are percentages or counts
_RANGE = 1e30  # far from overflow, even when squared and multiplied


@dataclasses.dataclass(frozen=True)
class Columns:
    table: Table
    numbers: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.numbers[name]

    def texts(self, name: str) -> list[str]:
        return [row.cells[name] for row in self.table.rows]

    def require(self, name: str, is_valid: Collection[bool], remedy: str) -> None:
        for row, is_fine in zip(self.table.rows, is_valid, strict=True):
            if not is_fine:
                found = f"{row.cells[name]!r:.40}" if row.cells[name] else "empty"
                raise InputError(f'{row.place}: "{name}" is {found}; {remedy}')


def read_curve(path: Path, may_end_in_zeros: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return rising energies and their values, all positive but for a spectrum's endpoint."""
    found = _read(path, ["energy", "value"], MAX_POINTS)
    energies, values = found["energy"], found["value"]
    found.require("energy", _is_first(energies.tolist()), "an earlier row has that energy")
    is_spare = (values == 0) & may_end_in_zeros
    if (values > 0).any():
        is_spare &= (energies < energies[values > 0].min()) | (
            energies > energies[values > 0].max()
        )
    found.require("value", (values > 0) | is_spare, "give a positive number, or remove the row")
    found.require("energy", (energies > 0) | is_spare, "give a positive energy in MeV")
    if np.sum(~is_spare) < 2:
        raise InputError(f"{path}: give at least two rows with positive values")
    if may_end_in_zeros:
        is_spare &= energies != energies.min(
            where=energies > energies[~is_spare].max(), initial=np.inf
        )
        is_within = (energies <= MAX_ENERGY) | is_spare
        found.require("energy", is_within, f"give it in MeV, and {MAX_ENERGY:g} at most")
    order = [i for i in np.argsort(energies) if not is_spare[i]]
    return energies[order], values[order]


def read_rates(path: Path, targets: Collection[str]) -> Columns:
    found = _read(path, ["label", "target", "value", "stat", "syst"], MAX_RATES)
    labels = found.texts("label")
    found.require("label", [bool(x) for x in labels], "name the experiment")
    found.require("label", _is_first(labels), "an earlier row has that label")
    is_known = [x.casefold() in map(str.casefold, targets) for x in found.texts("target")]
    found.require("target", is_known, f"choose from {', '.join(targets)}")
    found.require("stat", found["stat"] > 0, "give a positive error")
    found.require("syst", found["syst"] >= 0, "give a positive error, or 0")
    return found


def read_bins(path: Path) -> Columns:
    found = _read(path, ["low", "high", "value", "stat"], MAX_BINS, has_percents=True)
    low, high = found["low"], found["high"]
    found.require("low", (low > 0) & (low < MAX_ENERGY), f"give 0 to {MAX_ENERGY:g} MeV")
    found.require("high", high > low, 'give an energy above "low"')
    is_apart = np.ones(len(low), bool)
    for below, above in itertools.pairwise(np.argsort(low, kind="stable")):
        is_apart[above] = low[above] >= high[below]
    found.require("low", is_apart, "this bin overlaps another")
    found.require("stat", found["stat"] > 0, "give a positive error")
    is_ratio = np.abs(found["value"]) < _LARGEST_RATIO + 5 * found["stat"]
    found.require("value", is_ratio, "give the ratio to the solar model's rate, such as 0.45")
    return found


def _read(path: Path, needed: list[str], most_rows: int, has_percents: bool = False) -> Columns:
    file = opened(path)
    if not any("value" in line.partition("#")[0].lower() for line in file.text.splitlines()):
        raise InputError(f"{path}: no header; put the line {','.join(needed)} above the rows")
    table = parse_table(file)
    percents = [x for x in table.columns if has_percents and x.endswith(PERCENT)]
    expected = f"the columns are {', '.join(needed)}"
    expected += f", and systematic errors whose names end in {PERCENT}" * has_percents
    if missing := [x for x in needed if x not in table.columns]:
        raise InputError(f'{table.header_place}: no column "{missing[0]}"; {expected}')
    # Other columns are remarks, unless they hold numbers, which would then silently not count.
    others = [x for x in table.columns if x not in (*needed, *percents, *_REMARKS)]
    if unknown := [x for x in others if any(re.match(r"\W*\d", y.cells[x]) for y in table.rows)]:
        raise InputError(f'{table.header_place}: unknown column "{unknown[0]:.40}"; {expected}')
    if len(percents) > MAX_SYSTEMATICS:
        raise InputError(
            f"{table.header_place}: {len(percents)} systematics; the limit is {MAX_SYSTEMATICS}"
        )
    if not 1 <= len(table.rows) <= most_rows:
        raise InputError(f"{path}: {len(table.rows)} rows; give 1 to {most_rows:,}")
    numbers = table.numbers([x for x in needed if x not in ("label", "target")] + percents)
    found = Columns(table, {name: np.array(x) for name, x in numbers.items()})
    for name, column in found.numbers.items():
        found.require(name, np.abs(column) < _RANGE, "look for a misplaced exponent")
    return found


def _is_first(entries: list[str] | list[float]) -> list[bool]:
    first = {entry: index for index, entry in reversed(list(enumerate(entries)))}
    return [first[entry] == index for index, entry in enumerate(entries)]
