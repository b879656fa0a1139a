"""Styled text. Whatever came from the ledger becomes a `Text` here, made visible and never read as markup."""

from collections.abc import Iterable, Mapping
from typing import Final

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from rich.text import Text

from sagaops.display import visible
from sagaops.presenting.labels import Tone, label, shown_id
from sagaops.presenting.passwords import without_passwords
from sagaops.tui.places import Place, exactly, instances_of, the_row
from sagaops_engine.operating import FailureGroup, FailureHistory, LedgerRow

MUTED: Final = "bright_black"
LINE: Final = "black"
KEY: Final = "bold blue"
TONES: Final[Mapping[Tone, str]] = {
    "good": "green",
    "busy": "cyan",
    "warning": "yellow",
    "bad": "red",
    "undone": "magenta",
    "quiet": MUTED,
}

LINE_LIMIT: Final = 300
PROSE_LIMIT: Final = 2000


def words(text: str | None, style: str = "", limit: int = LINE_LIMIT) -> Text:
    return Text.assemble((visible(text or "", limit=limit), style))


def prose(text: str | None, style: str = "", limit: int = PROSE_LIMIT) -> Text:
    """Styles sentences, and masks the passwords of any error that they quote."""
    return words(scrubbed(text, limit), style, limit)


def scrubbed(text: str | None, limit: int = LINE_LIMIT) -> str:
    """Keeps more than will be shown, so that a password is not cut off from the sign that it is one."""
    return without_passwords((text or "")[: limit + 1000])


def status_words(status: str) -> tuple[str, str]:
    shown = label(status)
    return f"{shown.sign} {shown.words}", TONES[shown.tone]


def badge(status: str) -> Text:
    return words(*status_words(status))


def sign(status: str) -> Text:
    shown = label(status)
    return words(shown.sign, TONES[shown.tone])


def tally(number: object, status: str, noun: str | None = None) -> Text:
    """Styles a count, as in `✗ 12 suspended`."""
    shown = label(status)
    tone, amount = TONES[shown.tone], f"{number:,}" if isinstance(number, int) else str(number)
    return Text.assemble((f"{shown.sign} {amount}", f"bold {tone}"), " ", words(noun or shown.words, tone))


def leading_to(place: Place) -> Style:
    return Style(meta={"place": place})


def link(text: Text, place: Place) -> Text:
    """Makes the text a link, which opens the place on Enter or a click."""
    text.stylize(leading_to(place))
    return text


def instance_link(saga: str, correlation_id: str, *, with_saga: bool = False) -> Text:
    name = f"{saga} {shown_id(correlation_id)}" if with_saga else shown_id(correlation_id)
    return link(words(name, "blue"), instances_of(saga, exactly(correlation_id)))


def row_link(row_id: int) -> Text:
    return link(words(f"row {row_id}", "blue"), the_row(row_id))


def dotted(parts: Iterable[Text | str | None]) -> Text:
    """Joins the parts with dots. Plain strings are muted."""
    return words(" · ", MUTED).join(words(part, MUTED) if isinstance(part, str) else part for part in parts if part)


def short_name(name: str) -> str:
    """Returns a command's or a policy's name without its domain."""
    return name.rpartition("::")[2]


def short_title(call: LedgerRow | FailureGroup | FailureHistory) -> str:
    """The same for a row or a failure group, where an undo must not pass for the forward command."""
    return call.title.replace(call.name, short_name(call.name))


def cut_inside(text: str, width: int) -> str:
    """Shortens text in the middle, since ids often differ only at the end."""
    if cell_len(text) <= width:
        return text
    start = (width - 1) // 2
    return f"{set_cell_size(text, start)}…{set_cell_size(text[::-1], width - 1 - start)[::-1]}"


def one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def cell(text: str | None, style: str = "") -> tuple[str, str]:
    """Returns the text and style of a table's cell."""
    return visible(scrubbed(text), limit=LINE_LIMIT), style
