"""The names that all the planned sagas share."""

ENDS = ("done", "declined")
ROLLED_BACK = ("compensated", "cancelled")
UNDOS = ("undo0", "undo1", "undo2", "undo3")
SERVICE = "bank"
NEW = "_v2"
"""What the second release adds to the names that it changes."""


def plain(name):
    """The name that both releases mean."""
    return name and name.removesuffix(NEW)


REMARKS = ("mute", "unmute", "note")
"""The actions that change only what operators are shown."""
