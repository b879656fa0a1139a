"""The whole ledger in numbers: the overview, health, failure groups and charts."""
