"""The operator API: looking at a ledger and acting on it, with no application code. Start at `operator.Operator`."""
