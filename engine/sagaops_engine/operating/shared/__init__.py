"""What all parts of the operator API use: the session, targets, pages, look-ups and wording."""
