"""The SQL behind the operator API."""
