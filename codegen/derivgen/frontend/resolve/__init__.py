"""Gives formulas their meaning: syntax trees in, typed values out."""
