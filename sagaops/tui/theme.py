"""The two themes. Text is styled with ANSI colour names, and each theme says what those names look like."""

from typing import Final, NamedTuple

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


class Colours(NamedTuple):
    name: str
    dark: bool
    background: str
    surface: str
    panel: str
    selection: str
    line: str
    muted: str
    text: str
    red: str
    green: str
    yellow: str
    blue: str
    magenta: str
    cyan: str

    def theme(self) -> Theme:
        variables = {
            "line": self.line,
            "muted": self.muted,
            "selection": self.selection,
            "border": self.blue,
            "border-blurred": self.line,
            "scrollbar": self.line,
            "scrollbar-hover": self.muted,
            "scrollbar-active": self.blue,
            "scrollbar-background": self.background,
            "block-cursor-background": self.selection,
            "block-cursor-foreground": self.text,
            "block-cursor-blurred-background": self.selection,
        }
        return Theme(
            self.name,
            primary=self.blue,
            secondary=self.cyan,
            accent=self.magenta,
            warning=self.yellow,
            error=self.red,
            success=self.green,
            foreground=self.text,
            background=self.background,
            surface=self.surface,
            panel=self.panel,
            dark=self.dark,
            variables=variables,
        )

    def ansi(self) -> TerminalTheme:
        hues = (self.red, self.green, self.yellow, self.blue, self.magenta, self.cyan, self.text)
        normal, bright = ([Color.parse(each).rgb for each in (grey, *hues)] for grey in (self.line, self.muted))
        return TerminalTheme(Color.parse(self.background).rgb, Color.parse(self.text).rgb, normal, bright)


DARK: Final = Colours(
    "sagaops-dark",
    dark=True,
    background="#12151c",
    surface="#1a1f2a",
    panel="#242b3a",
    selection="#2a3a5c",
    line="#3a4358",
    muted="#8d98b0",
    text="#dde3ef",
    red="#ff7b86",
    green="#7fd6a0",
    yellow="#f0c274",
    blue="#7fb0ff",
    magenta="#c7a2ff",
    cyan="#6fd3e3",
)
LIGHT: Final = Colours(
    "sagaops-light",
    dark=False,
    background="#fcfcfd",
    surface="#f1f3f7",
    panel="#e3e7ef",
    selection="#d3e2fc",
    line="#bcc4d3",
    muted="#5c677d",
    text="#1e2533",
    red="#bf2236",
    green="#17703f",
    yellow="#8f5a00",
    blue="#1f5bc8",
    magenta="#7440c2",
    cyan="#0a6c80",
)
