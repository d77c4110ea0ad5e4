"""The checks. Each takes one trial, and yields what it found."""
