"""One module for each view. A view reads the ledger and knows what its keys mean."""
