"""Changing things: a class for each action, their registry, and the previews, bulk runs and audit that all share."""
