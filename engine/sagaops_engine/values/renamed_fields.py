"""Finds the stored keys that a context's type reads through an alias, as it does after a field has been renamed."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter


def fields_by_alias(validator: TypeAdapter[Any], fields: Collection[object]) -> dict[str, str]:
    """For the object in the type that has these `fields`: each other key that is read, and the field that it fills."""
    return {
        alias: name
        for names, aliases in _objects_with_aliases(validator)
        if names.issuperset(fields)
        for alias, name in aliases.items()
    }


@lru_cache(maxsize=256)
def _objects_with_aliases(validator: TypeAdapter[Any]) -> list[tuple[frozenset[str], dict[str, str]]]:
    return [
        (frozenset(fields), aliases)
        for fields in _field_schemas(validator.core_schema)
        if (aliases := {key: name for name, each in fields.items() for key in _keys_of(each) if key not in fields})
    ]


def _field_schemas(schema: Any) -> Iterator[dict[str, Any]]:
    """For each model, dataclass and TypedDict in one of pydantic's core schemas, its fields by name."""
    if type(schema) is dict and schema.get("type") in ("model-fields", "typed-dict"):
        yield schema["fields"]
    elif type(schema) is dict and schema.get("type") == "dataclass-args":
        yield {each["name"]: each for each in schema["fields"]}
    for part in schema.values() if type(schema) is dict else schema if type(schema) in (list, tuple) else ():
        yield from _field_schemas(part)


def _keys_of(field: dict[str, Any]) -> list[str]:
    """An alias is a key, a path or a list of paths. A longer path is a change of shape, and no mere name."""
    alias = field.get("validation_alias") or []
    paths = [[alias]] if isinstance(alias, str) else alias if all(type(each) is list for each in alias) else [alias]
    return [path[0] for path in paths if len(path) == 1]
