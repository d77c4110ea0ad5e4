"""Whether values are surely new tensors, each with memory of its own."""

from collections.abc import Sequence

from derivgen.ir.facts import aliased_places
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.values import Call, Literal, OperatorCall, Value, Variable, name_of

# The operands that a primitive may give back.
_PASSED_ON = {
    "if": slice(1, None),
    "do": slice(-1, None),
    "each": slice(2, None),
    "tuple": slice(None),
    "list": slice(None),
    "add_present": slice(None),
    "zero_unless": slice(1, None),
    "match_domain": slice(1),
    **dict.fromkeys(("fail", "own", "copy", "reusable"), slice(0)),
}


def may_alias(graph: Graph, roots: Sequence[Value]) -> bool:
    """Whether `roots` may hold a tensor that exists already, a view, or one tensor twice."""
    seen: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        holds_tensors = value.type.has_tensors or value.type.is_tuple
        if isinstance(value, Literal) or not holds_tensors:
            continue
        name = name_of(value)
        if value in seen and name not in ("fail", "own"):
            return True
        seen.add(value)
        if name == "each" and value.operands[0] not in graph.indices(value.operands[2]):
            return True
        if name in _PASSED_ON:
            pending += value.operands[_PASSED_ON[name]]
        elif name == "get":
            whole = value.operands[0]
            if name_of(whole) in _PASSED_ON:
                pending.append(whole)
            elif _may_return_operand(whole):
                return True
        elif _may_return_operand(value):
            return True
    return False


def passed_on(value: Value) -> Sequence[Value]:
    """The operands whose memory `value` may share."""
    if not (value.type.has_tensors or value.type.is_tuple):
        return ()
    if isinstance(value, Call):
        return [value.operands[at] for at in aliased_places(value)]
    if isinstance(value, OperatorCall) and value.callee:
        return value.operands if _may_return_operand(value) else ()
    return value.operands[_PASSED_ON.get(name_of(value) or "", slice(None))]


def sources_of(value: Value) -> set[Variable]:
    """The variables whose memory `value` may share."""
    return {item for item in in_order([value], passed_on) if type(item) is Variable}


def _may_return_operand(value: Value) -> bool:
    if isinstance(value, Call):
        places = aliased_places(value)
        return any(name_of(value.operands[at]) != "own" for at in places)
    if isinstance(value, OperatorCall):
        returns = value.callee.schema.returns if value.callee else ()
        return any(item.alias for item in returns)
    return True
