"""Takes database passwords out of free text, such as an error's message or a line of source in a traceback."""

import re

# The last `@` counts, since a mistyped URL may have more. In a web address, what looks like a password is often a port.
_IN_URL = re.compile(r"((?<!http)(?<!https)://[^\s:/@]{0,200}:)\S{1,500}(?=@)")
_AS_SETTING = re.compile(r"""(?i)(password\s?=\s?)(?:'[^'\n]*'|"[^"\n]*"|[^\s&"']+)""")


def without_passwords(text: str) -> str:
    return _AS_SETTING.sub(r"\1***", _IN_URL.sub(r"\1***", text))
