"""The type that a saga declares for its context, as in `Saga[OrderContext]`."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, NamedTuple, TypeVar, get_args, get_origin

from sagaops_engine.definitions import annotations
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.errors import PayloadError, UnstorableError
from sagaops_engine.values import contexts
from sagaops_engine.values.contexts import StoredContext
from sagaops_engine.values.documents import Document

if TYPE_CHECKING:
    from sagaops_engine.values.unknown_keys import UnknownKeys

_UNCHECKED = (Any, dict, dict[str, Any], dict[str, object])
_SAGA_MODULE = "sagaops_engine.definitions.saga"
_KINDS = "a dataclass, a pydantic model or a TypedDict"


class LoadedContext(NamedTuple):
    value: Any
    unknown: "list[UnknownKeys]"
    """The stored keys that the type lacks. They are written back with the commit."""


class ContextType:
    """Loads and stores the contexts of one saga. pydantic is imported at first use."""

    def __init__(self, annotation: Any, module: str) -> None:
        self._annotation, self._module = annotation, module

    @property
    def name(self) -> str:
        return str(getattr(self._annotation, "__forward_arg__", None) or self._annotation.__name__)

    def problem(self) -> str | None:
        """Why no context could have this type, if none could."""
        try:
            self._validator  # noqa: B018 (making it is the test)
        except PayloadError as error:
            return str(error)
        return None

    def load(self, text: str, types: str | None, *, has_started: bool) -> LoadedContext:
        """Raises PayloadError. Until a start has committed, required fields may be unset, and reading one raises."""
        from sagaops_engine.values.typed_contexts import Misfit, validated
        from sagaops_engine.values.unknown_keys import unknown_keys

        try:
            value = validated(self._validator, contexts.decode(text, types))
            # Decoded anew, as a validator may change what it is given.
            return LoadedContext(value, unknown_keys(self._validator, value, contexts.decode(text, types)))
        except Misfit as misfit:
            if has_started:
                raise PayloadError(f"The stored context does not fit {self.name}. {misfit}") from misfit
            return LoadedContext(self._incomplete(contexts.decode(text, types)), [])

    def store(self, value: object, unknown: "list[UnknownKeys]", *, has_started: bool) -> StoredContext:
        """Raises UnstorableError. `has_started` is false for a start that calls `fail`, and in its rollback."""
        from sagaops_engine.values.typed_contexts import Misfit, checked_plain, require_kept, to_plain
        from sagaops_engine.values.unknown_keys import with_unknown_keys

        try:
            try:
                plain = checked_plain(self._validator, value)
                return contexts.encode(with_unknown_keys(self._validator, value, plain, unknown) if unknown else plain)
            except Misfit:
                if has_started:
                    raise
                returned = self._incomplete(to_plain(value))
                require_kept(value, returned)
                return contexts.encode(to_plain(returned))
        except Misfit as misfit:
            raise UnstorableError(f"The context does not fit {self.name}. {misfit}") from misfit.__cause__

    def _incomplete(self, stored: Document) -> Any:
        """An object with the stored fields and the defaults, made without the checks that need all of them."""
        from typing_extensions import get_type_hints

        from sagaops_engine.values.typed_contexts import validated

        kind = _class_of(self._type)
        hints = get_type_hints(kind) if stored else {}
        fields = {
            name: validated(annotations.validator_for(hints[name]), item, (name,))
            for name, item in stored.items()
            if name in hints
        }
        if issubclass(kind, Mapping):
            return fields
        if not dataclasses.is_dataclass(kind):
            return kind.model_construct(**fields)
        value = object.__new__(_class_of(self._type))
        for name, item in (_defaults(kind) | fields).items():
            object.__setattr__(value, name, item)  # It may be frozen.
        return value

    @cached_property
    def _type(self) -> Any:
        return annotations.resolve(self._annotation, vars(sys.modules[self._module]), {})

    @cached_property
    def _validator(self) -> Any:
        from pydantic import PydanticUserError

        try:
            if not _can_be_context(self._type):
                raise PayloadError(f"A context's type is {_KINDS}, and {self.name} is not.")
            return annotations.validator_for(self._type)
        except (NameError, AttributeError, SyntaxError) as error:
            raise annotations.unresolved(f"The context's type {self.name}", error) from None
        except PydanticUserError as error:
            is_typed_dict = error.code == "typed-dict-version"
            cause = "Import TypedDict from typing_extensions" if is_typed_dict else error.message.partition(". ")[0]
            raise PayloadError(f"JSON cannot be turned into the context's type {self.name}. {cause}.") from None


def has_started(visited: Iterable[str]) -> bool:
    """Whether an instance that has been in these states has had its start commit, and so has a complete context."""
    return any(state not in RESERVED_STATES for state in visited)


def _defaults(kind: Any) -> dict[str, Any]:
    from pydantic.fields import FieldInfo

    defaults: Document = {}
    for field in dataclasses.fields(kind):
        if isinstance(field.default, FieldInfo):
            if not field.default.is_required():
                defaults[field.name] = field.default.get_default(call_default_factory=True)
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


def _class_of(annotation: Any) -> Any:
    origin = get_origin(annotation)
    return _class_of(get_args(annotation)[0]) if origin is Annotated else origin or annotation


def _can_be_context(annotation: Any) -> bool:
    kind = _class_of(annotation)
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or issubclass(kind, dict) or hasattr(kind, "model_construct")
    )


def context_type_of(saga: type) -> ContextType | None:
    """None for a plain dict. Raises ValueError for a type that no context can have."""
    annotation, module = _declared(saga) or (Any, "")
    if isinstance(annotation, TypeVar):
        annotation = _default_type(annotation)
    if annotation in _UNCHECKED:
        return None
    if not isinstance(annotation, ForwardRef) and not _can_be_context(annotation):
        raise ValueError(f"its context's type must be {_KINDS}, not {annotation!r}")
    return ContextType(annotation, module)


def _default_type(variable: Any) -> Any:
    """What a type variable means where a subclass gives it no value."""
    return variable.__default__ if getattr(variable, "has_default", bool)() else variable.__bound__ or Any


def _declared(saga: Any) -> tuple[Any, str] | None:
    """The context's type in terms of the class's own type variables, and the module whose names it uses."""
    if saga.__module__ == _SAGA_MODULE:
        return saga.__parameters__[0], saga.__module__
    found = []
    for base in vars(saga).get("__orig_bases__", saga.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and (declared := _declared(origin)):
            annotation, module = declared
            given = dict(zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False))
            if isinstance(annotation, TypeVar):
                annotation, module = given.get(annotation) or _default_type(annotation), saga.__module__
            elif given and (variables := _variables(annotation)):
                annotation = annotation[tuple(given.get(each, each) for each in variables)]
            found.append((annotation, module))
    # A mixin that is a plain Saga says nothing of the type.
    return next((each for each in found if each[0] not in _UNCHECKED), found[0] if found else None)


def _variables(annotation: Any) -> tuple[Any, ...]:
    """The type variables that are still open in a type such as `Cart[Item]`."""
    metadata = getattr(annotation, "__pydantic_generic_metadata__", None)
    return tuple(metadata["parameters"] if metadata else getattr(annotation, "__parameters__", ()))
