"""Words and colours that the command line and the console share. Nothing here loads Typer, Rich or the database."""
