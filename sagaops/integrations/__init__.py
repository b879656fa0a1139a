"""Joins sagaops to the tools that a team already runs. Import each module by its own name."""
