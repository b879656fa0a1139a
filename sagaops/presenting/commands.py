"""Command lines that can be pasted into a shell."""

import shlex


def pasteable(command: str) -> str:
    """A word with invisible characters is written as `$'...'`, which bash and zsh turn back into the same word."""
    return command if command.isprintable() else " ".join(map(_quoted, shlex.split(command)))


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    kept = (c if c.isprintable() and c not in "\\'" else "".join(f"\\x{b:02x}" for b in c.encode()) for c in word)
    return f"$'{''.join(kept)}'"
