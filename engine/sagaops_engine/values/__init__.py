"""The values that the ledger holds: JSON, ids, names and times."""
