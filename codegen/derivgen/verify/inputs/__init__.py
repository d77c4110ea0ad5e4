"""Chooses the inputs that an op is checked on.

Every run tries 0 to 4 dimensions, empty and broadcast shapes, and the pairs that products
take. Values have either sign, from 0.02 to 45, with zeros, ones, and some near 800 for NaN.
Flags take both values, strings those that formulas name, and optional arguments are absent.

Without `--quick` come 5 dimensions, channels-last, values from 1e-4 to 300, both sides of
each constant that is compared or clamped with, two zeros, ties, rows of `-inf`, masks with a
row all true or all false, `[]`, an unnamed string, and an `ignore_index` among the labels.

An op may not be meant for a negative `eps`, a count of 0, values below a clamp of 1e-10,
guessed empty tensors if it is derived, or an odd size or a repeated index that no sample has.
A failure on one of those is only a warning.
"""
