"""Reads from a step's syntax tree which verbs it uses."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Verbs(Struct, frozen=True, omit_defaults=True):
    jumps: tuple[str, ...] = ()
    """Literal targets of `transition_to`."""
    computed_jump: bool = False
    fails: bool = False
    publishes: tuple[str, ...] = ()
    falls_through: bool = True
    """Whether some path through the step neither jumps nor fails."""


def verbs_of(function: Callable[..., Any], owner: object) -> Verbs:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return Verbs()
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
    return Verbs(fails=any(getattr(call.func, "attr", "") == "fail" for call in calls))
