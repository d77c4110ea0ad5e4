"""Writes `body` helpers out in place, and refuses those that never end or grow too far."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.conversions import default_of
from derivgen.frontend.resolve.members import METADATA
from derivgen.frontend.resolve.model import ResolvedHelper, ResolvedOp
from derivgen.frontend.spec.model import Formula, Helper, Op
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    name_of,
    primitive,
    rewrite,
    substitute,
    variable,
    variables,
    walk,
)
from derivgen.limits import MAX_EXPANDED_DEPTH, MAX_EXPANDED_SIZE
from derivgen.ops.signatures import packaged_table


class Inliner:
    """Only for a spec that `check_expansion` has passed."""

    def __init__(self, helpers: Mapping[Helper, ResolvedHelper]) -> None:
        self.helpers = helpers
        self.numbers = count()

    def inline(self, root: Value) -> Value:
        """`root` with no call of a `body` helper. Each argument is computed once."""
        return rewrite(root, self._expand)

    def _expand(self, call: Value) -> Value | None:
        if not (isinstance(call, Call) and isinstance(call.callee, Helper)):
            return None
        body = self.helpers[call.callee].body
        if body is None:
            return None
        body = self.inline(body)
        given = {
            parameter.name: self.inline(operand) for parameter, operand in call.bound()
        }
        # The body's own locals get new names, or a nested call would capture them.
        replacements: dict[Variable, Value] = {
            local: self._local(local.name, local)
            for local in variables(body, Role.LOCAL)
        }
        bindings = []
        for parameter in call.schema.arguments:
            operand = given.get(parameter.name) or default_of(parameter)
            own = variable(Role.ARGUMENT, parameter.name, parameter.type)
            uses = [
                value
                for value in walk(body)
                if isinstance(value, Variable) and value == own
            ]
            is_repeated = len(uses) > 1 or any(
                name_of(value) == "each" for value in walk(body)
            )
            if is_repeated and not is_trivial(operand):
                local = self._local(parameter.name, operand)
                bindings.append((local, operand))
                operand = local
            replacements[own] = operand
        body = substitute(body, replacements)
        for local, operand in reversed(bindings):
            body = primitive("let", body.type, local, operand, body)
        return body

    def _local(self, name: str, like: Value) -> Variable:
        # What follows the `#` only tells locals apart. The plan names them.
        return variable(
            Role.LOCAL, f"{name.partition('#')[0]}#i{next(self.numbers)}", like.type
        )


def is_trivial(value: Value) -> bool:
    """Whether `value` is short enough to repeat, and costs next to nothing."""
    if isinstance(value, Variable | Literal):
        return True
    is_light = name_of(value) in (*METADATA, "convert", "some", "get", "conjugate")
    return is_light and all(map(is_trivial, value.operands))


def check_expansion(
    ops: Sequence[ResolvedOp], helpers: Mapping[Helper, ResolvedHelper]
) -> Iterator[Diagnostic]:
    bodies: dict[Helper | Op, Value] = {
        helper: resolved.body for helper, resolved in helpers.items() if resolved.body
    }
    bodies |= {entry.op: entry.forward for entry in ops if entry.forward}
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
    for entry in ops:
        for formula, value in entry.formulas():
            if _is_too_large(_extent(value, extents)):
                yield _too_large(formula, entry.op.name)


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
