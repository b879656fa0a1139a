"""The one graph that every format is drawn from, and the words that they all use."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

from sagaops.presenting.labels import label

START: Final = "\0start"
ANY_STATE: Final = "\0any"
ELSEWHERE: Final = "\0computed"
TOO_LATE: Final = "\0late"
ENDED: Final = "\0ended"
"""The keys of the nodes that are not states. No name can hold NUL."""

PARENT_OF: Final = "parent of"


class NodeKind(Enum):
    START = auto()
    STATE = auto()
    END = auto()
    ROLLBACK = auto()
    ROLLED_BACK = auto()
    PLACEHOLDER = auto()
    """Stands for several states, or for one that is missing."""
    EVENT = auto()
    COMMAND = auto()
    POLICY = auto()
    WORKFLOW = auto()
    SERVICE = auto()


class EdgeKind(Enum):
    NEXT = auto()
    JUMP = auto()
    COMPUTED = auto()
    STAY = auto()
    TIMEOUT = auto()
    FAIL = auto()
    REFUSED = auto()
    UNDO = auto()
    OBSERVED = auto()
    """A move that instances made and the code does not spell out."""


@dataclass
class Node:
    key: str
    label: str
    kind: NodeKind
    note: str = ""
    group: str | None = None
    count: int | None = None
    suspended: int = 0
    stalled: int = 0
    on_path: bool = False
    is_current: bool = False

    @property
    def badges(self) -> list[tuple[str, str]]:
        """What an overlay says of it, each with its role."""
        counts = {"suspended": self.suspended, "stalled": self.stalled}
        found = [(label(word).sign, word, count) for word, count in counts.items() if count]
        if self.is_current:
            return [("◀ here", "path"), *((f"{sign} {word}", word) for sign, word, _ in found)]
        if self.on_path:
            return [("✓", "path")]
        counted = [(f"{self.count:,}", "count")] if self.count else []
        return counted + [(f"{sign} {count:,} {word}", word) for sign, word, count in found]


@dataclass(frozen=True)
class NodeAction:
    """Something that happens on an edge, and what takes it back."""

    text: str
    undo: str | None = None


@dataclass
class Edge:
    source: str
    target: str
    kind: EdgeKind
    label: str = ""
    event: str | None = None
    """The name of the ledger row that makes this move."""
    step: str = ""
    note: str = ""
    undo: str | None = None
    actions: tuple[NodeAction, ...] = ()
    is_join: bool = False
    count: int = 0
    timing: str = ""
    """How long its step takes, in words."""
    on_path: bool = False

    @property
    def badge(self) -> str:
        return "✓" if self.on_path else f"×{self.count:,}" if self.count else ""

    @property
    def captions(self) -> list[tuple[str, str]]:
        """The lines of its label in a picture, each with its role."""
        lines = [
            (" ".join(filter(None, (self.label, self.badge))), "event"),
            (" ".join(filter(None, (self.step, self.note and f"({self.note})"))), "note"),
            (f"undo: {self.undo}" if self.undo else "", "undo"),
        ]
        for action in self.actions:
            lines += [(action.text, "note"), (f"undo: {action.undo}" if action.undo else "", "undo")]
        return [(text, role) for text, role in lines if text]


@dataclass
class Diagram:
    title: str
    is_system: bool = False
    nodes: dict[str, Node] = field(default_factory=dict)
    """By key, in reading order. A state's key is its name."""
    edges: list[Edge] = field(default_factory=list)
    shows_path: bool = False

    def add(self, node: Node) -> Node:
        """Returns the node that has its key, which may be an earlier one."""
        return self.nodes.setdefault(node.key, node)

    def edges_from(self) -> dict[str, list[Edge]]:
        edges: dict[str, list[Edge]] = {key: [] for key in self.nodes}
        for edge in self.edges:
            edges[edge.source].append(edge)
        return edges

    @property
    def arrows(self) -> list[Edge]:
        """The edges that a picture draws as lines."""
        return [edge for edge in self.edges if edge.source != edge.target]

    def loops(self) -> dict[str, list[str]]:
        """By node, what stays in it. Pictures write that inside it, since their layouts cross a loop's label."""
        loops: dict[str, list[str]] = {key: [] for key in self.nodes}
        for edge in self.edges:
            if edge.source == edge.target:
                loops[edge.source].append(f"↺ {' · '.join(text for text, _ in edge.captions)}")
        return loops

    def groups(self) -> dict[str | None, list[Node]]:
        groups: dict[str | None, list[Node]] = {}
        for node in self.nodes.values():
            groups.setdefault(node.group, []).append(node)
        return groups

    def ids(self) -> dict[str, str]:
        """Names never serve as ids: a format would read some of them as its own syntax."""
        return {key: f"n{number}" for number, key in enumerate(self.nodes)}
