"""The commands that change instances and rows."""
