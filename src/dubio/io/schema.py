"""TOML files, checked against a pydantic schema, with each problem as a sentence."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any, TypeVar

import pydantic

from dubio.errors import InputError
from dubio.io.files import MAX_NESTING, File, Readable, opened

_MAX_PROBLEMS_SHOWN = 4
_MAX_WORD = 200
_MEASUREMENT_SUFFIXES = (".csv", ".tsv", ".xlsx", ".yaml", ".yml")
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?|#.*'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?"
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_NESTING}}}")
_LONG_WORD = re.compile(rf"\b\w{{{_MAX_WORD + 1}}}")
_MISPLACED = {
    "study": "this file describes a study; run it with dubio study",
    "combine": "this file holds measurements; run it with dubio combine, or name it as "
    '"data" in a study',
}
_IN_TOML_TERMS = {
    "model_type": "it should be a table",
    "dict_type": "it should be a table",
    "list_type": "it should be a list, in [ ]",
    "string_type": "it should be text, in quotes",
    "string_too_short": "it should not be empty",
    "bool_type": "it should be true or false",
}


class Schema(pydantic.BaseModel):
    """A TOML table in which nothing is converted, ignored or infinite."""

    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False, frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _has_only_known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and (unknown := [k for k in table if k not in cls.model_fields]):
            named = ", ".join(f'"{key:.40}"' for key in unknown[:_MAX_PROBLEMS_SHOWN])
            raise ValueError(f"unknown key {named} (the keys are {', '.join(cls.model_fields)})")
        return table


SchemaT = TypeVar("SchemaT", bound=Schema)


def as_list(entry: Any) -> Any:
    """Take a lone entry for a list of one."""
    return entry if isinstance(entry, list) else [entry]


def load(schema: type[SchemaT], source: Readable, command: str) -> SchemaT:
    """Return the checked contents of a TOML file that was given to `dubio COMMAND`."""
    file = opened(source)
    if file.suffix in _MEASUREMENT_SUFFIXES:
        raise InputError(f"{file}: {_MISPLACED['combine']}")
    return validated(schema, entries_for(command, file), file)


def entries_for(command: str, file: File) -> dict[str, Any]:
    entries = parse_toml(file)
    if (meant_for := command_for(entries)) not in (None, command):
        raise InputError(f"{file}: {_MISPLACED[str(meant_for)]}")
    return entries


def parse_toml(source: Readable) -> dict[str, Any]:
    file = opened(source)
    _require_within_limits(file)
    try:
        return tomllib.loads(file.text)
    except ValueError as problem:
        raise InputError(f"{file}: not valid TOML: {problem}") from None


def _require_within_limits(file: File) -> None:
    """tomllib recurses into brackets, and takes quadratic time over a long dotted key."""
    bare, depth = _TEXT_OR_COMMENT.sub("x", file.text), 0
    for bracket in re.findall(r"[][{}]", bare):
        depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
        if depth > MAX_NESTING:
            break
    if depth > MAX_NESTING or _DEEP_KEY.search(bare):
        raise InputError(f"{file}: nested deeper than the limit of {MAX_NESTING} levels")
    if _LONG_WORD.search(bare):
        raise InputError(f"{file}: a number or key is over {_MAX_WORD} characters, the limit")


def command_for(entries: dict[str, Any]) -> str | None:
    """Return the command that reads a TOML file with these entries, if they show it."""
    if "measurement" in entries or "hepdata" in entries:
        return "combine"
    return "study" if "errors" in entries or "data" in entries else None


def validated(schema: type[SchemaT], entries: dict[str, Any], source: Readable) -> SchemaT:
    try:
        return schema.model_validate(entries)
    except pydantic.ValidationError as failure:
        problems = failure.errors()
    sentences = [_sentence(problem, entries) for problem in problems[:_MAX_PROBLEMS_SHOWN]]
    if len(problems) > len(sentences):
        sentences.append(f"and {len(problems) - len(sentences)} more")
    raise InputError(f"{source}: {'; '.join(sentences)}")


def entry_name(kind: str, index: int, name: object) -> str:
    """Return the words for one table in a list, such as `source 2 ("PDF")`."""
    return f"{kind} {index + 1}" + (f' ("{name:.40}")' if name and isinstance(name, str) else "")


def refuse_repeats(file: Readable, kind: str, names: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if first.setdefault(name, index) != index:
            raise InputError(
                f"{file}: {entry_name(kind, index, name)} has the name of {kind} "
                f"{first[name] + 1}; rename one"
            )


def _sentence(problem: Any, entries: dict[str, Any]) -> str:
    path, place, table = problem["loc"], "", entries
    if len(path) > 1 and isinstance(path[1], int):
        entry = as_list(entries[path[0]])[path[1]]
        if isinstance(entry, dict) and (path[2:] or problem["type"] == "value_error"):
            place = entry_name(path[0], path[1], entry.get("label", entry.get("name"))) + ": "
            path, table = path[2:], entry
    if problem["type"] == "value_error":
        return place + (f'"{path[0]}": ' if path else "") + str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return place + (f'"{path[0]}": ' if len(path) > 1 else "") + f'"{path[-1]}" is missing'
    remedy = _IN_TOML_TERMS.get(problem["type"], problem["msg"].replace("Input ", "it "))
    is_part = len(path) > 1 and (isinstance(path[1], int) or table[path[0]] is not problem["input"])
    return f'{place}"{path[0]}" {"has" if is_part else "is"} {problem["input"]!r:.40}: {remedy}'
