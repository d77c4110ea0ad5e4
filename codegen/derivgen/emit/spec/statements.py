"""Prints a formula that holds a loop with state, as statements."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from derivgen.emit.python.expressions import ATOM, Printed, indented, tuple_text
from derivgen.emit.spec.expressions import FormulaPrinter
from derivgen.emit.spec.lets import free_name, shared_parts
from derivgen.errors import CannotGenerate
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.recurrences import Body, Gathering, Passing, Recurrence, stem_of
from derivgen.ir.values import Value, Variable


class StatementPrinter(FormulaPrinter):
    """A loop within an expression is a call to a function that stands before it."""

    aten_prefix = "torch.ops.aten."

    def __init__(
        self,
        graph: Graph,
        lets: Mapping[Value, str],
        spell: Callable[[Variable], str],
        taken: set[str],
    ) -> None:
        super().__init__(lets, spell)
        self.graph, self.taken = graph, taken
        self._functions: dict[Body, tuple[str, list[str]]] = {}

    def formula(self, value: Value, is_definition: bool = False) -> str:
        """With `is_definition`, that of `value` itself even if it has a name."""
        self._functions.clear()
        # Statements are Python's, with no C++ in them.
        parts = in_order(
            [value], lambda at: at.operands * (at is value or at not in self.lets)
        )
        own = (
            at for at in parts if at not in self.lets or (at is value and is_definition)
        )
        if not any(isinstance(at, Recurrence) for at in own):
            plain = FormulaPrinter(self.lets, self.spell)
            return plain.definition(value) if is_definition else plain.bare(value)
        if isinstance(value, Recurrence) and is_definition:
            loop = _LoopText(self, value.body)
            lines = [*loop.inline(value.operands)]
        else:
            text = self.definition(value) if is_definition else self.bare(value)
            lines = [f"return {text}"]
        return "\n".join([*self.definitions(), *lines])

    def definitions(self) -> list[str]:
        return [line for _, lines in self._functions.values() for line in lines]

    def _own(self, value: Value) -> Printed:
        if not isinstance(value, Recurrence):
            return super()._own(value)
        if value.body not in self._functions:
            name = free_name(f"run_{value.body}", 2, self.taken)
            self._functions[value.body] = name, _LoopText(self, value.body).function(
                name
            )
        return f"{self._functions[value.body][0]}({self.joined(value.operands)})", ATOM


class _LoopText:
    def __init__(self, outer: StatementPrinter, body: Body) -> None:
        if body.steps:
            raise CannotGenerate("a formula cannot repeat a loop that draws or checks")
        self.outer, self.body, self.taken = outer, body, set(outer.taken)
        self.names: dict[Value, str] = {body.index: self._new("step")}

    def _new(self, stem: str) -> str:
        return free_name(stem, 2, self.taken)

    def _parameter(self, passing: Passing, variable: Variable) -> str:
        return self._new(stem_of(variable) + "s" * (passing is Passing.ITEM))

    def function(self, name: str) -> list[str]:
        count = self._new("num_steps")
        names = [self._parameter(*item[:2]) for item in self.body.parameters]
        header = f"def {name}({', '.join([count, *names])}):"
        return [header, *indented(self._lines(count, names))]

    def inline(self, operands: Sequence[Value]) -> Iterator[str]:
        names = []
        for (passing, variable, next), operand in zip(
            self.body.parameters, operands[1:], strict=True
        ):
            names.append(text := self.outer.text(operand))
            if next or not text.isidentifier():
                names[-1] = self._parameter(passing, variable)
                yield f"{names[-1]} = {text}"
        yield from self._lines(self.outer.text(operands[0]), names)

    def _lines(self, count: str, operands: Sequence[str]) -> Iterator[str]:
        body, names, index = self.body, self.names, self.names[self.body.index]
        for (passing, variable, _), operand in zip(
            body.parameters, operands, strict=True
        ):
            names[variable] = operand + f"[{index}]" * (passing is Passing.ITEM)
        lists = {
            value: self._new(f"{stem_of(value)}_list")
            for gathering, value in body.results
            if gathering is not Gathering.LAST
        }
        yield from (f"{name} = []" for name in lists.values())
        turns = f"reversed(range({count}))" if body.is_reversed else f"range({count})"
        yield f"for {index} in {turns}:"
        yield from indented(self._turn(lists))
        results = [
            (names if gathering is Gathering.LAST else lists)[value]
            for gathering, value in body.results
        ]
        yield f"return {tuple_text(results, is_bare=True)}"

    def _turn(self, lists: Mapping[Value, str]) -> list[str]:
        body, graph = self.body, self.outer.graph
        lets = shared_parts(graph, body.roots, self.names, (), self.taken, body.index)
        printer = StatementPrinter(
            graph, self.names | lets, self.outer.spell, self.taken
        )
        lines = [f"{name} = {printer.definition(at)}" for at, name in lets.items()]
        add = "insert(0, " if body.is_reversed else "append("
        lines += (f"{name}.{add}{printer.text(at)})" for at, name in lists.items())
        for total, term in body.having(Passing.TOTAL).items():
            name = self.names[total]
            lines.append(f"{name} = {name} + {printer.text(term, ATOM)}")
        if states := body.having(Passing.STATE):
            lines.append(
                f"{printer.joined(states)} = {printer.joined(states.values())}"
            )
        return [*printer.definitions(), *lines]
