"""Derivation: gradients and tangents from a forward, and tangents from a backward."""
