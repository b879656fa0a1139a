"""How to start the command line, for messages that suggest a command."""

name = "sagaops"
"""As a shell takes it. A framework that offers the command line as one of its own commands, as Django does, sets it."""
