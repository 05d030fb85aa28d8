"""Verbs that a higher layer extends to its own kind of model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Verb = TypeVar("Verb", bound=Callable[..., Any])


def extensible(verb: Verb) -> Verb:
    """Dispatch on the type of the argument `model`, wherever and however it is passed."""
    position = list(inspect.signature(verb).parameters).index("model")
    versions = functools.singledispatch(verb)

    @functools.wraps(verb)
    def dispatching(*arguments: Any, **keywords: Any) -> Any:
        model = arguments[position] if position < len(arguments) else keywords.get("model")
        return versions.dispatch(type(model))(*arguments, **keywords)

    vars(dispatching)["register"] = versions.register
    return cast(Verb, dispatching)


def extend(verb: Callable[..., Any], kind: type, version: Callable[..., Any]) -> None:
    """Make an `extensible` verb call `version` for a model of this kind."""
    vars(verb)["register"](kind, version)
