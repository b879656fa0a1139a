"""What every dialog has in common."""

from typing import ClassVar, TypeVar

from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen

from sagaops.display import visible

Result = TypeVar("Result")


class Dialog(ModalScreen[Result | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "leave")]

    def end(self, result: Result | None) -> None:
        """Closes the dialog, unless a key that was pressed twice has closed it already."""
        if self.is_active:
            self.dismiss(result)

    def action_leave(self) -> None:
        self.end(None)


def frame(title: str, classes: str = "") -> Vertical:
    box = Vertical(classes=f"frame {classes}")
    box.border_title = Content(visible(title, limit=200))
    return box
