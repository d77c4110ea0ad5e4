"""The kernel compiler, for every back end. docs/compiler.md follows an op through it."""
