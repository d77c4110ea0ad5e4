"""Forwards as people write them, each as a derived op and as plain PyTorch.

`python -m tests.ops.forwards` prints the share that derives, and the bytes kept.
"""

import ast
import functools
import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves

import derivgen
from tests.ops.entries import write_spec
from tests.ops.sampling import is_inexact
from tests.support.libraries import IS_EXHAUSTIVE, OUTPUT, load

_TEXT = Path(__file__).with_name("forwards.txt").read_text(encoding="utf-8")
GROUPS = {
    title.removeprefix("# "): formulas
    for title, *formulas in map(str.splitlines, _TEXT.split("\n\n")[1:])
}
FORWARDS = [formula for formulas in GROUPS.values() for formula in formulas]
IN_CPP = FORWARDS[:: 1 if IS_EXHAUSTIVE else 3]
ROW_WISE = ("Activations", "Norms", "Losses")


def draw_arguments(num_rows=3, width=6, dtype=torch.float64):
    torch.manual_seed(0)

    def draw(*sizes):
        return torch.randn(sizes, dtype=dtype)

    return {
        **{name: draw(num_rows, width) for name in "xy"},
        **{name: draw(width) for name in "wb"},
        **{name: draw(2, 2, num_rows, 8) for name in "qkv"},
        **{name: draw(num_rows + 2, 3) for name in ("points", "others")},
        "probs": draw(num_rows, width).softmax(-1),
        "mask": draw(num_rows, width) > -0.5,
        "labels": torch.arange(num_rows) % width,
        "image": draw(2, 4, width, 6),
        "gain": draw(4),
        "quaternion": draw(num_rows + 2, 4),
        "matrix": draw(3, 4, 4),
        "p": 0.7,
    }


def names_in(formula):
    nodes = ast.walk(ast.parse(formula))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def in_pytorch(formula, arguments):
    modules = {"torch": torch, "F": torch.nn.functional, "math": math}
    return eval(formula, modules | arguments)


class Derived(NamedTuple):
    formula: str
    names: list
    op: object

    def __call__(self, arguments):
        return self.op(*(arguments[name] for name in self.names))

    def reference(self, arguments):
        return in_pytorch(self.formula, arguments)

    def own(self, arguments):
        return {name: arguments[name] for name in self.names}


@functools.cache
def derive(formulas, name, target):
    """The op of each formula, or the errors that say why it has none."""
    arguments = draw_arguments()
    names = [[key for key in arguments if key in names_in(item)] for item in formulas]
    entries = {}
    for at, formula in enumerate(formulas):
        typed = [f"{'float' if key == 'p' else 'Tensor'} {key}" for key in names[at]]
        schema = f"f{at}({', '.join(typed)}) -> Tensor"
        entries[f"f{at}"] = {"name": schema, "forward": formula, "derive": True}
    errors = {}
    for item in derivgen.check(
        write_spec(OUTPUT / f"{name}_{target}_all.yaml", entries.values())
    ):
        if item.severity == "error":
            errors.setdefault(item.op, item.message)
    sound = [entry for key, entry in entries.items() if key not in errors]
    library = load(write_spec(OUTPUT / f"{name}_{target}.yaml", sound), name, target)
    return {
        formula: errors.get(key) or Derived(formula, names[at], library.function(key))
        for at, (key, formula) in enumerate(zip(entries, formulas, strict=True))
    }


def derived_forwards(target):
    return derive(tuple(FORWARDS if target == "python" else IN_CPP), "forwards", target)


def kept_bytes(function, arguments):
    """Of the distinct storages that `function` saves for backward, its inputs included.

    A parameter, which is a floating input of lower rank than another, is not counted:
    the model holds it anyway.
    """
    storages = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage
        return tensor

    arguments = {
        name: value.clone().requires_grad_() if is_inexact(value) else value
        for name, value in arguments.items()
    }
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(arguments)
    inputs = list(filter(is_inexact, arguments.values()))
    for item in inputs:
        if item.ndim < max(other.ndim for other in inputs):
            storages.pop(item.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


class Kept(NamedTuple):
    derived: int
    autograd: int
    inputs: int
    num_rows: int


def kept_by(function):
    num_rows = 256  # As many as columns, since some forwards reduce over the rows.
    arguments = function.own(draw_arguments(num_rows, num_rows, torch.float32))
    inputs = sum(
        item.nbytes for item in tree_leaves(arguments) if torch.is_tensor(item)
    )
    sizes = (kept_bytes(item, arguments) for item in (function, function.reference))
    return Kept(*sizes, inputs, num_rows)


def main():
    functions = derived_forwards("python")
    for title, formulas in GROUPS.items():
        found = [functions[item] for item in formulas]
        kept = [kept_by(item) for item in found if isinstance(item, Derived)]
        share = sum(item.derived for item in kept) / sum(item.autograd for item in kept)
        print(f"{title}: {len(kept)} of {len(found)} derive, and keep {share:.0%}")


if __name__ == "__main__":
    main()
