"""Compiles generated C++, and keeps what is compiled at run time."""
