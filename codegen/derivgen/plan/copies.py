"""Reads from a plan every copy that its nodes may make, and why."""

from collections.abc import Iterator

from derivgen.ir.values import Role, Variable, name_of, walk
from derivgen.plan.model import Function, OperatorPlan
from derivgen.plan.modes import Operators

_UNLESS_OWNED = {
    "forward": (
        "if it is a leaf or a view of one, needs no gradient, is expanded or a slice, "
        "shares its memory with more than its base, or was saved by another node; and "
        "under saved-tensor hooks, checkpointing, forward mode, torch.func and "
        "torch.compile. Otherwise it is consumed: using it after the call raises"
    ),
    "gradient": (
        "if anything else holds it or it is expanded; and under create_graph, "
        "torch.func and torch.compile"
    ),
    "saved": (
        "if anything else holds it or it is expanded; and under retain_graph, "
        "create_graph, torch.func and torch.compile"
    ),
}
_IF_SHARED = (
    "if it shares memory with an input or another result, so that a write to it "
    "reaches nothing else"
)
_IF_TRACED = (
    "only under torch.compile, torch.func, forward mode or a dispatch mode, if it is "
    "a view of an input, which the schema does not say"
)


def copies_of(operator: OperatorPlan, operators: Operators) -> dict[str, list[str]]:
    """For each value that may be copied, when."""
    found: dict[str, dict[str, None]] = {}
    for what, why in _copies(operator, operators):
        found.setdefault(what, {})[why] = None
    return {what: list(reasons) for what, reasons in found.items()}


def _name(variable: Variable) -> str:
    return f"grad_{variable.name}" if variable.role is Role.GRADIENT else variable.name


def _copies(operator: OperatorPlan, operators: Operators) -> Iterator[tuple[str, str]]:
    for at in operator.contiguous:
        yield operator.schema.arguments[at].name, "if it is not contiguous"
    if operator.autocast:
        yield "floating inputs", f"under autocast, to cast them to {operator.autocast}"
    for variable, obstacle in operator.obstacles.items():
        yield variable.name, f"in forward, {_when(obstacle, 'forward')}"
    for at, output in enumerate(operator.outputs[: len(operator.schema.returns)]):
        if operator.may_alias and output.type.has_tensors and not output.alias:
            is_lent = at in operator.lent.get("", ())
            yield output.name, _IF_TRACED if is_lent else _IF_SHARED
    for title, function in operator.functions.items():
        lent = operator.lent if title == "forward" else {}
        yield from _in_function(title.split()[0], function, operators, lent)
    for node in operator.nodes:
        for variable, obstacle in node.obstacles.items():
            kind = "gradient" if variable.role is Role.GRADIENT else "saved"
            yield _name(variable), f"in backward, {_when(obstacle, kind)}"
        for slot in node.slots:
            if name_of(slot.value) == "snapshot":
                yield slot.variable.name, "since backward reads it as it was before the write"
        if node.tangents_read_original:
            yield "the overwritten input", "in forward mode, whose formula reads it as it was"


def _when(obstacle: str | None, kind: str) -> str:
    return f"always, since {obstacle}" if obstacle else _UNLESS_OWNED[kind]


def _in_function(
    title: str,
    function: Function,
    operators: Operators,
    lent: dict[str, tuple[int, ...]],
) -> Iterator[tuple[str, str]]:
    for part in function.parts():
        name = name_of(part)
        callee = operators.get(getattr(part, "key", ""))
        source = next((item for item in walk(part) if isinstance(item, Variable)), None)
        what = _name(source).partition("#")[0] if source else "a value"
        if name == "contiguous":
            yield what, "if it is not contiguous"
        elif name == "copy" and title == "tangents":
            yield "a tangent", "so that a write to it reaches nothing else"
        elif name == "copy":
            yield what, f"in {title}, since a write follows and it is still needed"
        elif callee and callee.key.endswith("_guard"):
            yield what, "under create_graph and in forward mode, to refuse a derivative through it"
        elif callee and callee.is_opaque:
            helper = callee.helpers[0]
            returns = helper.schema.returns
            for at, item in enumerate(returns):
                if item.type.has_tensors and not item.alias:
                    is_lent = at in lent.get(callee.key, ())
                    which = f"{helper.name}()" + f"[{at}]" * (len(returns) > 1)
                    yield which, _IF_TRACED if is_lent else _IF_SHARED
