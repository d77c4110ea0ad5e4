"""Writes a composite's `body` into a graph, over the operands of one call."""

from __future__ import annotations

import json
from collections import ChainMap
from functools import cache

from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.model import ResolvedHelper, ResolvedSpec
from derivgen.frontend.resolve.packaged import PackagedHelpers
from derivgen.frontend.resolve.resolver import resolve_helper, resolve_spec
from derivgen.frontend.spec.model import Helper
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.graph import Graph
from derivgen.ir.values import Call, Role, Value, variable
from derivgen.ops.records import record_for
from derivgen.ops.signatures import AtenFunction, packaged_table
from derivgen.passes.callees import Callees
from derivgen.passes.linking import Source, all_arguments, link


@cache
def _library() -> tuple[Callables, Callees]:
    general = resolve_spec(read_spec("records", b"namespace: aten\nops: []"))
    assert general.callables
    helpers: dict[Helper, ResolvedHelper] = dict(general.helpers)
    by_name: ChainMap[str, list[Helper]] = ChainMap(PackagedHelpers("records/helpers", helpers), general.callables.helpers)  # type: ignore[arg-type]
    callees = Callees(ResolvedSpec(general.spec, (), helpers, ()))
    return Callables(packaged_table(), by_name, {}, True), callees


@cache
def _resolved(function: AtenFunction) -> Value | None:
    record = record_for(function.schema)
    assert record
    signature = function.text[function.text.index("(") :]
    entry = {"name": f"body{signature}", "body": record.fields["body"]}
    file = read_spec(record.name, json.dumps([entry]).encode(), is_helper_file=True)
    found = list(file.diagnostics)
    body = resolve_helper(file.helpers[0], _library()[0], found).body
    assert not found, found
    return body


def body_of(graph: Graph, call: Call) -> Value | None:
    assert isinstance(call.callee, AtenFunction)
    body = _resolved(call.callee)
    known = {
        variable(Role.ARGUMENT, item.name, item.type): graph.add(operand)
        for item, operand in zip(
            call.schema.arguments, all_arguments(call), strict=True
        )
    }
    return body and link(graph, _library()[1], [Source(body)], known=known).values[0]
