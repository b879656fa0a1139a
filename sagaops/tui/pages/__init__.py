"""Turns what the operator API returns into Rich renderables. All of it runs off the UI thread."""
