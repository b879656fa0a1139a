"""A function's syntax tree, and what the names in it stand for. Nothing here runs a user's code."""

import __future__

import ast
import builtins
import inspect
import linecache
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Final, TypeAlias

Tree: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Values: TypeAlias = tuple[object, ...]
"""Everything that an expression may stand for."""
_SourcePlace: TypeAlias = tuple[int, str]
"""A function's first line and its name."""

UNKNOWN: Final = object()
SAGA: Final = object()
"""The instance that the step was called on, under whatever name."""


def tree_of(function: FunctionType) -> Tree | None:
    """The syntax tree of the code that was imported, or None if that cannot be had.

    The file may have changed since the import. So it is compiled again, and must give this very bytecode.
    """
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    # A notebook's cell inherits this flag from an earlier cell.
    flags = code.co_flags & __future__.annotations.compiler_flag
    trees, compiled = _parse(source, flags, code.co_name == "<lambda>")
    place = (code.co_firstlineno, code.co_name)
    found = trees.get(place, ())
    return found[0] if len(found) == 1 and compiled.get(place) == code else None


@lru_cache(maxsize=16)
def _parse(
    source: str, flags: int, with_lambdas: bool
) -> tuple[dict[_SourcePlace, list[Tree]], dict[_SourcePlace, CodeType]]:
    """The trees and the bytecode of a file's functions. One parse is quicker than `inspect.getsource` on each."""
    try:
        module = ast.parse(source)
        compiled = dict(_code_within(compile(source, "<sagaops>", "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return {}, {}
    trees: dict[_SourcePlace, list[Tree]] = {}
    for node in ast.walk(module) if with_lambdas else _statements(module):
        if isinstance(node, ast.Lambda):
            trees.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            trees[min(each.lineno for each in (node, *node.decorator_list)), node.name] = [node]
    return trees, compiled


def _code_within(parent: CodeType) -> Iterator[tuple[_SourcePlace, CodeType]]:
    for code in parent.co_consts:
        if isinstance(code, CodeType):
            yield (code.co_firstlineno, code.co_name), code
            yield from _code_within(code)


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but quicker, as it skips expressions."""
    for block in ("body", "orelse", "handlers", "finalbody", "cases"):
        for node in getattr(parent, block, ()):
            yield node
            yield from _statements(node)


class Scope:
    """Resolves the names in one call of a function, on an instance of `owner`.

    It ignores the order of statements: a variable stands for every value that the function ever assigns to it.
    """

    def __init__(self, function: FunctionType, tree: Tree, owner: type, arguments: Mapping[str, Values]) -> None:
        self.function, self.tree, self.owner, self.arguments = function, tree, owner, arguments
        self._resolving: set[str] = set()

    def values(self, node: ast.AST) -> Values:
        match node:
            case ast.Constant(value):
                return (value,)
            case ast.IfExp(_, first, second):
                return self.values(first) + self.values(second)
            case ast.BoolOp(_, options):
                return tuple(value for option in options for value in self.values(option))
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return (self._inherited(name),)
            case ast.Attribute(holder, name):
                return tuple(self._attribute(value, name) for value in self.values(holder))
            case ast.Call(ast.Name("type"), [instance]) if self.is_saga(instance):
                return (self.owner,)
        return (UNKNOWN,)

    def is_saga(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return isinstance(node.func, ast.Name) and node.func.id == "super"
        return isinstance(node, ast.Name) and self.arguments.get(node.id) == (SAGA,)

    @cached_property
    def _assigned(self) -> dict[str, list[ast.expr | None]]:
        """What each local name, and each `.attribute`, is set to. None where that is not a plain assignment."""
        given: dict[ast.AST, ast.expr | None] = {}
        assigned: dict[str, list[ast.expr | None]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign):
                given.update(dict.fromkeys(node.targets, node.value))
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr):
                given[node.target] = node.value
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                assigned.setdefault(node.id, []).append(given.get(node))
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                assigned.setdefault(f".{node.attr}", []).append(None)
            elif isinstance(node, ast.MatchAs) and node.name:
                assigned.setdefault(node.name, []).append(None)
            elif isinstance(node, ast.arg) and node.arg not in self.arguments:
                assigned.setdefault(node.arg, []).append(None)
        return assigned

    def _named(self, name: str) -> Values:
        if self.arguments.get(name) == (SAGA,):
            return (SAGA,)
        if name in self._resolving:  # As in `state = state or "paid"`.
            return (UNKNOWN,)
        if name not in self.arguments and name not in self._assigned:
            return (self._outer(name),)
        self._resolving.add(name)
        found = [self.values(value) if value else (UNKNOWN,) for value in self._assigned.get(name, ())]
        self._resolving.remove(name)
        return tuple(
            {id(value): value for values in (self.arguments.get(name, ()), *found) for value in values}.values()
        )

    def _outer(self, name: str) -> object:
        """The value of a closure variable, a global or a builtin."""
        function, code = self.function, self.function.__code__
        if name in code.co_freevars and function.__closure__:
            try:
                return function.__closure__[code.co_freevars.index(name)].cell_contents
            except ValueError:  # The variable is not set yet.
                return UNKNOWN
        if name in code.co_varnames:
            return UNKNOWN
        return _if_constant(name, function.__globals__.get(name, getattr(builtins, name, UNKNOWN)))

    def _attribute(self, holder: object, name: str) -> object:
        if holder is SAGA and name == "__class__":
            return self.owner
        if isinstance(holder, Enum) and name in ("value", "name"):
            return getattr(holder, name)
        if isinstance(holder, ModuleType):
            return _if_constant(name, vars(holder).get(name, UNKNOWN))
        if isinstance(holder, type) and issubclass(holder, Enum):
            return holder.__members__.get(name, UNKNOWN)
        if holder is not SAGA and not isinstance(holder, type):
            return UNKNOWN
        value = inspect.getattr_static(self.owner if holder is SAGA else holder, name, UNKNOWN)
        return UNKNOWN if isinstance(value, str) and f".{name}" in self._assigned else value

    def _inherited(self, name: str) -> object:
        """The value of `super().name`."""
        bases, caller = self.owner.__mro__, self._outer("__class__")
        later = bases[bases.index(caller) + 1 :] if caller in bases else ()
        return next((vars(base)[name] for base in later if name in vars(base)), UNKNOWN)


def _if_constant(name: str, value: object) -> object:
    """A module's variable may be set anew at any time, so only a name in capitals is taken for a constant."""
    return UNKNOWN if isinstance(value, str) and not name.isupper() else value
