"""A user's function, with what its signature says about calling it."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sagaops_engine.errors import PayloadError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import Document

_UNCHECKED = (inspect.Parameter.empty, Any, dict, object)


@dataclasses.dataclass(frozen=True)
class Source:
    file: str
    line: int

    @classmethod
    def of_caller(cls) -> "Source":
        """The line outside sagaops that is making a declaration."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("sagaops_engine.", "abc")):
            frame = frame.f_back
        return cls(frame.f_code.co_filename, frame.f_lineno)


class Function:
    """Its first parameter takes the saga or the command. The rest take the payload or the arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = function
        self.name: str = function.__name__
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = inspect.signature(function)
        self.parameters = list(self.signature.parameters.values())[1:]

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
        return {
            name: self._validated(self._validators[name], documents.to_text(value), name)
            if name in self._validators
            else value
            for name, value in given.items()
        }

    def misfit(self, names: typing.Iterable[str]) -> str | None:
        """Why the function cannot be called with these keywords, if it cannot."""
        try:
            self.signature.bind(None, **dict.fromkeys(names))
        except TypeError as error:
            return str(error)
        return None

    @cached_property
    def _validators(self) -> dict[str, Any]:
        annotations = {parameter.name: self._resolved(parameter.annotation) for parameter in self.parameters}
        checked = {name: annotation for name, annotation in annotations.items() if annotation not in _UNCHECKED}
        if not checked:
            return {}
        from pydantic import TypeAdapter

        return {name: TypeAdapter(annotation) for name, annotation in checked.items()}

    def _resolved(self, annotation: Any) -> Any:
        if not isinstance(annotation, str):
            return annotation
        try:
            return eval(annotation, inspect.unwrap(self.call).__globals__)
        except NameError as error:
            raise PayloadError(
                f"The annotation {annotation!r} of {self.name} cannot be resolved ({error}). "
                "Define or import the type at the top level of its module."
            ) from None

    def _validated(self, validator: Any, text: str, what: str) -> Any:
        from pydantic import ValidationError

        try:
            return validator.validate_json(text)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, (what, *e['loc'])))}: {e['msg']}" for e in error.errors()[:10])
            raise PayloadError(f"The input does not fit {self.name}. {'; '.join(problems)}") from None
