"""Passes values from forward to backward, as hidden outputs of the op.

A kept value has no history, so a second derivative through it would miss a term. Either
backward computes it again whenever it is being differentiated, or the value is *tracked*:
it gets a gradient and a tangent of its own, as any output does.
"""
