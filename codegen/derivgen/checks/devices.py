"""A tensor that is made with no device lands on the CPU, and fails beside a GPU's."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from derivgen.checks.survey import Bodies, Entry
from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.static_values import is_zero_dimensional
from derivgen.ir import syntax, types
from derivgen.ir.spec import Formula, Helper
from derivgen.ir.values import Call, Literal, Role, Value, Variable, name_of
from derivgen.source import Span

# These read only the sizes of a tensor, or take it from any device.
_TAKE_ANY_DEVICE = re.compile(
    r"(index|index_put_?|tensor_split)\.(indices|tensor_indices_or_sections)"
    r"|(expand|view|reshape)_as\.other|copy_?\.src|ctc_loss\..*_lengths"
)
# The rank of what these give is not known, and a 0-d tensor may stand beside any.
_MAY_GIVE_A_NUMBER = ("select", "squeeze", "dot")


class _Place(NamedTuple):
    """Where the tensors of a value are. With neither, they are 0-d or not known."""

    strays: frozenset[Span] = frozenset()  # Made with no device, at these places.
    follows_inputs: bool = False
    is_number: bool = False  # 0-d, and made with no device.


_PLACED = _Place(follows_inputs=True)


def check_devices(entry: Entry) -> Iterator[Diagnostic]:
    has_inputs = any(item.type.has_tensors for item in entry.op.schema.arguments)
    if not has_inputs or not any(map(_is_stray, entry.calls)):
        return
    lets = {
        name: (let.definition.formula, let.value)
        for variant in entry.resolved.variants
        for name, let in variant.lets.items()
    }
    tracer = _Tracer(lets, entry.bodies)
    named = {formula for formula, _ in lets.values()}
    for formula, value in entry.formulas:
        place = tracer.place(value, formula, None)
        if formula not in named:
            tracer.found |= place.strays
    for span in sorted(tracer.found, key=lambda span: span.start):
        yield Diagnostic(
            "missing-device",
            "this tensor is made on the default device, whichever the inputs are on",
            span,
            entry.op.name,
            "warning",
            "pass `device=input.device`, or make it with a method such as `input.new_ones`",
        )


def _is_stray(call: Value) -> bool:
    """Whether `call` makes a tensor from no other, and is given no input's device."""
    return (
        isinstance(call, Call)
        and "device" in call.schema.by_name
        and isinstance(call.operand("device"), Literal | None)
        and not any(operand.type.has_tensors for operand in call.operands)
    )


class _Tracer:
    def __init__(
        self, lets: Mapping[str, tuple[Formula, Value]], bodies: Bodies
    ) -> None:
        self.lets = lets
        self.bodies = bodies
        self.found: set[Span] = set()
        self.locals: dict[str, _Place] = {}
        self.known: dict[int, _Place] = {}

    def place(
        self, value: Value, formula: Formula, around: syntax.Node | None
    ) -> _Place:
        if id(value) not in self.known:
            self.known[id(value)] = self._trace(value, formula, value.origin or around)
        return self.known[id(value)]

    def _trace(
        self, value: Value, formula: Formula, node: syntax.Node | None
    ) -> _Place:
        if value.type.base == types.UNKNOWN:
            return _PLACED
        if isinstance(value, Variable):
            if value.role is Role.LET and value.name in self.lets:
                own, bound = self.lets[value.name]
                return self.place(bound, own, None)
            if value.role is Role.LOCAL:
                return self.locals.get(value.name, _Place())
            return _PLACED if value.type.has_tensors else _Place()
        if name_of(value) == "let":
            local, bound, body = value.operands
            assert isinstance(local, Variable)
            self.locals[local.name] = self.place(bound, formula, node)
            return self.place(body, formula, node)
        places = [self.place(operand, formula, node) for operand in value.operands]
        if isinstance(value, Call):
            place = self._of_call(value, places, formula, node)
        else:
            place = _merged(places)
        return place if value.type.has_tensors or value.type.is_tuple else _Place()

    def _of_call(
        self,
        call: Call,
        places: list[_Place],
        formula: Formula,
        node: syntax.Node | None,
    ) -> _Place:
        callee, name = call.callee, call.aten_name
        if name is None:
            body = self.bodies.get(callee) if isinstance(callee, Helper) else None
            # A kernel may well want a tensor on the CPU.
            if body and isinstance(callee, Helper) and callee.body:
                return self.place(body, callee.body, None)
            return _PLACED
        given = {parameter.name: operand for parameter, operand in call.bound()}
        has_device = "device" in given and not isinstance(given["device"], Literal)
        if has_device or (name in ("to", "type_as") and "other" in given):
            return _PLACED if has_device else places[1]
        if "device" in given and getattr(given["device"], "value", None) is not None:
            return _Place()
        whole = _merged(
            [
                place
                for key, place in zip(given, places, strict=True)
                if not _TAKE_ANY_DEVICE.fullmatch(f"{name}.{key}")
            ]
        )
        if whole.follows_inputs:
            self.found |= whole.strays
            return _PLACED
        is_made_here = _is_stray(call)
        if not (is_made_here or whole.strays or whole.is_number):
            return _Place()
        if is_zero_dimensional(call) or name in _MAY_GIVE_A_NUMBER:
            return _Place(is_number=True)
        if is_made_here or (name == "stack" and not whole.strays):
            return _Place(frozenset([formula.locate(node and syntax.ungrouped(node))]))
        return whole


def _merged(places: list[_Place]) -> _Place:
    return _Place(
        frozenset().union(*(place.strays for place in places)),
        any(place.follows_inputs for place in places),
        any(place.is_number for place in places),
    )
