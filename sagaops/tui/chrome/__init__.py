"""What surrounds every view: the header, the bar of keys, the help and the command palette."""
