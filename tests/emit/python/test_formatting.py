"""What `wrap` gives is a fixed point of black, though black sees few of its lines."""

import ast
import random

import pytest

import derivgen
from derivgen.emit.python.formatting import format_source, wrap
from tests.emit.features.loading import FOLDER
from tests.support.libraries import PYTORCH_SPEC, ROOT


@pytest.mark.parametrize(
    "spec",
    [ROOT / "derivatives.yaml", FOLDER / "derivatives.yaml", PYTORCH_SPEC],
    ids=["root", "features", "pytorch"],
)
@pytest.mark.slow
def test_generated_packages(spec, tmp_path):
    derivgen.generate(spec, tmp_path, namespace="ns", targets="python", keep_going=True)
    for name in "__init__.py", "_nodes.py":
        text = (tmp_path / "python" / "ns" / name).read_text()
        assert format_source(text) == text


def _expression(generator, depth):
    def name():
        return "n" * generator.choice([1, 5, 12, 20, 30])

    def items(least=0):
        number = generator.randint(least, 4)
        return ", ".join(_expression(generator, depth - 1) for _ in range(number))

    def one():
        return _expression(generator, depth - 1)

    forms = [name, name, lambda: '"a, b) [' + "s" * generator.randint(0, 70) + '"']
    if depth:
        forms += [
            *[lambda: f"{name()}.{name()}({items()})"] * 4,
            lambda: f"{name()}({one()}, key={one()})",
            lambda: f"{name()}({items()}).{name()}()",
            lambda: f"[{items()}]",
            lambda: f"({items(2)})",
            lambda: f"{name()} * {name()}({items()})",
            lambda: f"{name()}({name()} if {name()} else {name()})",
        ]
    return generator.choice(forms)()


def test_random_lines():
    generator = random.Random(0)
    starts = ["", "return ", "result = ", "ctx.kept = ", "first, second = "]
    lines = [
        f"    {generator.choice(starts)}{'f' * generator.randint(1, 40)}({_expression(generator, 2)})"
        for _ in range(600)
    ]
    text = "\n".join(["def function():", *lines, ""])
    wrapped = wrap(text)
    assert ast.dump(ast.parse(wrapped)) == ast.dump(ast.parse(text))
    assert format_source(wrapped) == wrapped
