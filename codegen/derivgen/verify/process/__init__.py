"""Generates the nodes of a spec, and has them checked in another process."""
