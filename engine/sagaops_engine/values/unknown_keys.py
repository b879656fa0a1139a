"""Keeps the stored keys that a context's type has no field for, so that old and new code can take turns."""

from typing import Any, NamedTuple

from pydantic import TypeAdapter

from sagaops_engine.errors import UnstorableError
from sagaops_engine.values.documents import Document
from sagaops_engine.values.models import fields_of
from sagaops_engine.values.renamed_fields import fields_by_alias
from sagaops_engine.values.typed_contexts import Misfit, Path, objects_in, path_text, stored_key, to_plain, validated


class UnknownKeys(NamedTuple):
    """What the ledger holds for one object of the context, and the object's type has no field for."""

    holder: object
    path: Path
    values: Document
    old_names: dict[str, str]
    """For each field that was read through an alias, the key that it came from."""


def unknown_keys(validator: TypeAdapter[Any], context: object, stored: Document) -> list[UnknownKeys]:
    """Raises Misfit if a renamed field is stored under two names that disagree, since either may be the newer."""
    found = []
    for holder, plain, path in objects_in(context, stored):
        known = set(map(stored_key, fields_of(holder) or ()))
        if values := {key: item for key, item in plain.items() if key not in known}:
            old_names: dict[str, str] = {}
            for key, name in fields_by_alias(validator, known).items():
                if key not in values:
                    continue
                if values.pop(key) != plain.get(other := old_names.get(name, name), plain[key]):
                    problem = f"it differs from {path_text((*path, other))}, which is the same field. Remove one"
                    raise Misfit({(*path, key): problem})
                old_names[name] = key
            found.append(UnknownKeys(holder, path, values, old_names))
    return found


def with_unknown_keys(validator: TypeAdapter[Any], context: object, plain: Document, unknown: list[UnknownKeys]) -> Any:
    """`plain`, which stands for `context`, with the stored keys that the type lacks put back.

    A renamed field goes back under the name that it had. Stored under both, its two copies would drift apart.
    """

    def merged(names: set[str]) -> Document:
        document = to_plain(plain)
        places = {id(holder): place for holder, place, _ in objects_in(context, document)}
        for holder, path, values, old_names in unknown:
            place = places.get(id(holder)) if path else document
            if place is not None:
                place.update({key: place.pop(name) for name, key in old_names.items() if name in place})
                place.update({key: item for key, item in values.items() if key in names and key not in place})
            elif values:
                raise UnstorableError(
                    f"{path_text((*path, next(iter(values))))} is stored, and the context's type has no such field. "
                    f"It would be lost, as this step replaces or removes {path_text(path)}. Add the field to the type."
                )
        return document

    def is_ignored(document: Document) -> bool:
        try:
            return to_plain(validated(validator, to_plain(document))) == plain
        except Misfit:
            return False

    names = {key for each in unknown for key in each.values}
    if is_ignored(document := merged(names)):
        return document
    # A validator or an alias's path reads an old key into a field. If it stayed, it would undo every later change.
    document = merged({name for name in names if is_ignored(merged({name}))})
    return document if is_ignored(document) else plain
