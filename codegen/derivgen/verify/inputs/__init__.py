"""Chooses the inputs that an op is checked on."""
