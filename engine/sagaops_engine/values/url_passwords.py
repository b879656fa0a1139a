"""Finds the password in a URL. The command line needs this before it needs the rest of masking."""

import re
from collections.abc import Iterator

from sagaops_engine.values.text import with_masks

_AFTER_USER = re.compile(r"://[^\s:/]{0,200}+:")
# The last `@` counts, since a user's name or a password may hold one. In a web address, one in the path does not.
_REST_OF_WEB_HOST, _REST_OF_URL = re.compile(r"[^\s/?#]*"), re.compile(r"\S*")


def url_password_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each password starts and ends. No character is read twice."""
    position = 0
    while user := _AFTER_USER.search(text, position):
        is_web = text.endswith(("http", "https"), 0, user.start())
        rest = (_REST_OF_WEB_HOST if is_web else _REST_OF_URL).match(text, user.end())
        assert rest
        position = rest.end()
        if (end := text.rfind("@", user.end(), position)) > user.end():
            yield user.end(), end


def without_url_passwords(text: str, mask: str) -> str:
    return with_masks(text, url_password_spans(text), mask)
