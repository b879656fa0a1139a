"""What runs next and what a result changes. Pure: the time and randomness are passed in."""
