"""Reads from a step's syntax tree which verbs it uses. Where it cannot be sure, it errs towards "may"."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partialmethod
from types import FunctionType
from typing import Any

from msgspec import Struct

from sagaops_engine.definitions.source_code import SAGA, UNKNOWN, Scope, Values, tree_of
from sagaops_engine.values.text import storable

_VERBS = frozenset(("transition_to", "fail", "publish"))
_PLAIN_ATTRIBUTES = frozenset(("context", "correlation_id", "state", "idempotency_key", "__class__", "__dict__"))
_HARMLESS = frozenset(("super", "type", "isinstance", "hasattr", "id", "print", "repr", "str"))
_MAX_CALLS = 200


class Verbs(Struct, frozen=True, omit_defaults=True):
    jumps: tuple[str, ...] = ()
    """Literal targets of `transition_to`."""
    computed_jump: bool = False
    fails: bool = False
    publishes: tuple[str, ...] = ()
    falls_through: bool = True
    """Whether some path through the step neither jumps nor fails."""
    computed_publish: bool = False
    unreadable: bool = False
    """Some code that gets the saga could not be read, so the step may use any verb."""

    @property
    def may_jump_anywhere(self) -> bool:
        return self.computed_jump or self.unreadable


def verbs_of(function: Callable[..., Any], owner: object) -> Verbs:
    """For a method of the saga class `owner`, and for all that it hands the saga to."""
    reading = _Reading(owner if isinstance(owner, type) else object)
    try:
        returns_plainly = reading.follow(function, [(SAGA,)], {})
    except Exception:  # Deep nesting, or a lazy object that raises when looked at, must not stop a worker.
        return Verbs(unreadable=True)
    jumps, publishes = reading.named["transition_to"], reading.named["publish"]
    return Verbs(
        jumps=tuple(name for name in jumps if name is not None),
        computed_jump=None in jumps,
        fails=reading.fails,
        publishes=tuple(name for name in publishes if name is not None),
        # A step that can only raise is unfinished work, and keeps its place in the chain.
        falls_through=returns_plainly or not (jumps or reading.fails),
        computed_publish=None in publishes,
        unreadable=reading.unreadable,
    )


class _Reading:
    """What has been found in a step and its helpers. None among the names stands for a computed one."""

    def __init__(self, owner: type) -> None:
        self.owner = owner
        self.named: dict[str, dict[str | None, None]] = {"transition_to": {}, "publish": {}}
        self.fails = self.unreadable = False
        self._followed: dict[object, bool] = {}

    def use(self, verb: str, names: Values) -> None:
        if verb == "fail":
            self.fails = True
        else:
            texts = (
                storable(str.__str__(name)) if isinstance(name, str) else None for name in names if name is not None
            )
            self.named[verb].update(dict.fromkeys(texts))

    def follow(self, function: object, positional: Sequence[Values], keywords: Mapping[str, Values]) -> bool:
        """Reads one call, and says whether it can return without having jumped."""
        if isinstance(function, FunctionType) and not function.__code__.co_argcount:
            function = inspect.unwrap(function)
        if (
            not isinstance(function, FunctionType)
            or len(self._followed) > _MAX_CALLS
            or not (tree := tree_of(function))
        ):
            self.unreadable = True
            return True
        names = [parameter.arg for parameter in (*tree.args.posonlyargs, *tree.args.args)]
        arguments = dict(zip(names, positional, strict=False))
        arguments |= {
            name: keywords[name] for name in (*names, *(p.arg for p in tree.args.kwonlyargs)) if name in keywords
        }
        self.unreadable |= (SAGA,) not in arguments.values()
        call = (function, *((name, *map(_identity, values)) for name, values in arguments.items()))
        if call not in self._followed:
            self._followed[call] = True  # What a recursive call sees.
            self._followed[call] = _Paths(self, Scope(function, tree, self.owner, arguments)).returns_plainly()
        return self._followed[call]


def _identity(value: object) -> object:
    return value if isinstance(value, str) else id(value)


class _Paths:
    """Walks one function. `plain` says whether some path gets this far without having jumped, failed or left."""

    def __init__(self, reading: _Reading, scope: Scope) -> None:
        self.reading, self.scope = reading, scope
        self.returned = self.broke = False

    def returns_plainly(self) -> bool:
        body = self.scope.tree.body
        return self.through(body if isinstance(body, list) else [body], True) or self.returned

    def through(self, nodes: Iterable[ast.AST | None], plain: bool) -> bool:
        for node in nodes:
            if node:
                plain = self.after(node, plain)
        return plain

    def after(self, node: ast.AST, plain: bool) -> bool:
        match node:
            case ast.Constant():
                return plain
            case ast.Name():
                self.reading.unreadable |= isinstance(node.ctx, ast.Load) and self.scope.is_saga(node)
                return plain
            case ast.Attribute(holder) if self.scope.is_saga(holder):
                self._mentioned(node)
                return plain
            case ast.FormattedValue(value) if self.scope.is_saga(value):
                return plain
            case ast.Call():
                return self._call(node, plain)
            case ast.If(test, first, second):
                plain = self.after(test, plain)
                return self.through(first, plain) | self.through(second, plain)
            case ast.IfExp(test, first, second):
                plain = self.after(test, plain)
                return self.after(first, plain) | self.after(second, plain)
            case ast.BoolOp(_, [first, *optional]):
                plain = self.after(first, plain)
                self.through(optional, plain)
                return plain
            case ast.stmt():
                return self._statement(node, plain)
            case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._optional(node, plain)
        return self.through(ast.iter_child_nodes(node), plain)

    def _statement(self, node: ast.stmt, plain: bool) -> bool:
        match node:
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, plain)
            case ast.Try() | ast.TryStar():
                return self._try(node, plain)
            case ast.Match(subject, cases):
                plain = self.after(subject, plain)
                ends = [self.through([case.guard, *case.body], plain) for case in cases]
                last = cases[-1]
                exhaustive = isinstance(last.pattern, ast.MatchAs) and not last.pattern.pattern and not last.guard
                return any(ends) or (plain and not exhaustive)
            case ast.With(items) if any("suppress" in ast.unparse(item) for item in items):
                self.through(ast.iter_child_nodes(node), plain)
                return plain
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Assert():
                return self._optional(node, plain)
        plain = self.through(ast.iter_child_nodes(node), plain)
        self.returned |= plain and isinstance(node, ast.Return)
        self.broke |= plain and isinstance(node, ast.Break)
        return plain and not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def _optional(self, node: ast.AST, plain: bool) -> bool:
        """Code that may never run."""
        self.through(ast.iter_child_nodes(node), False)
        return plain

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While, plain: bool) -> bool:
        head = loop.test if isinstance(loop, ast.While) else loop.iter
        plain = self.after(head, plain)
        outer, self.broke = self.broke, False
        self.through(loop.body, plain)
        broke, self.broke = self.broke, outer
        endless = isinstance(head, ast.Constant) and head.value is True
        return self.through(loop.orelse, plain and not endless) or broke

    def _try(self, attempt: ast.Try | ast.TryStar, plain: bool) -> bool:
        returned_before = self.returned
        ends = [
            self.through(block, plain) for block in (attempt.body + attempt.orelse, *(h.body for h in attempt.handlers))
        ]
        returned_within, self.returned = self.returned, returned_before
        passes = self.through(attempt.finalbody, plain)
        self.returned |= returned_within and passes
        return any(ends) and passes

    def _call(self, call: ast.Call, plain: bool) -> bool:
        callee, given = call.func, [*call.args, *(keyword.value for keyword in call.keywords)]
        plain = self.through((each for each in given if not self.scope.is_saga(each)), plain)
        if isinstance(callee, ast.Attribute) and self.scope.is_saga(callee.value):
            return self._method_call(call, callee) and plain
        plain = self.after(callee, plain)
        if not any(map(self.scope.is_saga, given)) or (isinstance(callee, ast.Name) and callee.id in _HARMLESS):
            return plain
        return self._follow(call, self.scope.values(callee), []) and plain

    def _method_call(self, call: ast.Call, method: ast.Attribute) -> bool:
        if method.attr in _VERBS:
            named = [*call.args, *(each.value for each in call.keywords if each.arg != "payload")]
            self.reading.use(method.attr, self.scope.values(named[0]) if named else (UNKNOWN,))
            return method.attr == "publish"
        (member,) = members = self.scope.values(method)
        if isinstance(member, FunctionType):
            return self._follow(call, members, [(SAGA,)])
        if any(map(self.scope.is_saga, (*call.args, *(keyword.value for keyword in call.keywords)))):
            bound = [(self.scope.owner,)] if isinstance(member, classmethod) else []
            return self._follow(call, members, bound)
        self._mentioned(method)
        return True

    def _follow(self, call: ast.Call, functions: Values, bound: Sequence[Values]) -> bool:
        positional = list(bound)
        for each in call.args:
            if isinstance(each, ast.Starred):
                break
            positional.append(self.scope.values(each))
        keywords = {each.arg: self.scope.values(each.value) for each in call.keywords if each.arg}
        plain = [each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in functions]
        return True in [self.reading.follow(function, positional, keywords) for function in plain]

    def _mentioned(self, attribute: ast.Attribute) -> None:
        """A verb or a method that is passed around may be called with anything."""
        if attribute.attr in _VERBS:
            self.reading.use(attribute.attr, (UNKNOWN,))
        elif attribute.attr == "_run":  # A verb's own body, reached under another name.
            self.reading.unreadable = True
        elif attribute.attr not in _PLAIN_ATTRIBUTES:
            (member,) = self.scope.values(attribute)
            if hasattr(type(member), "__get__") and not isinstance(member, staticmethod | classmethod):
                self.reading.follow(_function_behind(member), [(SAGA,)], {})


def _function_behind(descriptor: Any) -> object:
    """Of a method, a property or a cached form of either."""
    if isinstance(descriptor, property):
        return descriptor.fget
    if isinstance(descriptor, cached_property | partialmethod):
        return descriptor.func
    return descriptor if isinstance(descriptor, FunctionType) else inspect.unwrap(descriptor)
