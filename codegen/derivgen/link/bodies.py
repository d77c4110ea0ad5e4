"""Writes a composite's `body` into a graph, over the operands of one call."""

from __future__ import annotations

from functools import cache

from derivgen.frontend.resolve.resolver import resolve_spec
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.graph import Graph
from derivgen.ir.values import Call, Value
from derivgen.link.callees import Callees
from derivgen.link.linker import link_body


@cache
def _no_callees() -> Callees:
    return Callees(resolve_spec(read_spec("records", b"namespace: aten\nops: []")))


def body_of(graph: Graph, call: Call) -> Value | None:
    return link_body(graph, _no_callees(), call)
