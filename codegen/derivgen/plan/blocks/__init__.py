"""Runs an op in blocks through a matrix product whose large result is only reduced."""
