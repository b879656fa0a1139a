"""Finds the password in a URL. The command line needs this before it needs the rest of masking."""

import re

# The last `@` counts, since a user's name or a password may hold one. In a web address, one in the path does not.
_PASSWORD = re.compile(
    r"((?<!http)(?<!https)://[^\s:/]{0,200}:)\S{1,500}(?=@)|(://[^\s:/]{0,200}:)[^\s/?#]{1,500}(?=@)"
)


def without_url_passwords(text: str, mask: str) -> str:
    return _PASSWORD.sub(lambda found: (found[1] or found[2]) + mask, text) if "://" in text else text
