"""YAML as lists, mappings and text, checked against a schema that says which text is a number.

YAML 1.1 would read `1e-3` as text, `no` as false and `010` as eight, so no scalar is converted.
"""

import dataclasses
from typing import Any, TypeVar

import pydantic
import yaml

from dubio.errors import InputError
from dubio.io.files import MAX_FILE_BYTES, MAX_NESTING, File

_MAX_EXPANDED = MAX_FILE_BYTES  # characters, with every alias written out
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_IN_YAML_TERMS = {
    "model_type": "it should be a mapping",
    "dict_type": "it should be a mapping",
    "list_type": "it should be a list",
    "string_type": "it should be text",
    "float_parsing": "it should be a number",
    "float_type": "it should be a number",
}


class Entry(pydantic.BaseModel):
    """A YAML mapping in another program's format. A key without a value counts as absent."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False, frozen=True, extra="allow")


EntryT = TypeVar("EntryT", bound=Entry)


@dataclasses.dataclass
class _Open:
    """A list or mapping whose end has not yet come."""

    start: Any
    size_before: int
    items: list[Any] = dataclasses.field(default_factory=list)
    depth: int = 1


def parse_yaml(file: File) -> list[Any]:
    """Return the file's documents."""
    try:
        return _built(file)
    except yaml.YAMLError as problem:
        mark = getattr(problem, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        cause = getattr(problem, "problem", None) or " ".join(str(problem).split()[:12])
        raise InputError(f"{place}: not valid YAML: {cause}") from None


def checked(schema: type[EntryT], document: Any, file: File) -> EntryT:
    try:
        return schema.model_validate(document)
    except pydantic.ValidationError as failure:
        problem = failure.errors()[0]
    place = ", ".join(f"entry {x + 1}" if isinstance(x, int) else f'"{x}"' for x in problem["loc"])
    if problem["type"] == "missing":
        raise InputError(f"{file}: {place} is missing")
    if problem["type"] == "value_error":
        raise InputError(f"{file}: {place or 'at the top'}: {problem['ctx']['error']}")
    remedy = _IN_YAML_TERMS.get(problem["type"], problem["msg"].replace("Input ", "it "))
    raise InputError(f"{file}: {place} is {problem['input']!r:.40}; {remedy}")


def _built(file: File) -> list[Any]:
    """Build from the parser's events, so that a limit stops it before the cost is paid."""
    stack, size = [_Open(None, 0)], 0
    anchors: dict[str, tuple[Any, int, int]] = {}
    for event in yaml.parse(file.text, _LOADER):
        start: Any = event
        depth = 0
        if isinstance(event, yaml.ScalarEvent):
            node: Any = None if not event.style and event.value in _NULLS else event.value
            own = 1 + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event, size))
            _require_depth(file, event, len(stack) - 1)
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            start, depth, node = closed.start, closed.depth, closed.items
            own, size = size - closed.size_before + 1, closed.size_before
            if isinstance(event, yaml.MappingEndEvent):
                node = _mapping(file, start, node)
        elif isinstance(event, yaml.AliasEvent):
            if start.anchor not in anchors:
                raise _fault(file, event, f"*{start.anchor:.40} refers to nothing above it")
            node, own, depth = anchors[start.anchor]
            _require_depth(file, event, len(stack) - 1 + depth)
        else:
            continue
        if (size := size + own) > _MAX_EXPANDED:
            limit = _MAX_EXPANDED // 2**20
            raise _fault(
                file, event, f"with its aliases written out, over the limit of {limit} MiB"
            )
        if start.anchor:
            anchors[start.anchor] = node, own, depth
        stack[-1].items.append(node)
        stack[-1].depth = max(stack[-1].depth, depth + 1)
    return [document for document in stack[0].items if document is not None]


def _mapping(file: File, start: Any, items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, entry in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str) or key in mapping:
            raise _fault(file, start, f"the key {key!r:.40} is repeated here, or is not a name")
        if entry is None and key[:1].isdigit():
            raise _fault(file, start, f"a decimal comma splits off {key!r:.40}; use a point")
        mapping[key] = entry
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise _fault(file, start, "<< needs a mapping to merge")
        for key, entry in other.items():
            mapping.setdefault(key, entry)
    return {key: entry for key, entry in mapping.items() if entry is not None}


def _require_depth(file: File, event: Any, depth: int) -> None:
    if depth > MAX_NESTING:
        raise _fault(file, event, f"nested deeper than the limit of {MAX_NESTING} levels")


def _fault(file: File, event: Any, cause: str) -> InputError:
    return InputError(f"{file}, line {event.start_mark.line + 1}: {cause}")
