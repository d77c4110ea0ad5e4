"""Decides, once for both back ends, what each node saves, when, and computes."""
