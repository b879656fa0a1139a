"""Tells a SQLite file's path from the other things that end up in a setting for the database."""

import re

_NO_FILE_NAME = re.compile(
    r"""
      ^[\w+.-]{2,}: | ://                         # a URL, or host:port. One letter is a Windows drive
    | ^\[[0-9a-f:]+\]                             # an IPv6 host
    | ^[^/\\]*@[^/\\]*/ | :[^\\]*@                # user@host/database, user:password@host
    | ^[\w ]+= | \bpassword=                      # a connection string of keywords
    | ^\$ | \$[{(] | %\w+% | ^[{<] | \{\{         # a variable or a template that nothing filled in
    | ^(none|null|undefined|postgres|postgresql)$
    | ^[\s'"] | [\s'"]$ | [\x00-\x1f]             # left over from a shell or an environment file
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_file_name(text: str) -> bool:
    """Whether the text is plainly a path. Any other path can still be given after `sqlite:///`."""
    return not _NO_FILE_NAME.search(text)
