"""Changing things: a class for each action, their registry, and the previews, bulk runs and audit that all share."""

from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.registry import Action

__all__ = ["Action", "ActionResult"]
