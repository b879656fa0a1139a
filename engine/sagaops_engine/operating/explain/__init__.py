"""Explaining one instance: why it is where it is, its timeline and its rollback."""
