"""Writes a composite's `body` into a graph, over the operands of one call."""

from derivgen.ir.complex_values import Domains
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.shapes import Dtypes
from derivgen.ir.values import Call, Value, name_of, with_operands
from derivgen.link.callees import Callees
from derivgen.link.linker import link_body


def body_of(graph: Graph, call: Call, is_checked: bool = True) -> Value | None:
    """To run in place of `call`. It fails on what the record does not accept."""
    assert graph.records
    callees = Callees(graph.records.spec)
    if is_checked and (checked := link_body(graph, callees, call, "accepts")):
        # Asking a value for its dtype would make it exist.
        dtypes, given = Dtypes(Domains(False)), set(in_order(call.operands))
        inferred = {
            read: dtypes.inferred(read.operands[0]) or read
            for read in in_order([checked])
            if name_of(read) == "dtype" and read not in given
        }
        operands = [*graph.substitute([checked], inferred), *call.operands[1:]]
        return link_body(graph, callees, with_operands(call, operands))
    return link_body(graph, callees, call)
