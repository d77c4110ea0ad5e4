"""Puts an op's kernels into words, for `derivgen explain`."""

import re
from collections.abc import Iterator

from derivgen.emit.columns import table, wrapped
from derivgen.ir.values import Role, Variable
from derivgen.kernel.coverage import NEEDS_SHAPES, Coverage, coverage
from derivgen.kernel.facts import CPU, GPU
from derivgen.kernel.fusion import Fused, regions_of
from derivgen.kernel.ir import LEADING, Size
from derivgen.kernel.printing import kernel_lines, text_of
from derivgen.kernel.second_order import fuse_whole
from derivgen.kernel.specialization import Specialization
from derivgen.plan.model import OperatorPlan

_MAX_LISTED = 8


def kernel_sections(
    operator: OperatorPlan, language: str, shows_loops: bool
) -> Iterator[list[str]]:
    """One for each signature. Those that the entry did not declare share one if they are alike."""
    _, fused, second = fuse_whole(operator, GPU if language == "Triton" else CPU)
    parts = [
        at
        for at in operator.functions
        if at.startswith(("forward", "backward", "tangents"))
    ]
    alike: dict[tuple[str, ...], list[Specialization]] = {}
    waiting: dict[str, None] = {}
    unspecialized: list[Specialization | None] = [None]
    for item in fused.specializations or unspecialized:
        found = {title: coverage(fused, title, item) for title in parts}
        for other in second.specializations if second and item else ():
            if second and item and other.signature == item.signature:
                title = f"backward of {operator.nodes[0].name}"
                found["second derivative"] = coverage(second, title, other)
        for own in found.values():
            waiting |= dict.fromkeys(own.left.get(NEEDS_SHAPES, ()))
        lines = tuple(_lines(found, language, len(operator.nodes) > 1))
        if item and operator.shapes:
            yield [*wrapped(f"For {item.signature}"), *lines, *_saved(fused, item)]
        else:
            alike.setdefault(lines, []).extend([item] if item else [])
    for lines, items in alike.items():
        yield [
            *_titles(items),
            *lines,
            *(_saved(fused, items[0]) if len(items) == 1 else ()),
        ]
    if waiting:
        yield wrapped(f"Give the entry `shapes` to fuse {', '.join(waiting)} too.")
    wholes = filter(None, (fused, second)) if shows_loops else ()
    for region in (at for whole in wholes for at in regions_of(whole.operator)):
        for variant in region.variants:
            for kernel, name in region.kernels.items():
                if kernel in variant.steps:
                    loops = (f"  {line}" for line in kernel_lines(kernel))
                    yield [f"Kernel {name}, for {variant.title}", *loops]


def _titles(items: list[Specialization]) -> Iterator[str]:
    ranks: dict[tuple[str, ...], list[int]] = {}
    for signature in (item.signature for item in items):
        if "..." in signature.default:
            yield from wrapped(f"For {signature}")
        else:
            ranks.setdefault(signature.particulars, []).append(len(signature.default))
    for particulars, own in ranks.items():
        *others, last = map(str, sorted(own))
        count = f"{', '.join(others)} or {last}" if others else last
        yield ", ".join([f"For tensors of rank {count}", *particulars])


def _lines(found: dict[str, Coverage], language: str, has_nodes: bool) -> Iterator[str]:
    rows = [
        (name, [_listed(calls) + f" ({len(kernels)} kernels)" * (len(kernels) > 1)])
        for own in found.values()
        for name, (calls, kernels) in own.regions.items()
    ]
    yield from (
        [f"Fused in {language}", *table(rows)]
        if rows
        else [f"Nothing is fused in {language}"]
    )
    left = [
        (
            title if has_nodes else title.partition(" ")[0],
            [f"{_listed(calls)}: {reason}" for reason, calls in own.left.items()],
        )
        for title, own in found.items()
        if own.left
    ]
    yield from ["Left to ATen", *table(left)] if left else ()


def _listed(calls: list[str]) -> str:
    if len(calls) <= _MAX_LISTED:
        return ", ".join(calls) or "copies and sums"
    return f"{len(calls)} calls of {', '.join(dict.fromkeys(calls))}"


def _saved(fused: Fused, under: Specialization) -> list[str]:
    """With no `shapes` an argument may be broadcast, so only what forward makes has one."""
    shapes = {}
    for slot in (slot for node in fused.operator.nodes for slot in node.slots):
        tensor = slot.value.operands[0] if slot.value.operands else slot.value
        if not slot.is_tensor or type(tensor) is not Variable:
            continue
        if f"{tensor.name}[1:]" in under.outputs:  # It has no elements.
            continue
        if tensor.role is Role.OUTPUT:
            form = under.outputs.get(tensor.name)
            sizes = ", ".join(map(_size, form.sizes)) if form else None
            name = tensor.name.removeprefix("kept_")
            shapes[name] = (
                "a shape that is not known" if sizes is None else f"[{sizes}]"
            )
        elif tensor.name in under.signature.sizes:
            shapes[tensor.name] = (
                f"[{', '.join(map(str, under.signature.sizes[tensor.name]))}]"
            )
    rows = [(name, [shape]) for name, shape in shapes.items()]
    return ["Saved", *table(rows)] if rows else []


def _size(size: Size) -> str:
    """`?` is a size of what ATen gives, which only the call knows."""
    return "..." if size is LEADING else re.sub(r"size_\d+_of_\w+", "?", text_of(size))
