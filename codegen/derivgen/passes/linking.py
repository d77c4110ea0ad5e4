"""Makes a resolved formula self-contained: helpers are inlined, or called as operators."""

from __future__ import annotations

from itertools import count

from derivgen.frontend.resolve.conversions import default_of
from derivgen.frontend.resolve.expansion import Inliner, is_trivial
from derivgen.frontend.resolve.model import ResolvedSpec
from derivgen.frontend.resolve.operators import tuple_value
from derivgen.frontend.spec import types
from derivgen.frontend.spec.model import Helper, Op
from derivgen.frontend.spec.schema import Schema
from derivgen.ir.values import (
    Call,
    Role,
    Unknown,
    Value,
    element,
    name_of,
    primitive,
    rewrite,
    variable,
    walk,
    with_operands,
)
from derivgen.passes.model import CannotGenerate, KernelCall, OperatorCall
from derivgen.source import Span


def identifier(schema: Schema) -> str:
    """`add_Tensor` for `add.Tensor`."""
    return schema.full_name.replace(".", "_")


def key_of(callee: Op | Helper) -> str:
    if isinstance(callee, Op):
        return f"{identifier(callee.schema)}_op"
    namespace = callee.schema.namespace
    return f"{namespace}{'_' * bool(namespace)}{identifier(callee.schema)}_helper"


def all_arguments(call: Call) -> tuple[Value, ...]:
    given = dict(zip(call.positions, call.operands, strict=True))
    parameters = enumerate(call.schema.arguments)
    return tuple(given.get(at) or default_of(parameter) for at, parameter in parameters)


class Linker:
    """For one entry or helper. It notes what the formulas that it links call."""

    def __init__(self, resolved: ResolvedSpec) -> None:
        self.inliner = Inliner(resolved.helpers)
        self.numbers = count()
        self.callees: dict[str, Op | Helper] = {}
        self.direct_helpers: dict[Helper, None] = {}

    def link(self, root: Value, span: Span | None) -> Value:
        linked = rewrite(self.inliner.inline(root), self._link)
        causes = [value for value in walk(linked) if _is_unsupported(value)]
        if causes:
            reasons = (item.reason for item in causes if isinstance(item, Unknown))
            if helpers := dict.fromkeys(
                text for text in reasons if text.startswith("the helper")
            ):
                raise CannotGenerate(", and ".join(helpers), span)
            # An unknown value makes those around it unknown, and the innermost says why.
            inner = (
                item for item in causes if not any(map(_is_unsupported, item.operands))
            )
            first = next(inner)
            if isinstance(first, Unknown):
                raise CannotGenerate(first.reason, span)
            raise CannotGenerate(f"a value of `{first.type}` cannot be generated", span)
        return linked

    def _link(self, value: Value) -> Value | None:
        if name_of(value) == "each" and name_of(value.operands[1]) == "length":
            return self._loop(value)
        if not isinstance(value, Call) or not isinstance(value.callee, Op | Helper):
            return None
        callee = value.callee
        operands = tuple(rewrite(item, self._link) for item in all_arguments(value))
        schema = callee.schema
        if isinstance(callee, Helper) and callee.is_differentiable:
            self.direct_helpers[callee] = None
            return KernelCall(value.type, operands, callee)
        self.callees[key_of(callee)] = callee
        returns_alias = any(result.alias for result in schema.returns)
        if isinstance(callee, Helper):
            optional = tuple(
                at for at, item in enumerate(schema.arguments) if item.type.is_optional
            )
            return OperatorCall(
                value.type, operands, key_of(callee), returns_alias, optional
            )
        call = OperatorCall(schema.return_type, operands, key_of(callee), returns_alias)
        if not callee.hidden:
            return call
        whole = variable(Role.LOCAL, f"outputs#link{next(self.numbers)}", call.type)
        positions = set(range(len(schema.returns))) - callee.hidden_positions
        shown = [element(whole, at) for at in sorted(positions)]
        result = shown[0] if len(shown) == 1 else tuple_value(*shown)
        return primitive("let", result.type, whole, call, result)

    def _loop(self, loop: Value) -> Value | None:
        """Names the list that a comprehension runs over, so that it is made once."""
        items = loop.operands[1].operands[0]
        if is_trivial(items):
            return None
        named = variable(Role.LOCAL, f"sequence#link{next(self.numbers)}", items.type)
        parts = [
            rewrite(part, lambda value: named if value == items else None)
            for part in loop.operands
        ]
        bound = primitive("let", loop.type, named, items, with_operands(loop, parts))
        return rewrite(bound, self._link)


def is_supported(type: types.Type) -> bool:
    if type.is_tuple:
        return all(map(is_supported, type.items))
    return is_supported(type.item) if type.items else type in _SUPPORTED


_SUPPORTED = types.KNOWN | {types.NONE, types.NEVER}


def _is_unsupported(value: Value) -> bool:
    return isinstance(value, Unknown) or not is_supported(value.type)
