"""Compiles one op as far as its kernels, with no torch. tests/emit/loops runs them."""

import yaml

from derivgen.frontend.resolve.resolver import resolve_spec
from derivgen.frontend.spec.reader import read_spec
from derivgen.kernel.fusion import fuse_operator, regions_of
from derivgen.kernel.loops import Kernel
from derivgen.kernel.printing import kernel_lines
from derivgen.plan.planner import LibraryPlanner
from tests.kernel.validation import validate


def fused_ops(text):
    resolved = resolve_spec(read_spec("spec.yaml", text.encode()))
    assert not resolved.diagnostics
    planner = LibraryPlanner(resolved, "test", resolved.ops)
    plan, problems = planner.library("cpp", False)
    assert not problems
    return list(map(fuse_operator, plan.operators))


def fused(forward, shapes=None, **keys):
    """Of an op on `x` and `y`, or on what `shapes` names. With no keys it has no gradient."""
    shapes = shapes and yaml.safe_load(f"{{{shapes}}}")
    arguments = ", ".join(f"Tensor {name}" for name in shapes or "xy")
    entry = {"name": f"op({arguments}) -> Tensor", "forward": forward}
    entry |= keys or {"output_differentiability": [False]}
    entry |= {"shapes": shapes} if shapes else {}
    (found,) = fused_ops(yaml.safe_dump({"ops": [entry]}, sort_keys=False))
    return found


def regions(*arguments, **keys):
    found = regions_of(fused(*arguments, **keys).operator)
    return {region.name.removeprefix("op_"): region for region in found}


def kernels(region, is_transposed=False):
    steps = next(
        at.steps for at in region.variants if at.is_transposed == is_transposed
    )
    found = [step for step in steps if isinstance(step, Kernel)]
    for kernel in found:
        validate(kernel)
    return found


def printed(forward, shapes=None, part="forward", is_transposed=False, **keys):
    """Each kernel of one region, after it is validated."""
    keys = keys or ({"derive": True} if part != "forward" else {})
    found = kernels(regions(forward, shapes, **keys)[part], is_transposed)
    return "\n\n".join("\n".join(kernel_lines(kernel)) for kernel in found)
