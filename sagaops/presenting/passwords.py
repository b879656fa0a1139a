"""Takes database passwords out of free text, such as an error's message or a line of source in a traceback."""

import re

from sagaops_engine.values.url_passwords import without_url_passwords

_KEY = r"(password\s?=\s?)"
_SETTING = re.compile(_KEY + r"""(?:'[^'\n]*'|"[^"\n]*"|[^\s&"']+)""", re.I)
_FRAME_OR_SETTING = re.compile(rf'^(  File ".*\n    .*)|{_SETTING.pattern}', re.I | re.M)
_LITERAL = re.compile(rf"""(?:{_KEY}[a-z]{{0,2}})?(\"\"\".*|'''.*|'(?:\\.|[^'\n])*'?|"(?:\\.|[^"\n])*"?|#.*)""", re.I)


def without_passwords(text: str) -> str:
    return _FRAME_OR_SETTING.sub(_masked, without_url_passwords(text, "***"))


def _masked(found: re.Match[str]) -> str:
    """In a traceback's line of source, only a literal or a comment can hold a password. The rest is code."""
    return _LITERAL.sub(_masked_literal, found[1]) if found[1] else f"{found[2]}***"


def _masked_literal(found: re.Match[str]) -> str:
    return f"{found[1]}***" if found[1] else _SETTING.sub(r"\1***", found[2])
