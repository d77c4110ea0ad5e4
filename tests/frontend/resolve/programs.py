"""Runs blocks of statements as ops and as Python, and compares the two."""

import itertools
import math
import textwrap

import torch
import torch.nn.functional as F
import yaml

from tests.support.libraries import make, open_library

ARGUMENTS = "Tensor x, Tensor y, Tensor? b, int n, float p, bool k"
_NUMBERS = itertools.count()


def spec_of(programs, **keys):
    """`programs` maps each op's name to its forward."""
    ops = [
        {"name": f"{name}({ARGUMENTS}) -> Tensor", "forward": text, **keys}
        for name, text in programs.items()
    ]
    return yaml.dump({"namespace": "demo", "derive": True, "ops": ops})


def module_of(text, folder):
    """The Python nodes of a spec, with no kernels to compile."""
    namespace = f"statements{next(_NUMBERS)}"
    (folder / "spec.yaml").write_text(text)
    path = make(folder / "spec.yaml", namespace, "python", output=folder)
    return open_library("python", namespace, path).module


def as_python(text):
    names = {"torch": torch, "F": F, "math": math}
    exec("def f(x, y, b, n, p, k):\n" + textwrap.indent(text, "    "), names)
    return names["f"]


def calls():
    generator = torch.Generator().manual_seed(0)
    for has_bias, n, k in itertools.product((False, True), (0, 2, 3), (False, True)):
        x, y, b = (
            torch.randn(shape, dtype=torch.float64, generator=generator)
            for shape in ((3, 4), (3, 4), (4,))
        )
        yield x, y, b if has_bias else None, n, 1.5, k


def outcome(function, arguments):
    """The result, and the gradient of each tensor."""
    arguments = [
        item.clone().requires_grad_() if torch.is_tensor(item) else item
        for item in arguments
    ]
    tensors = [item for item in arguments if torch.is_tensor(item)]
    torch.manual_seed(0)
    result = function(*arguments)
    weights = torch.arange(result.numel()).view(result.shape).cos()
    total = (result * weights).sum() + sum(item.sum() for item in tensors) * 0
    return result.detach(), torch.autograd.grad(total, tensors)


def assert_same(op, text):
    for arguments in calls():
        expected = outcome(as_python(text), arguments)
        torch.testing.assert_close(outcome(op, arguments), expected)
