"""The model checker: mistakes that show only when declarations are read together, or against live instances."""
