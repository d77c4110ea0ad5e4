"""Mutants of the root spec's derivative formulas, each as an op of its own.

`python -m tests.verify.mutating [SPEC]` verifies every one, where the test takes a
sample. SPEC is another release's root spec.
"""

import itertools
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
from torch.autograd import forward_ad

import derivgen
from derivgen.checks.selection import JUDGEMENTS
from derivgen.ir import syntax
from tests.support import libraries
from tests.verify.verifying import ROOT, verify

SPEC = ROOT / "derivatives.yaml"
# For the ops whose tensors cannot all have one shape.
SHAPES = {
    "project": [(2, 3, 4), (5, 4), (5,)],
    "float8_linear": [(2, 3, 4), (5, 4)],
}


class Mutant(NamedTuple):
    op: str
    kind: str
    change: str
    entry: str  # The whole entry's text.


def _changes(node, text):
    """Each kind of mistake at `node`, with the text that replaces it."""

    def of(part):
        return text[part.start : part.end]

    if isinstance(node, syntax.Constant) and type(node.value) in (int, float):
        yield "constant", repr(node.value + 1)
        yield "constant", f"{node.value * 1.01:.6g}"
    if isinstance(node, syntax.Unary) and node.operator == "-":
        yield "sign", of(node.operand)
    if isinstance(node, syntax.Call) and of(node).endswith(".conj()"):
        yield "conjugate", of(node).removesuffix(".conj()")
    if not isinstance(node, syntax.Binary) or node.operator not in "+-*/@":
        return
    left, right = of(node.left), of(node.right)
    if node.operator in "+-":
        yield "sign", f"{left} {'-' if node.operator == '+' else '+'} {right}"
    else:
        yield "sign", f"(-({of(node)}))"
    if node.operator in "-/@":
        yield "operand", f"({right}) {node.operator} ({left})"
    if node.operator != "@":
        yield from (("dropped", left), ("dropped", f"({right})"))


def all_mutants(root=SPEC):
    spec = derivgen.load(root)
    source = spec.source.text
    for op in spec.ops:
        start = source.rindex("\n", 0, op.span.start) + 1
        start -= len(re.search(r"( *# derivgen:.*\n)*\Z", source[:start])[0])
        end = re.compile(r"\n\n|\Z").search(source, start).start()
        [derivatives] = op.derivatives
        tensors = [item.name for item in op.schema.arguments if item.type.is_tensor]
        # A changed `let` of a derived op makes another op, whose gradient is right.
        lets = () if op.derives else op.lets
        for definition in (*lets, *derivatives.gradients, *derivatives.tangents):
            formula = definition.formula
            for node in formula.nodes:
                changes = list(_changes(node, formula.text.value))
                name = (
                    getattr(node, "name", "") if isinstance(node, syntax.Name) else ""
                )
                stem, suffix = re.fullmatch(r"(.*?)(_[pt])?", name).groups("")
                if stem in tensors and len(tensors) > 1:
                    changes.append(
                        ("operand", tensors[tensors.index(stem) - 1] + suffix)
                    )
                span = formula.locate(node)
                for kind, new in changes:
                    old, new = source[span.start : span.end], " ".join(new.split())
                    entry = source[start : span.start] + new + source[span.end : end]
                    yield Mutant(op.name, kind, f"{old} -> {new}", entry)


def _results(function, schema, name, scale, number, dtype):
    """Gradients and tangents on inputs that owe nothing to `verify`."""
    torch.manual_seed(0)
    shapes = iter(SHAPES.get(name, itertools.repeat((2, 3, 4))))
    arguments = []
    for item in schema.arguments:
        if item.type.is_tensor:
            tensor = torch.randn(next(shapes), dtype=dtype)
            arguments.append(tensor.real > 0 if item.name == "mask" else tensor * scale)
        else:
            arguments.append(number if item.type.name == "float" else int(number))
    tracked = [
        at for at, item in enumerate(arguments) if getattr(item, "dtype", 0) == dtype
    ]

    def call(*tensors):
        given = dict(zip(tracked, tensors, strict=True))
        outputs = function(*(given.get(at, item) for at, item in enumerate(arguments)))
        return outputs if isinstance(outputs, tuple) else (outputs,)

    leaves = [arguments[at].requires_grad_() for at in tracked]
    outputs = call(*leaves)
    results = torch.autograd.grad(outputs, leaves, list(map(torch.randn_like, outputs)))
    if name == "float8_linear":  # It has no forward mode.
        return results
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(item, torch.randn_like(item)) for item in leaves]
        return *results, *(
            forward_ad.unpack_dual(item).tangent for item in call(*duals)
        )


def _changes_nothing(library, op, mutant_name):
    dtypes = [torch.float64, *[torch.complex128] * op.supports_complex]
    for setting in itertools.product((0, 1, 10, 60), (0.7, 1.9), dtypes):
        expected = _results(library.function(op.name), op.schema, op.name, *setting)
        try:
            actual = _results(
                library.function(mutant_name), op.schema, op.name, *setting
            )
        except RuntimeError:
            return False
        pairs = zip(actual, expected, strict=True)
        if not all(torch.allclose(*pair, rtol=1e-12, atol=1e-13) for pair in pairs):
            return False
    return True


def judge(mutants, folder, root=SPEC):
    """Each one's fate: found by `verify` or by `lint`, `missed`, `harmless` or `invalid`."""
    entries = {
        f"mutant{at}": mutant.entry.replace(f"name: {mutant.op}(", f"name: mutant{at}(")
        for at, mutant in enumerate(mutants)
    }
    path, text = folder / "mutants.yaml", root.read_text()
    path.write_text("\n".join([text, *entries.values(), ""]))
    run = verify(path, "--op", "mutant*", "--keep-going")
    survivors = [name for name, row in run.table.items() if row["result"] != "FAILED"]
    path.write_text("\n".join([text, *map(entries.get, survivors), ""]))
    made = libraries.make(path, "mutants", "python", output=folder)
    library = libraries.open_library("python", "mutants", made)
    ops = {op.name: op for op in derivgen.load(root).ops}

    def fate(name, mutant):
        if name in survivors:
            is_harmless = _changes_nothing(library, ops[mutant.op], name)
            return "harmless" if is_harmless else "missed"
        if name in run.table:
            return "verify"
        refusals = " ".join(item["message"] for item in run.of(name))
        return "lint" if any(rule in refusals for rule in JUDGEMENTS) else "invalid"

    return list(map(fate, entries, mutants))


def sample_of_mutants(count, seed):
    """As many of each kind as there are, up to an even share."""
    by_kind = {}
    for mutant in all_mutants():
        by_kind.setdefault(mutant.kind, []).append(mutant)
    generator, share = random.Random(seed), count // len(by_kind)
    return [
        item
        for group in by_kind.values()
        for item in generator.sample(group, min(share, len(group)))
    ]


if __name__ == "__main__":
    spec = Path(sys.argv[1]) if sys.argv[1:] else SPEC
    every = list(all_mutants(spec))
    with tempfile.TemporaryDirectory() as temporary:
        fates = judge(every, Path(temporary), spec)
    for mutant, outcome in zip(every, fates, strict=True):
        if outcome not in ("verify", "lint"):
            print(f"{outcome}: {mutant.op}: {' '.join(mutant.change.split())}")
    print(dict(Counter(fates)))
