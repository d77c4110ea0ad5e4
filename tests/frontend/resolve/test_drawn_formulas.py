"""Random well-typed formulas mean the same however they are spelt, printed or run."""

import json
import math

import pytest

from derivgen.frontend.formula.parser import parse_formula
from tests.checks.linting import resolve
from tests.frontend.resolve.drawing import ARGUMENTS, draw_formulas
from tests.frontend.resolve.resolving import structure
from tests.support.formula_text import print_formula


def entries(formulas):
    return [
        {"name": f"f{number}({ARGUMENTS}) -> Tensor", "forward": formula}
        for number, formula in enumerate(formulas)
    ]


def values(spec):
    resolved = resolve(json.dumps(spec))
    assert not resolved.spec.diagnostics and not resolved.diagnostics
    return [structure(entry.forward) for entry in resolved.ops]


@pytest.mark.parametrize("seed", range(3))
def test_spelling_printing_and_form_change_nothing(seed):
    cpp, python = zip(*draw_formulas(seed, 100), strict=True)
    expected = values(entries(cpp))
    assert len(set(expected)) > 80
    for formulas in cpp, python:
        trees = [parse_formula(formula) for formula in formulas]
        printed = [print_formula(tree) for tree in trees]
        assert [parse_formula(formula) for formula in printed] == trees
        assert values({"ops": entries(formulas)}) == expected
        assert values(entries(printed)) == expected


@pytest.mark.parametrize("target", ["python", "cpp"])
def test_each_back_end_computes_what_python_does(target):
    import torch

    from tests.support.libraries import OUTPUT, load

    drawn = draw_formulas("running", 24)
    spec = entries(formula.cpp for formula in drawn)
    # No true derivative, so that backward is seen to run the formula.
    for entry, formula in zip(spec, drawn[::-1], strict=True):
        entry["x"] = f"grad * {formula.python}"
    path = OUTPUT / "evaluated.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"ops": spec}, indent=1))
    library = load(path, "evaluated", target)

    generator = torch.Generator().manual_seed(0)
    x, y, b, grad = torch.randn(4, 3, 3, dtype=torch.float64, generator=generator)
    modules = {"torch": torch, "F": torch.nn.functional, "math": math}
    for others in {"b": b, "p": 0.7, "n": -3, "k": True}, {
        "b": None,
        "p": -1.5,
        "n": 2,
        "k": False,
    }:
        names = {"x": x, "y": y, **others}
        expected = [eval(formula.python, modules | names) for formula in drawn]
        for number, formula in enumerate(drawn):
            leaf = x.clone().requires_grad_()
            output = library.function(f"f{number}")(leaf, y, **others)
            (gradient,) = torch.autograd.grad(output, leaf, grad)
            torch.testing.assert_close(output, expected[number], msg=formula.cpp)
            torch.testing.assert_close(
                gradient, grad * expected[~number], msg=drawn[~number].python
            )
