"""Passes values from forward to backward, as hidden outputs of the op.

A kept value has no history, so a second derivative through it would miss a term. Either
backward computes it again whenever it is being differentiated, or the value is *tracked*:
it gets a gradient and a tangent of its own, as any output does.

With `shapes`, values are priced in bytes at typical sizes, in the call in which each is largest.
A reduction is kept unless it is over fewer than 16 numbers. Small products, gathers, joins and
values for each pair or edge are computed again. Where forward has no kernel, an op with a
product or a scan also keeps what would take three passes, if it keeps no more than autograd.
"""
