"""Realistic forwards derive, agree with autograd, and keep less than it does.

DERIVGEN_ALL_SAMPLES=1 compiles them all in C++. The default is a third.
"""

import pytest

from tests.ops.comparing import GRADIENTS, STAGES, Trial
from tests.ops.forwards import (
    FORWARDS,
    GROUPS,
    IN_CPP,
    ROW_WISE,
    Derived,
    derived_forwards,
    draw_arguments,
    kept_by,
)

_NUMBERS_PER_ROW = 8
pytestmark = pytest.mark.slow
each = pytest.mark.parametrize(
    ("formula", "target"),
    [*((at, "python") for at in FORWARDS), *((at, "cpp") for at in IN_CPP)],
)


@each
def test_each_agrees_with_autograd(formula, target):
    function = derived_forwards(target)[formula]
    assert isinstance(function, Derived), function
    trial = Trial(function.own(draw_arguments()))
    found = trial.differences(function, function.reference, STAGES)
    assert GRADIENTS in found
    assert not any(found.values()), found


@each
def test_none_keeps_more_than_autograd(formula, target):
    """Parameters apart: `f(x + bias)` keeps both terms, where autograd keeps the sum."""
    kept = kept_by(derived_forwards(target)[formula])
    assert kept.derived <= kept.autograd


@pytest.mark.parametrize("target", ["python", "cpp"])
def test_work_on_rows_keeps_its_inputs_and_a_few_numbers_for_each_row(target):
    functions = derived_forwards(target)
    chosen = (item for title in ROW_WISE for item in GROUPS[title] if item in functions)
    kept = {item: kept_by(functions[item]) for item in chosen}
    for formula, item in kept.items():
        assert (
            item.derived <= item.inputs + 4 * _NUMBERS_PER_ROW * item.num_rows
        ), formula
    derived, autograd, *_ = map(sum, zip(*kept.values(), strict=True))
    assert derived < 0.6 * autograd
