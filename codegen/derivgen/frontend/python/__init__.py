"""Reads a Python function, as one call of it finds things, into the statements of a spec."""
