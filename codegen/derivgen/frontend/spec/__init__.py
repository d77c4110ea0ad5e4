"""Reads a spec file into a frozen model in which everything keeps its place."""
