"""What applications declare, and the one form that it all compiles to."""
