"""Prints regions as Triton kernels and their hosts, for the Python package."""
