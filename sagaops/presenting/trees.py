"""The guide lines of a tree that is drawn with a line for each node."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Node = TypeVar("Node")


def branches(
    nodes: Sequence[Node], children: Callable[[Node], Sequence[Node]], *, corner: str, deepest: int
) -> Iterator[tuple[str, Node]]:
    """Each node in reading order, after the guide lines that lead to it. Those lose their start below `deepest`."""
    waiting = [(node, "", number == 0) for number, node in enumerate(reversed(nodes))]
    while waiting:
        node, above, is_last = waiting.pop()
        guides = above + (f"{corner} " if is_last else "├ ")
        yield guides if len(guides) <= 2 * deepest else "…" + guides[1 - 2 * deepest :], node
        below = above + ("  " if is_last else "│ ")
        waiting += [(child, below, number == 0) for number, child in enumerate(reversed(children(node)))]
