"""Prints fusion groups as Triton kernels, for the Python package."""
