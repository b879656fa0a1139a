"""What runs next and what a result changes. The time and any randomness that decides are passed in."""
