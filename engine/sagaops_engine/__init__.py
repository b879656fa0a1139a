"""The saga engine. Applications import its public names from `sagaops`."""
