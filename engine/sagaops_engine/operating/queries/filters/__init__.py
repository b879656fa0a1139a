"""The filter language of `--where` and the console's filter bar."""
