"""What the resolver makes of a draft: its returns, and the integers that decide structure."""

import ast
from dataclasses import replace
from typing import NamedTuple

import torch

from derivgen.diagnostics import Diagnostic, has_errors
from derivgen.errors import SpecError
from derivgen.frontend.python import naming
from derivgen.frontend.python.drafts import Draft, spec_of
from derivgen.frontend.resolve.resolver import resolve_spec
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir import types
from derivgen.ir.values import Call, Role, Value, Variable, name_of, peeled, walk
from derivgen.limits import allow_deep_recursion

RESULT = "_dg_result"
# Sizes to ATen, which say how a tensor is taken apart.
_STRUCTURE = (
    *("split_size", "split_sizes", "groups", "kernel_size", "stride", "padding", "pad"),
    *("dilation", "k", "shifts", "repeats", "sections", "exponent"),
)


class Typed(NamedTuple):
    draft: Draft  # It returns one flat tuple, or one value.
    returns: str  # As a schema has them.
    result: str  # What the function returns, as an expression over `RESULT`.
    objects: dict[str, object]  # For that expression.
    structural: set[str]  # The integer arguments that decide structure.


def typed(draft: Draft) -> Typed:
    """Raises `SpecError` for what the resolver refuses."""
    allow_deep_recursion()
    arguments = ", ".join(f"{item.type} {item.name}" for item in draft.inputs)
    text = spec_of("reading", [draft.entry(arguments, "()")])
    spec = read_spec("reading.yaml", text.encode())
    resolved = resolve_spec(spec)
    if has_errors(found := [*spec.diagnostics, *resolved.diagnostics]):
        raise SpecError(draft.located(found))
    root = resolved.ops[0].forward
    assert root
    lets, value = peeled(root)
    flat = _Flattener(dict(lets))
    result = flat.template(value, value.type, ())
    if not any(type.has_tensors for type in flat.leaves.values()):
        message = "an op must return a tensor"
        if name_of(value) == "fail":
            message = f"this call fails: {getattr(value.operands[0], 'value', '')}"
        place = getattr(draft.lines[-1], "place", draft.place)
        raise SpecError([Diagnostic("cannot-generate", message, place, draft.name)])
    paths, kinds = [*flat.leaves], [str(type) for type in flat.leaves.values()]
    places = [f"{RESULT}[{at}]" if paths[1:] else RESULT for at in range(len(paths))]
    is_flat = value.type.is_tuple and paths == [
        (at,) for at in range(len(value.type.items))
    ]
    if not (paths == [()] or (is_flat and paths[1:])):
        draft = _returning(draft, paths)
    result = result.format(*places)
    result = RESULT if result == f"({', '.join(places)},)" and paths[1:] else result
    returns = f"({', '.join(kinds)})" if kinds[1:] else kinds[0]
    result = draft.container.replace("{}", result)
    return Typed(draft, returns, result, flat.objects, _structural(root))


class _Flattener:
    def __init__(self, lets: dict[Value, Value]) -> None:
        self.lets = lets
        self.leaves: dict[tuple[int, ...], types.Type] = {}
        self.objects: dict[str, object] = {}

    def template(
        self, value: Value | None, type: types.Type, path: tuple[int, ...]
    ) -> str:
        """Builds what Python would return, with `{}` for each of `leaves`."""
        value = self.lets.get(value, value) if value else None
        is_written = value and name_of(value) in ("list", "tuple")
        if type == types.NONE:
            return "None"
        if not (is_written or type.is_tuple):
            self.leaves[path] = types.list_of(type.item) if type.is_list else type
            return "(*{},)" if type.is_list and isinstance(value, Call) else "{}"
        parts = (
            [(part, part.type) for part in value.operands]
            if value and is_written
            else [(None, item) for item in type.items]
        )
        items = "".join(
            f"{self.template(*part, (*path, at))}, " for at, part in enumerate(parts)
        ).rstrip()
        if named := value and getattr(torch.return_types, value.aten_name or "", None):
            self.objects[key := f"_dg_{named.__name__}"] = named
            return f"{key}(({items}))"
        return f"[{items}]" if type.is_list else f"({items})"


def _returning(draft: Draft, paths: list[tuple[int, ...]]) -> Draft:
    """With each `return` giving the items at `paths` of its value."""
    taken = {*naming.names_in(draft.lines), *(item.name for item in draft.inputs)}
    name = next(
        name
        for at in range(len(taken) + 1)
        if (name := "results" + "_" * at) not in taken
    )
    picked = ", ".join(name + "".join(f"[{at}]" for at in path) for path in paths)

    class Rewriter(ast.NodeTransformer):
        def visit_Return(self, node: ast.Return) -> object:
            if not hasattr(node, "is_own"):
                return node
            first, second = ast.parse(f"{name} = 0\nreturn {picked}").body
            vars(first).update(value=node.value, place=vars(node)["place"])
            return [first, second]

    same = {name: name for name in taken}
    module = naming.respelled(ast.Module([*draft.lines], []), same)
    return replace(draft, lines=Rewriter().visit(module).body)


def _structural(root: Value) -> set[str]:
    """Those that reach a `dim` or its like, or index or repeat a list."""
    sources: dict[Value, set[str]] = {}
    found: set[str] = set()

    def reached(value: Value) -> set[str]:
        if isinstance(value, Variable):
            is_integer = value.role is Role.ARGUMENT and value.type == types.SYMINT
            return {value.name} if is_integer else sources.get(value, set())
        parts = () if value.type.has_tensors else value.operands
        return set().union(*map(reached, parts))

    for value in walk(root):
        if name_of(value) == "let":
            sources[value.operands[0]] = reached(value.operands[1])
        elif name_of(value) in ("item", "repeat"):
            found |= reached(value.operands[1])
        elif isinstance(value, Call):
            for parameter, operand in value.bound():
                if parameter.type.base == types.INT or parameter.name in _STRUCTURE:
                    found |= reached(operand)
    return found
