"""Writes a composite's `body` into a graph, over the operands of one call."""

from __future__ import annotations

from derivgen.ir.graph import Graph
from derivgen.ir.values import Call, Value
from derivgen.link.callees import Callees
from derivgen.link.linker import link_body


def body_of(graph: Graph, call: Call) -> Value | None:
    assert graph.records
    return link_body(graph, Callees(graph.records.spec), call)
