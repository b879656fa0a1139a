"""From a key to an action: what it is aimed at, what will happen, and the dialogs that ask."""
