"""The table of keys, from which the bindings, the help and the palette are made. The actions' are in `VERBS`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from textual.binding import Binding, BindingType

_NAMES = {"esc": "escape", "←→": "right", "↑↓": "down", "[ ]": "]"}


class Key(NamedTuple):
    label: str
    help: str
    actions: Mapping[str, str] = {}
    """Textual's action for each name of a key. It is empty where the widget with the focus has the binding."""
    title: str = ""
    """Its name in the palette, if it is there."""


def bindings(keys: Iterable[Key], *, priority: bool = False) -> list[BindingType]:
    return [Binding(name, action, priority=priority) for key in keys for name, action in key.actions.items()]


_TABS = {"right_square_bracket": "next_tab(1)", "left_square_bracket": "next_tab(-1)"}
FIND = Key("/", "Filter this list, or find an instance", {"slash": "find"}, "Find")
EVERYWHERE = (
    Key("↑ ↓ j k", "Move. PgUp and PgDn go by the page, g and G to the ends"),
    Key("1 … 9 0", "Go to a view"),
    Key("esc", "Go back", {"escape": "back"}),
    Key(
        ": ctrl+p",
        "Go to an id, switch profile, or find any view or action by its name",
        {"colon": "app.command_palette"},
    ),
    Key("y", "Copy the id of what the cursor is on", {"y": "copy('id')"}, "Copy the id"),
    Key("Y", "Copy the command that is suggested for it", {"Y": "copy('command')"}, "Copy the command"),
    Key("^r", "Refresh now. Every view also refreshes by itself", {"ctrl+r,f5": "reload"}, "Refresh"),
    Key("T", "Switch between light and dark", {"T": "app.light_or_dark"}, "Light or dark"),
    Key("?", "Explain this view", {"question_mark": "help"}, "Help"),
    Key("q", "Leave the console", {"q": "app.quit"}, "Quit"),
)
OVERVIEW = (
    Key("enter", "Open the rows behind this number"),
    Key("← →", "Go to the number before or after"),
    Key("/", "Find an instance by its id, or by a filter"),
)
VIEW_ALL = Key("v", "View all of it, uncut, as plain text that can be copied", {"v": "view_all"})
LIST = (
    Key("g G", "Go to the first or the last", {"home,g": "jump('first')", "end,G": "jump('last')"}),
    Key("← →", "Choose what the detail pane starts with", {"right,l": "section(1)", "left,h": "section(-1)"}),
    Key("tab", "Move between the list and the detail pane"),
    Key("z", "Give the detail pane the whole view", {"z": "zoom"}),
    VIEW_ALL,
)
READ = Key("enter", "Read about this one", {"enter": "choose"})
MEMBERS = READ._replace(help="List the group's members")
SEARCH = (
    Key("/", "Filter. Tab completes, Enter applies"),
    Key("[ ]", "Go through the tabs of the list", _TABS),
    Key("space", "Mark this one. Actions then apply to the marked ones", {"space": "mark"}),
    Key("a", "Mark all that the filter matches, on screen or not", {"a": "mark_all"}),
    Key("p", "Draw the instance's path", {"p": "path"}),
)
ROWS = (
    Key("f", "Follow: stay on the newest row as more arrive", {"f": "follow"}),
    Key("i", "Open the row's instance", {"i": "instance"}),
)
SORT = Key("o", "Sort by the nearest deadline, the longest idle, or the newest", {"o": "next_order"})
AUDIT_SEARCH = Key("/", "Search who, what and why, or for an id")
REPORT = (
    Key("enter", "Open what is behind this line"),
    Key("[ ]", "Go to a shorter or a longer period", _TABS),
)
GRAPH = (
    Key("enter", "Open the instances in this state"),
    Key("[ ]", "Go to the saga before or after", _TABS),
    Key("m", "Switch between the drawing, Mermaid and DOT", {"m": "next_form"}),
    Key("c", "Copy the source", {"c": "copy"}),
    Key("s", "Save the source in the current folder", {"s": "save"}),
    VIEW_ALL,
)


class Hint(NamedTuple):
    """A key in the footer, which shows only what applies now."""

    key: str
    meaning: str
    is_action: bool = False

    @property
    def pressed(self) -> str:
        """The key that a click on the hint stands for."""
        return _NAMES.get(self.key, self.key)


TYPING = [Hint("enter", "apply"), Hint("tab", "complete"), Hint("↑↓", "choose"), Hint("esc", "cancel")]
