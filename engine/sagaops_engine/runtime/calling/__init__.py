"""Calls users' functions: their attempts, hooks, event loop, time limits and errors."""
