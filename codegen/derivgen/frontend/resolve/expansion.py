"""Refuses `body` helpers that never end, or grow too far when they are written out."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from derivgen.diagnostics import Diagnostic
from derivgen.ir.resolved import ResolvedHelper, ResolvedOp
from derivgen.ir.spec import Formula, Helper, Op
from derivgen.ir.values import Call, Value, name_of, peeled, walk
from derivgen.limits import MAX_ADDED_SIZE, MAX_EXPANDED_DEPTH, MAX_EXPANDED_SIZE
from derivgen.ops.signatures import packaged_table


def check_expansion(
    ops: Sequence[ResolvedOp],
    helpers: Mapping[Helper, ResolvedHelper],
    written: Collection[Helper],
) -> Iterator[Diagnostic]:
    """The helpers that are not `written` stand in for PyTorch's, and have a fixed size."""
    bodies: dict[Helper | Op, Value] = {
        helper: resolved.body for helper, resolved in helpers.items() if resolved.body
    }
    bodies |= {entry.op: entry.closed(entry.forward) for entry in ops if entry.forward}
    graph = {
        owner: [
            value.callee
            for value in walk(body)
            if isinstance(value, Call) and isinstance(value.callee, Helper | Op)
        ]
        for owner, body in bodies.items()
    }
    order, cycles = _callees_first(graph)
    for owner, cycle in cycles.items():
        yield _recursive(cycle)
        del bodies[owner]
    extents: dict[object, tuple[int, int]] = {}
    for owner in order:
        if isinstance(owner, Helper) and owner in bodies:
            extents[owner] = _extent(bodies[owner], extents)
            if _is_too_large(extents[owner]):
                yield _too_large(_formula_of(owner), owner.name)
                del extents[owner]  # Or each of its callers would be reported too.
    counted = {key: item for key, item in extents.items() if key in written}
    num_added = 0
    for entry in ops:
        for formula, value in entry.formulas():
            extent = _extent(value, extents)
            if _is_too_large(extent):
                yield _too_large(formula, entry.op.name)
                continue
            num_added += _extent(value, counted)[0] - _extent(value, {})[0]
            if num_added > MAX_ADDED_SIZE:
                message = (
                    f"written out, helpers may add at most {MAX_ADDED_SIZE:,} parts "
                    "to the formulas of one spec"
                )
                help = "make a large helper an op, which is generated once"
                span = formula.locate(None)
                yield Diagnostic("limit-exceeded", message, span, help=help)
                return


def _callees_first(
    graph: Mapping[Helper | Op, Sequence[Helper | Op]],
) -> tuple[list[Helper | Op], dict[Helper | Op, list[Helper | Op]]]:
    """An order of `graph`, and for one member of each cycle the first calls around it."""
    order: dict[Helper | Op, None] = {}
    cycles = {}
    for root in graph:
        path, pending = [root], [iter(graph[root])]
        depths = {root: 0}
        while pending:
            callee = next(pending[-1], None)
            if callee is None:
                pending.pop()
                del depths[path[-1]]
                order[path.pop()] = None
            elif callee in depths:
                start = depths[callee]
                cycles[callee] = [*path[start : start + 6], callee][:6]
            elif callee in graph and callee not in order:
                depths[callee] = len(path)
                path.append(callee)
                pending.append(iter(graph[callee]))
    return list(order), cycles


def _recursive(cycle: Sequence[Helper | Op]) -> Diagnostic:
    owner, name = cycle[0], cycle[0].schema.name
    path = " -> ".join(item.name for item in cycle)
    is_aten = packaged_table().overloads(name)
    return Diagnostic(
        "recursive-definition",
        f"`{owner.name}` calls itself: {path}",
        _formula_of(owner).locate(None),
        owner.name,
        help=f"to call ATen's function, write `torch.{name}`" if is_aten else None,
    )


def _formula_of(owner: Helper | Op) -> Formula:
    formula = owner.body if isinstance(owner, Helper) else owner.forward
    assert formula
    return formula


def _extent(value: Value, extents: dict[object, tuple[int, int]]) -> tuple[int, int]:
    """A bound on the size and the depth of `value` once it is written out."""
    if name_of(value) == "let":
        # Statements follow each other, and do not nest.
        pairs, body = peeled(value)
        parts = *(bound for _, bound in pairs), body
        sizes, depths = zip(*(_extent(part, extents) for part in parts), strict=True)
        return sum(sizes) + 2 * len(pairs), max(depths) + 1
    size, depth = (
        extents.get(value.callee, (1, 1)) if isinstance(value, Call) else (1, 1)
    )
    deepest = 0
    for operand in value.operands:
        operand_size, operand_depth = _extent(operand, extents)
        size, deepest = size + operand_size, max(deepest, operand_depth)
        if size > MAX_EXPANDED_SIZE:
            break
    return size, depth + deepest


def _is_too_large(extent: tuple[int, int]) -> bool:
    return extent[0] > MAX_EXPANDED_SIZE or extent[1] > MAX_EXPANDED_DEPTH


def _too_large(formula: Formula, owner: str) -> Diagnostic:
    message = (
        f"with its helpers written out, a formula may have at most {MAX_EXPANDED_SIZE:,} "
        f"parts and {MAX_EXPANDED_DEPTH} levels"
    )
    return Diagnostic("limit-exceeded", message, formula.locate(None), owner)
