"""A user's function, with what its signature says about calling it."""

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from types import FrameType
from typing import Any

from sagaops_engine.definitions import annotations
from sagaops_engine.errors import PayloadError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import Document

_USE_A_MODEL = "Use a dataclass, a pydantic model, a TypedDict or no annotation."
_UNCHECKED = (inspect.Parameter.empty, Any, object, dict, dict[str, Any], dict[str, object], Mapping[str, Any])


@dataclasses.dataclass(frozen=True)
class Source:
    """The place of a declaration in the application's code."""

    file: str
    line: int

    @classmethod
    def of_caller(cls) -> "Source":
        """The line outside sagaops that is making a declaration."""
        frame = _declaring_frame()
        return cls(frame.f_code.co_filename, frame.f_lineno)


def _declaring_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("sagaops_engine", "abc"):
        frame = frame.f_back
    return frame


def _yields(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


class Function:
    """A step, compensation or command. After the saga or the command, it takes the payload or the arguments."""

    def __init__(self, function: Callable[..., Any], owner: type | None = None) -> None:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise ValueError(f"it must be a function, made with def or async def, not {type(function).__name__}")
        if _yields(inspect.unwrap(function, stop=_yields)):
            raise ValueError("it yields, so calling it would run none of its code. Remove the yield")
        self.call = function
        self.name: str = function.__name__
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = annotations.signature_of(function)
        self.parameters = list(self.signature.parameters.values())[1:]
        self._local_names = self._find_local_names(owner)

    def _find_local_names(self, owner: type | None) -> dict[str, Any]:
        """What its annotations name in its class, or in the function that declares it."""
        words = set(re.findall(r"\w+", " ".join(str(parameter.annotation) for parameter in self.parameters)))
        frame = _declaring_frame()
        scopes = [] if frame.f_locals is frame.f_globals else [frame.f_locals]
        scopes += [dict(vars(base)) for base in reversed(owner.__mro__)] if owner else []
        return {
            word: scope[word]
            for scope in scopes
            for word in words
            if word in scope and not inspect.isroutine(scope[word])
        }

    @property
    def source(self) -> Source:
        code = inspect.unwrap(self.call).__code__
        return Source(code.co_filename, code.co_firstlineno)

    def payload(self, text: str) -> Any:
        """A stored payload as this step's annotation wants it."""
        if self._validators and (validator := self._validators.get(self.parameters[0].name)):
            return self._validated(validator, text, "payload")
        return documents.decode(text)

    def arguments(self, given: Document) -> Document:
        """Stored arguments as this command's signature wants them."""
        if problem := self.misfit(given):
            raise PayloadError(f"The arguments do not fit {self.name}: {problem}.")
        return {name: self.argument(name, value) for name, value in given.items()}

    def argument(self, name: str, value: Any) -> Any:
        """One stored value as its parameter's annotation wants it."""
        validator = self._validators.get(name)
        return self._validated(validator, documents.to_text(value), name) if validator else value

    def misfit(self, names: typing.Iterable[str]) -> str | None:
        """Why the function cannot be called with these keywords, if it cannot."""
        try:
            self.signature.bind(None, **dict.fromkeys(names))
        except TypeError as error:
            return str(error)
        return None

    def annotation_problem(self) -> str | None:
        """Why no input could be turned into the annotated types, if none could."""
        try:
            self._validators  # noqa: B018 (making them is the test)
        except PayloadError as error:
            return str(error)
        return None

    @cached_property
    def _validators(self) -> dict[str, Any]:
        """By parameter. They are made at first use, when all that the annotations name has been defined."""
        validators = {parameter.name: self._validator(parameter.annotation) for parameter in self.parameters}
        return {name: validator for name, validator in validators.items() if validator}

    def _validator(self, annotation: Any) -> Any:
        """None if any value will do. Only otherwise is pydantic imported."""
        subject = f"The annotation {annotation!r} of {self.name}"
        try:
            annotation = annotations.resolve(annotation, inspect.unwrap(self.call).__globals__, self._local_names)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise annotations.unresolved(subject, error) from None
        if annotation in _UNCHECKED:
            return None
        from pydantic import PydanticUserError

        try:
            return annotations.validator_for(annotation)
        except NameError as error:
            raise annotations.unresolved(subject, error) from None
        except PydanticUserError as error:
            is_typed_dict = error.code == "typed-dict-version"  # In a dataclass or in itself, where it is out of reach.
            fix = "Import TypedDict from typing_extensions." if is_typed_dict else _USE_A_MODEL
            raise PayloadError(f"JSON cannot be turned into {annotation!r}, as {self.name} asks. {fix}") from None

    def _validated(self, validator: Any, text: str, what: str) -> Any:
        from pydantic import ValidationError

        try:
            return validator.validate_json(text)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, (what, *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
            raise PayloadError(f"The input does not fit {self.name}. {'; '.join(problems)}") from None
