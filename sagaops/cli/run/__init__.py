"""The commands that set up, run and watch over an installation."""
