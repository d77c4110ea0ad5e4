"""Joins the formulas of one entry, and all that they call, into a graph."""
