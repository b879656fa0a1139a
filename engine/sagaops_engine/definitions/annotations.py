"""Reads a function's annotations, and turns them into pydantic validators."""

import inspect
import operator
import sys
import typing
from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace, UnionType
from typing import Any, NotRequired, Required, get_args, get_origin

from sagaops_engine.errors import PayloadError


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, but an annotation may name what is defined later, or only for type checking."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def resolve(annotation: Any, module_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """The annotation with its strings and forward references evaluated. Raises whatever evaluating them does."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, module_names, local_names, include_extras=True)["value"]


def unresolved(subject: str, error: Exception) -> PayloadError:
    """For an error from `resolve` or `validator_for`. `subject` names the annotation, and begins the message."""
    problem = str(error).partition("\n")[0]
    return PayloadError(
        f"{subject} cannot be resolved ({problem}). Import the type at run time, not only for type checking."
    )


def validator_for(annotation: Any) -> Any:
    """Raises NameError for a name that is missing at any depth, or PydanticUserError if JSON cannot fill the type."""
    from pydantic import TypeAdapter

    from sagaops_engine.values.models import require_defined

    validator = TypeAdapter(annotation if sys.version_info >= (3, 12) else _with_new_typed_dicts(annotation))
    require_defined(validator)
    return validator


def _with_new_typed_dicts(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """On Python 3.11 pydantic takes only the TypedDict of typing_extensions, so those of `typing` are made anew."""
    import typing_extensions

    if typing.is_typeddict(annotation) and annotation not in enclosing:
        fields = {}
        for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
            # `__required_keys__` misses a Required or NotRequired that was written in a string.
            is_marked = get_origin(hint) in (Required, NotRequired)
            marker: Any = Required if name in annotation.__required_keys__ else NotRequired
            fields[name] = _with_new_typed_dicts(hint if is_marked else marker[hint], (*enclosing, annotation))
        return typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[operator]
    origin, old = get_origin(annotation), get_args(annotation)
    new = tuple(_with_new_typed_dicts(each, enclosing) for each in old)
    if new == old:
        return annotation
    return reduce(operator.or_, new) if origin is UnionType else origin[new if new[1:] else new[0]]
