"""Compiles generated C++ against the installed torch."""
