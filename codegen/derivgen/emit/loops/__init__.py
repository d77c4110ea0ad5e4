"""Prints fusion groups as C++ loops, in files that include nothing of torch's."""
