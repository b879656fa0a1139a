"""Finds the verbs that a step uses, from its syntax tree. Where it cannot be sure, it says that the step may.

Diagrams, `check` and advice to operators rest on the result. How a step runs never does.
"""

import ast
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partialmethod
from types import FunctionType
from typing import Any

from msgspec import Struct

from sagaops_engine.definitions.source_code import SAGA, UNKNOWN, Scope, Values, tree_of
from sagaops_engine.values.text import storable

_VERBS = frozenset(("transition_to", "fail", "publish"))
OVERRIDABLE_VERBS = frozenset(("stay", "schedule", "unschedule", "set_deadline", "alias", "start_child"))
"""A saga may have methods of its own with these names."""
_DATA_ATTRIBUTES = frozenset(("context", "correlation_id", "state", "idempotency_key", "__class__", "__dict__"))
_HARMLESS_BUILTINS = frozenset(("super", "type", "isinstance", "hasattr", "id", "print", "repr", "str"))
_MAX_CALLS = 200


class Verbs(Struct, frozen=True, omit_defaults=True):
    """What a step or a compensation does with the verbs of `Saga`."""

    jumps: tuple[str, ...] = ()
    """Literal targets of `transition_to`."""
    computed_jump: bool = False
    fails: bool = False
    """Whether it may roll back: by `fail`, or by a retry policy with `then=FAIL`."""
    publishes: tuple[str, ...] = ()
    falls_through: bool = True
    """Whether some path through the step neither jumps, stays nor fails."""
    computed_publish: bool = False
    unreadable: bool = False
    """Some code that gets the saga could not be read, so the step may use any verb."""
    stays: bool = False
    sets_deadline: bool = False
    schedules: tuple[str | None, ...] = ()
    aliases: tuple[str | None, ...] = ()
    children: tuple[str | None, ...] = ()
    """These three hold the names of events, of aliases and of sagas. None stands for a computed one."""

    @property
    def may_jump_anywhere(self) -> bool:
        return self.computed_jump or self.unreadable


def verbs_of(function: Callable[..., Any], owner: object) -> Verbs:
    """The verbs of a method of the saga class `owner`, and of all the code that it passes the saga to."""
    analysis = _Analysis(owner if isinstance(owner, type) else object)
    try:
        falls_through = analysis.follow(function, [(SAGA,)], {})
    except Exception:  # Deep nesting, or a lazy object that raises when looked at, must not stop a worker.
        return Verbs(unreadable=True)
    jumps, publishes = analysis.named["transition_to"], analysis.named["publish"]
    return Verbs(
        jumps=tuple(name for name in jumps if name is not None),
        computed_jump=None in jumps,
        fails=analysis.fails,
        publishes=tuple(name for name in publishes if name is not None),
        # A step that can only raise is unfinished work, and keeps its place in the chain.
        falls_through=falls_through or not (jumps or analysis.fails or analysis.stays),
        computed_publish=None in publishes,
        unreadable=analysis.unreadable,
        stays=analysis.stays,
        sets_deadline="set_deadline" in analysis.named,
        schedules=tuple(analysis.named["schedule"]),
        aliases=tuple(analysis.named["alias"]),
        children=tuple(analysis.named["start_child"]),
    )


class _Analysis:
    """Collects the verbs of one step, across the calls that it makes. None among the names is a computed one."""

    def __init__(self, owner: type) -> None:
        self.owner = owner
        self.named: dict[str, dict[str | None, None]] = defaultdict(dict)
        self.fails = self.stays = self.unreadable = False
        self._followed: dict[object, bool] = {}

    def record(self, verb: str, names: Values) -> None:
        if verb == "fail":
            self.fails = True
        elif verb == "stay":
            self.stays = True
        elif verb == "start_child":
            self.named[verb].update(dict.fromkeys(each.__name__ if isinstance(each, type) else None for each in names))
        else:
            texts = (
                storable(str.__str__(name)) if isinstance(name, str) else None for name in names if name is not None
            )
            self.named[verb].update(dict.fromkeys(texts))

    def follow(self, function: object, positional: Sequence[Values], keywords: Mapping[str, Values]) -> bool:
        """Analyses one call, and says whether it can return without having jumped or failed."""
        # A wrapper of (*args) gives the saga no name to follow, so go to the function that it wraps.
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
        # The saga went into *args or **kwargs, where it cannot be followed.
        self.unreadable |= (SAGA,) not in arguments.values()
        call = (function, *((name, *map(_cache_key, values)) for name, values in arguments.items()))
        if call not in self._followed:
            self._followed[call] = True  # What a recursive call sees.
            self._followed[call] = _PathWalker(self, Scope(function, tree, self.owner, arguments)).falls_through()
        return self._followed[call]


def _cache_key(value: object) -> object:
    """Hashing or comparing any other object would run the user's code."""
    return value if isinstance(value, str) else id(value)


class _PathWalker:
    """Walks the paths through one function, and reports each verb on the way to the analysis.

    A path is open until it jumps, fails, returns or raises. Each method is told whether any open path reaches its
    node, and returns whether one leaves it. Closed paths are walked too, since their verbs still count.
    """

    def __init__(self, analysis: _Analysis, scope: Scope) -> None:
        self.analysis, self.scope = analysis, scope
        self.returned = self.broke = False  # Whether an open path has met `return`, or this loop's `break`.

    def falls_through(self) -> bool:
        body = self.scope.tree.body
        return self.walk_all(body if isinstance(body, list) else [body], True) or self.returned

    def walk_all(self, nodes: Iterable[ast.AST | None], is_open: bool) -> bool:
        for node in nodes:
            if node:
                is_open = self.walk(node, is_open)
        return is_open

    def walk(self, node: ast.AST, is_open: bool) -> bool:
        match node:
            case ast.Constant():
                return is_open
            case ast.Name():  # A bare `self` that is stored or returned may be used by any code.
                self.analysis.unreadable |= isinstance(node.ctx, ast.Load) and self.scope.is_saga(node)
                return is_open
            case ast.Attribute(holder) if self.scope.is_saga(holder):
                self._attribute_use(node)
                return is_open
            case ast.FormattedValue(value) if self.scope.is_saga(value):
                return is_open
            case ast.Call():
                return self._call(node, is_open)
            case ast.If(test, first, second):
                is_open = self.walk(test, is_open)
                # `|` and not `or`, so that both branches are walked.
                return self.walk_all(first, is_open) | self.walk_all(second, is_open)
            case ast.IfExp(test, first, second):
                is_open = self.walk(test, is_open)
                return self.walk(first, is_open) | self.walk(second, is_open)
            case ast.BoolOp(_, [first, *optional]):
                is_open = self.walk(first, is_open)
                self.walk_all(optional, is_open)
                return is_open
            case ast.stmt():
                return self._statement(node, is_open)
            case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._optional(node, is_open)
        return self.walk_all(ast.iter_child_nodes(node), is_open)

    def _statement(self, node: ast.stmt, is_open: bool) -> bool:
        match node:
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, is_open)
            case ast.Try() | ast.TryStar():
                return self._try(node, is_open)
            case ast.Match(subject, cases):
                is_open = self.walk(subject, is_open)
                ends = [self.walk_all([case.guard, *case.body], is_open) for case in cases]
                last = cases[-1]
                exhaustive = isinstance(last.pattern, ast.MatchAs) and not last.pattern.pattern and not last.guard
                return any(ends) or (is_open and not exhaustive)
            case ast.With(items) if any("suppress" in ast.unparse(item) for item in items):  # It may stop anywhere.
                self.walk_all(ast.iter_child_nodes(node), is_open)
                return is_open
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Assert():
                return self._optional(node, is_open)
        is_open = self.walk_all(ast.iter_child_nodes(node), is_open)
        self.returned |= is_open and isinstance(node, ast.Return)
        self.broke |= is_open and isinstance(node, ast.Break)
        return is_open and not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def _optional(self, node: ast.AST, is_open: bool) -> bool:
        """Walks code that may never run: its verbs count, but it closes no path."""
        self.walk_all(ast.iter_child_nodes(node), False)
        return is_open

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While, is_open: bool) -> bool:
        head = loop.test if isinstance(loop, ast.While) else loop.iter
        is_open = self.walk(head, is_open)
        outer, self.broke = self.broke, False
        self.walk_all(loop.body, is_open)
        broke, self.broke = self.broke, outer
        endless = isinstance(head, ast.Constant) and head.value is True
        return self.walk_all(loop.orelse, is_open and not endless) or broke

    def _try(self, attempt: ast.Try | ast.TryStar, is_open: bool) -> bool:
        """A handler may start before the body has jumped, and `finally` may close a path that has returned."""
        returned_before = self.returned
        ends = [
            self.walk_all(block, is_open)
            for block in (attempt.body + attempt.orelse, *(h.body for h in attempt.handlers))
        ]
        returned_within, self.returned = self.returned, returned_before
        passes = self.walk_all(attempt.finalbody, is_open)
        self.returned |= returned_within and passes
        return any(ends) and passes

    def _call(self, call: ast.Call, is_open: bool) -> bool:
        callee, given = call.func, [*call.args, *(keyword.value for keyword in call.keywords)]
        is_open = self.walk_all((each for each in given if not self.scope.is_saga(each)), is_open)
        if isinstance(callee, ast.Attribute) and self.scope.is_saga(callee.value):
            return self._method_call(call, callee) and is_open
        is_open = self.walk(callee, is_open)
        if not any(map(self.scope.is_saga, given)) or (
            isinstance(callee, ast.Name) and callee.id in _HARMLESS_BUILTINS
        ):
            return is_open
        return self._follow(call, self.scope.values(callee), []) and is_open

    def _is_verb(self, attribute: ast.Attribute) -> bool:
        is_overridable = attribute.attr in OVERRIDABLE_VERBS
        return attribute.attr in _VERBS or (is_overridable and _is_engines(*self.scope.values(attribute)))

    def _method_call(self, call: ast.Call, method: ast.Attribute) -> bool:
        if self._is_verb(method):
            named = [*call.args, *(each.value for each in call.keywords if each.arg != "payload")]
            self.analysis.record(method.attr, self.scope.values(named[0]) if named else (UNKNOWN,))
            return method.attr not in ("transition_to", "fail", "stay")  # These close the path.
        (member,) = members = self.scope.values(method)
        if isinstance(member, FunctionType):
            return self._follow(call, members, [(SAGA,)])
        if any(map(self.scope.is_saga, (*call.args, *(keyword.value for keyword in call.keywords)))):
            bound = [(self.scope.owner,)] if isinstance(member, classmethod) else []
            return self._follow(call, members, bound)
        self._attribute_use(method)
        return True

    def _follow(self, call: ast.Call, functions: Values, bound: Sequence[Values]) -> bool:
        positional = list(bound)
        for each in call.args:
            if isinstance(each, ast.Starred):
                break
            positional.append(self.scope.values(each))
        keywords = {each.arg: self.scope.values(each.value) for each in call.keywords if each.arg}
        unbound = [each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in functions]
        # A list, so that every candidate is analysed.
        return True in [self.analysis.follow(function, positional, keywords) for function in unbound]

    def _attribute_use(self, attribute: ast.Attribute) -> None:
        """Handles `self.name` outside a call. A verb or a method that is passed around may be called with anything."""
        if self._is_verb(attribute):
            self.analysis.record(attribute.attr, (UNKNOWN,))
        elif attribute.attr == "_run":  # A verb's own body, reached under another name.
            self.analysis.unreadable = True
        elif attribute.attr not in _DATA_ATTRIBUTES:
            (member,) = self.scope.values(attribute)
            is_bound = hasattr(type(member), "__get__") and not isinstance(member, staticmethod | classmethod)
            if is_bound and not _is_engines(member):
                self.analysis.follow(_function_behind(member), [(SAGA,)], {})


def _is_engines(member: object) -> bool:
    """Whether it is a member of `Saga` itself."""
    defined = member if isinstance(member, FunctionType) else type(member)
    return defined.__module__ == "sagaops_engine.definitions.saga"


def _function_behind(descriptor: Any) -> object:
    """The function of a method, of a property or of a cached form of either."""
    if isinstance(descriptor, property):
        return descriptor.fget
    if isinstance(descriptor, cached_property | partialmethod):
        return descriptor.func
    return descriptor if isinstance(descriptor, FunctionType) else inspect.unwrap(descriptor)
