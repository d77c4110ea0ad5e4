"""A formula's integers are Python's, or else it raises. They never wrap round."""

import itertools

import pytest
import torch

EDGES = [0, 1, -1, 3, -7, 63, 64, 2**21, 2**32, 2**62, -(2**62), 2**63 - 1, -(2**63)]
FORMULAS = ["a + b", "a - b", "a * b", "a << b", "a >> b", "a // b", "a % b", "-a"]
FORMULAS += ["abs(a)", "a ** 3", "int(a * 1.5)", "size * b", "number * b"]


@pytest.mark.parametrize("formula", FORMULAS)
def test_right_or_an_error(ops, formula):
    for a, b in itertools.product(EDGES, EDGES):
        if formula == "a << b" and b > 64:  # Python would run out of memory.
            continue
        try:
            expected = eval(formula, {"a": a, "b": b, "size": a, "number": a})
        except (ValueError, ZeroDivisionError):
            expected = None
        arguments = torch.ones(1), formula, a, b, a, a
        if expected is not None and -(2**63) <= expected < 2**63:
            assert ops.integers(*arguments) == expected
        else:
            with pytest.raises((RuntimeError, ValueError, ZeroDivisionError)):
                ops.integers(*arguments)
