"""The services that steps use: whether each is up, how many calls it can take, and the rows that wait for it."""
