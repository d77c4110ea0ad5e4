"""Resolves the formulas in ATen's records, each when a call first needs it."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from derivgen.frontend.resolve.entry_resolver import EntryResolver
from derivgen.frontend.resolve.helpers import (
    general_helpers,
    record_helpers,
    resolve_helper,
)
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.facts import record_of
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.schema import parse_schema
from derivgen.ir.values import Call, Literal, Role, Value, name_of, role_of
from derivgen.ops.einsum import einsum_fields
from derivgen.ops.records import record_for
from derivgen.ops.signatures import AtenFunction

_OPTIONS = ("let", "output_differentiability", "forward", "save")


class _Records:
    @cached_property
    def spec(self) -> ResolvedSpec:
        packaged, general = record_helpers(), general_helpers()
        for helper in general.helpers:
            packaged.resolved[helper] = resolve_helper(helper, packaged.callables, [])
        spec = replace(general, helpers=())
        return ResolvedSpec(spec, (), packaged.resolved, (), self)

    def rule_for(self, call: Value) -> ResolvedOp | None:
        return self.body_for(call, "rule")

    def native_for(self, call: Value) -> ResolvedOp | None:
        return self.body_for(call, "native")

    def body_for(self, call: Value, field: str = "body") -> ResolvedOp | None:
        # An in-place function shares the record, and not its formulas.
        if not record_of(call) or not isinstance(call, Call) or call.schema.is_mutating:
            return None
        first = call.operands[0] if name_of(call) == "aten.einsum" else None
        if not isinstance(first, Literal):
            return _entry(call.callee, field)
        # To ask a computed tensor for its sizes would cut a kernel in two.
        are_given = all(
            role_of(item) is Role.ARGUMENT for item in call.operands[1].operands
        )
        return _entry(call.callee, field, first.value, are_given)


packaged_records = cache(_Records)


@cache
def _entry(
    function: AtenFunction,
    field: str,
    equation: str | None = None,
    may_reorder: bool = False,
) -> ResolvedOp | None:
    record = record_for(function.schema)
    assert record
    formulas: Mapping[str, Any] = (
        einsum_fields(equation, may_reorder) if equation is not None else record.fields
    )
    if field not in formulas:
        return None
    written = formulas[field]
    # In a rule, `grad` is the incoming gradient and never a parameter.
    signature = re.sub(r"(?<= )grad(?=[,)])", "grad_output", function.text)
    schema = parse_schema(signature)
    if field == "accepts":
        first, refusal = schema.arguments[0].name, f'not_implemented("{schema.name}")'
        written = f"{first} if ({written}) else {refusal}"
    if field == "native":
        lets = written.get("let", {}) | {"when": written.get("when", "True")}
        written = written | {"let": lets}
    elif field != "rule":
        return _resolved(signature, {"forward": written})
    fields = {
        key: formula
        for key, formula in written.items()
        if key in _OPTIONS or _are_tensors(key.split(","), schema.by_name)
    }
    return _resolved(signature, fields)


def _resolved(signature: str, fields: Mapping[str, Any]) -> ResolvedOp:
    text = json.dumps({"ops": [{"name": signature, **fields}]})
    (op,) = read_spec(f"the record of {signature.partition('(')[0]}", text.encode()).ops
    # A formula that does not fit this overload is unknown, and is refused where it is used.
    return EntryResolver(op, record_helpers().callables, []).resolve()


def _are_tensors(names: Iterable[str], parameters: Mapping[str, Any]) -> bool:
    found = (parameters.get(name.strip()) for name in names)
    return all(item and item.type.has_tensors for item in found)
