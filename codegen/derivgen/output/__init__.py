"""Puts generated text on disk, without losing a file or causing a needless recompile."""
