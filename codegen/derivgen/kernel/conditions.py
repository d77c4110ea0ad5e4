"""When each value of a function is needed, and how early the node can know that."""

from collections.abc import Sequence

from derivgen.ir.graph import in_order
from derivgen.ir.guards import Guard, Guards
from derivgen.ir.values import Value
from derivgen.plan.model import Program
from derivgen.plan.scheduling import needs_beyond, needs_of


class Conditions:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.guards = Guards(program.graph, program.facts)
        self.needs, self.decided = needs_of(program)
        order = (item for item in in_order(program.roots) if item in self.needs)
        self.places = {value: place for place, value in enumerate(order)}
        self._test_places: dict[Value, int] = {}

    def tests(self, value: Value) -> list[Value]:
        """Those that can be asked before it is computed."""
        found = (test for path in self.needs.get(value, ()) for test, _ in path)
        return [
            at for at in dict.fromkeys(found) if self._place(at) < self.places[value]
        ]

    def wanted(self, outputs: Sequence[Value]) -> dict[Value, Guard]:
        """When something besides the others reads each of a region's outputs."""
        found = {value: self.needs[value] for value in outputs}
        inner = set(in_order(part for value in outputs for part in value.operands))
        if not inner.isdisjoint(outputs):
            beyond = needs_beyond(self.program, found).guards
            for value in filter(beyond.__contains__, inner.intersection(outputs)):
                early = self.guards.among(beyond[value], self._is_given)
                if self.guards.implies(early, found[value]):
                    found[value] = early
        return found

    def _is_given(self, test: Value) -> bool:
        return self._place(test) < 0 and not self.program.graph.indices(test)

    def is_known_before(self, value: Value) -> bool:
        tests = (test for path in self.needs.get(value, ()) for test, _ in path)
        return all(self._place(test) < self.places[value] for test in tests)

    def _place(self, test: Value) -> int:
        """Of the last call that `test` waits for."""
        if test not in self._test_places:
            calls = filter(_is_call, in_order([test]))
            places = (self.places.get(call, len(self.places)) for call in calls)
            self._test_places[test] = max(places, default=-1)
        return self._test_places[test]


def _is_call(value: Value) -> bool:
    return bool(value.operands) and value.type.has_tensors
