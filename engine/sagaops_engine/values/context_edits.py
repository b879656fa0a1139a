"""Changes single values of a stored context, by their paths. A decimal, UUID, date or time keeps its type."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias

from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.values import contexts
from sagaops_engine.values.contexts import TypedString
from sagaops_engine.values.documents import MISSING, Document

Path: TypeAlias = tuple[str | int, ...]

_BARE_KEY = r'[^.\[\]"=\s]+'
_STEP = re.compile(rf'(?:^|(?<!^)\.)({_BARE_KEY})|\[([0-9]{{1,9}})\]|\[("(?:[^"\\]|\\.)*")\]')
_MOST_STEPS = 100


def parse_path(text: str) -> Path:
    path, rest = split_path(text) if isinstance(text, str) else ((), "")
    if rest or not path:
        raise InputError(f'{text!r:.60} is not a path. Write one such as address.postcode, items[0].sku or ["a key"].')
    return path


def split_path(text: str) -> tuple[Path, str]:
    """The path that the text begins with, and the rest."""
    path: list[str | int] = []
    position = 0
    with suppress(json.JSONDecodeError):
        while len(path) < _MOST_STEPS and (step := _STEP.match(text, position)):
            key, index, quoted = step.groups()
            path.append(key or (json.loads(quoted) if quoted else int(index)))
            position = step.end()
    return tuple(path), text[position:]


def path_text(path: Path) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and re.fullmatch(_BARE_KEY, step) else f"[{json.dumps(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def value_at(document: Any, path: Path) -> Any:
    """MISSING if there is none."""
    for step in path:
        if isinstance(document, dict) and isinstance(step, str):
            document = document.get(step, MISSING)
        elif isinstance(document, list) and isinstance(step, int) and step < len(document):
            document = document[step]
        else:
            return MISSING
    return document


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The smallest changes that lead from one document to another. MISSING stands for a key that goes."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, MISSING), new.get(key, MISSING), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, (*path, index))
    elif type(old) is not type(new) or old != new:
        yield path, new


def set_value(document: Document, path: Path, value: Any) -> None:
    """In a document that has TypedStrings. Raises InputError, which quotes no value."""
    *above, last = path
    holder, old = value_at(document, tuple(above)), value_at(document, path)
    if old is MISSING and not (isinstance(holder, dict) and isinstance(last, str)):
        raise _no_such_path(document, path)
    holder[last] = _with_types_of(old, value, path)


def remove_value(document: Document, path: Path) -> None:
    if value_at(document, path) is MISSING:
        raise _no_such_path(document, path)
    del value_at(document, path[:-1])[path[-1]]


def _no_such_path(document: Document, path: Path) -> InputError:
    length = next(n for n in range(1, len(path) + 1) if value_at(document, path[:n]) is MISSING)
    holder = value_at(document, path[: length - 1])
    hint = suggestion(str(path[length - 1]), holder) if isinstance(holder, dict) and holder else ""
    return InputError(f"Its context has no {path_text(path[:length])}. {hint}".strip())


def _with_types_of(old: Any, new: Any, path: Path) -> Any:
    """A copy of `new`. JSON cannot say that a string is a decimal, so the value that it replaces does."""
    if isinstance(new, dict):
        return {key: _with_types_of(value_at(old, (key,)), item, (*path, key)) for key, item in new.items()}
    if isinstance(new, list):
        # An item that is added to a list is taken to be like the last one.
        models = old if isinstance(old, list) and old else [MISSING]
        return [_with_types_of(models[min(n, len(models) - 1)], item, (*path, n)) for n, item in enumerate(new)]
    if not isinstance(old, TypedString) or isinstance(new, TypedString) or new is None:
        return new
    name = old.type.partition(" ")[0]
    is_number = name == "decimal" and type(new) in (int, float)
    try:
        typed = contexts.typed_string(str(new) if is_number else new, old.type)
    except (ValueError, TypeError, AttributeError, ArithmeticError):
        raise InputError(f"{path_text(path)} holds a {name}, and the new value does not read as one.") from None
    if name == "datetime" and _has_offset(old) != _has_offset(typed):
        lacks = "with" if _has_offset(old) else "without"
        raise InputError(f"{path_text(path)} holds a datetime {lacks} an offset. Write the new one {lacks} one too.")
    return typed


def _has_offset(moment: TypedString) -> bool:
    return datetime.fromisoformat(moment.text).utcoffset() is not None
