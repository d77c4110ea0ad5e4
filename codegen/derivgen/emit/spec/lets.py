"""Chooses the `let` values of an entry whose derived formulas are written out."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count

from derivgen.ir.constants import CONSTANTS
from derivgen.ir.graph import Analysis, Graph, in_order
from derivgen.ir.guards import is_plumbing
from derivgen.ir.nouns import noun_of
from derivgen.ir.recurrences import Recurrence
from derivgen.ir.turns import certain_in
from derivgen.ir.values import KernelCall, OperatorCall, Role, Value, Variable, name_of

# A formula of more parts than this reads better in pieces.
_MAX_SIZE = 14
_MAX_REPEATED_SIZE = 5


class Roles(Analysis[frozenset[Role]]):
    """Those of the variables that a value reads."""

    def compute(self, value: Value) -> frozenset[Role]:
        own = [value.role] if isinstance(value, Variable) else []
        return frozenset(own).union(*[self[item] for item in value.operands])


def shared_parts(
    graph: Graph,
    roots: Sequence[Value],
    named: Mapping[Value, str],
    forced: Collection[Value],
    taken: set[str],
    turn: Variable | None = None,
) -> dict[Value, str]:
    """Names for what `roots` say twice, or at length. `named` has names already.

    A statement of a loop, whose index is `turn`, runs whether or not a branch reads it.
    """

    def parts(value: Value) -> Sequence[Value]:
        if value in named:
            return ()
        return value.operands[-1:] if name_of(value) == "do" else value.operands

    order, roles = in_order(roots, parts), Roles()
    certain = set(order if turn is None else certain_in(roots))
    uses = Counter([*roots, *(item for value in order for item in parts(value))])
    sizes: dict[Value, int] = {}
    names: dict[Value, str] = {}
    for value in order:
        sizes[value] = size = 1 + sum(sizes[item] for item in parts(value))
        is_short = is_plumbing(value) and (
            size <= _MAX_REPEATED_SIZE or name_of(value) in ("some", "convert")
        )
        is_long = size > _MAX_SIZE and value.type.is_tensor and value not in roots
        is_wanted = (uses[value] > 1 and not is_short) or is_long or value in forced
        is_wanted |= isinstance(value, Recurrence)
        # A tangent may read an output only by itself.
        is_private = Role.OUTPUT in roles[value] and Role.TANGENT not in roles[value]
        can_name = (
            parts(value)
            and value in certain
            and graph.indices(value) <= {turn}
            and name_of(value) != "fail"
        )
        if is_wanted and can_name and not is_private:
            names[value] = free_name(_stem(value, roles[value]), 2, taken)
            sizes[value] = 1
    return names


def free_name(stem: str, first: int, taken: set[str]) -> str:
    """Takes `stem`, or else `stem` with the lowest free number from `first` on."""
    stem = "value" if stem == "result" else stem  # With a number, it names an output.
    names = chain([stem], (f"{stem}{number}" for number in count(first)))
    name = next(item for item in names if item not in taken and item not in CONSTANTS)
    taken.add(name)
    return name


def _stem(value: Value, roles: Collection[Role]) -> str:
    noun = noun_of(value)
    if isinstance(value, OperatorCall | KernelCall) and not value.label:
        noun += "_output"  # Its own name would hide what it calls.
    if value.label or noun.startswith("grad_") or noun.endswith("_tangent"):
        return noun
    if Role.GRADIENT in roles:
        return f"grad_{noun}"
    return f"{noun}_tangent" if Role.TANGENT in roles else noun
