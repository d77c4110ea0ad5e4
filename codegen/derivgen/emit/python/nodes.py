"""Prints one operator's kernel, its nodes and its registration as Python."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.emit.declarations import (
    FUNCTION_KINDS,
    claim_class_name,
    kernel_name,
    lent_by_name,
    one_line,
    position_sets,
    private_schemas,
    schema_text,
    variables_saved,
)
from derivgen.emit.names import Names
from derivgen.emit.python.expressions import (
    EDGES,
    Printer,
    indented,
    string,
    tuple_text,
)
from derivgen.ir.graph import in_order
from derivgen.ir.values import (
    TRUE,
    KernelCall,
    OperatorCall,
    Role,
    Value,
    Variable,
    absent,
    name_of,
    needs,
    of,
    primitive,
)
from derivgen.plan.aten_path import with_aten_path
from derivgen.plan.model import (
    Function,
    NodePlan,
    OperatorPlan,
    Shortcut,
    Slot,
    read_by,
    variables_read,
)


class Definition(NamedTuple):
    name: str
    parameters: Sequence[str]
    body: str  # Indented.


class NodeClass(NamedTuple):
    class_name: str
    summary: str
    attributes: Sequence[tuple[str, str]]
    methods: Sequence[Definition]


class OperatorPrinter:
    def __init__(
        self,
        operator: OperatorPlan,
        module_names: Collection[str],
        class_names: set[str],
    ) -> None:
        self.plan = operator = with_aten_path(operator, "python")
        self.names = Names(operator, module_names)
        self.printer = Printer(self.names)
        self.key = operator.key
        self.heading = one_line(str(operator.schema))
        self.parameters = [
            self.names.of(of(Role.ARGUMENT, item)) for item in operator.schema.arguments
        ]
        self.outputs = [
            self.names.of(of(Role.OUTPUT, item)) for item in operator.outputs
        ]
        stem = operator.key.removesuffix("_op")
        self.function_names = {kind: f"{stem}_{kind}" for kind in FUNCTION_KINDS}
        if any(name in module_names for name in self.function_names.values()):
            self.function_names = {
                kind: f"{operator.key}_{kind}_" for kind in self.function_names
            }
        self.functions = []
        for kind in FUNCTION_KINDS:
            function = getattr(operator, kind)
            if function and (name := _only_called(operator, function)):
                self.function_names[kind] = name
            elif function:
                name = self.function_names[kind]
                self.functions.append(self._function(name, function, 1))
        self.nodes = [self._node(node, class_names) for node in operator.nodes]
        self.arguments = list(self._registration())

    def _definition(
        self, name: str, parameters: Sequence[str], lines: Iterable[str], depth: int
    ) -> Definition:
        body = "\n".join(indented(list(lines) or ["pass"], depth))
        self.names.forget_locals()
        return Definition(name, parameters, body)

    def _function(self, name: str, function: Function, depth: int) -> Definition:
        read = variables_read(function.body, function.result)
        flags = list(self._needs(read, "needs"))
        lines = [*flags, *self.printer.lines(function.body)]
        if function.result:
            lines.append(f"return {self.printer.bare(function.result)}")
        takes_needs = self.plan.reads_needs and function is self.plan.kernel
        parameters = [*self.parameters, *["needs"] * takes_needs]
        return self._definition(name, parameters, lines, depth)

    def _node(self, node: NodePlan, class_names: set[str]) -> NodeClass:
        class_name = claim_class_name(node.name, class_names)
        attributes = [("name", string(node.name))]
        for name, positions in position_sets(node).items():
            attributes.append((name, tuple_text(map(str, positions))))
        attributes += [
            (name, "True")
            for name in ("asks_engine", "tangents_read_original", "refuses_complex")
            if getattr(node, name)
        ]
        if node.asks_engine and self._has_only_formulas_and_edges(node):
            attributes.append(("asks_only_if_large", "True"))
        if node.reused_slots:
            attributes.append(("reuses_saved", "True"))
        if node.guarded:
            attributes.append(("guarded", tuple_text(map(str, node.guarded))))
        methods = []
        if node.inputs:
            if node.condition:
                methods.append(self._function("condition", node.condition, 2))
            methods += [self._forward(node), self._backward(node), self._tangents(node)]
        schema = self.plan.public_schema or self.plan.schema
        return NodeClass(class_name, f"For `{schema.full_name}`.", attributes, methods)

    def _needs(self, read: set[Variable], source: str) -> Iterator[str]:
        for position, argument in enumerate(self.plan.schema.arguments):
            if needs(argument) in read:
                yield f"{self.names.of(needs(argument))} = {source}[{position}]"

    def _slot_value(self, slot: Slot) -> str:
        if slot.condition == TRUE:
            return self.printer.text(slot.value)
        type = slot.value.type
        return self.printer.text(
            primitive("if", type, slot.condition, slot.value, absent(type))
        )

    def _edges(self, node: NodePlan) -> Iterator[str]:
        """A kernel sums and casts a gradient to what its argument was like."""
        program = node.backward.program
        values = in_order(program.roots if program else ())
        if any(name_of(value) == "edge" for value in values):
            inputs = (
                name if at in node.gradients else "None"
                for at, name in enumerate(self.parameters[: max(node.gradients) + 1])
            )
            yield f"{EDGES} = _regions.edges({', '.join(inputs)})"

    def _has_only_formulas_and_edges(self, node: NodePlan) -> bool:
        """Then a gradient that nobody wants cannot raise, and `ctx` has the inputs' sizes."""
        program = node.backward.program
        if not (program and any(self._edges(node))) or program.before:
            return False
        return not any(
            isinstance(value, KernelCall | OperatorCall) or name_of(value) == "fail"
            for value in in_order(program.roots)
        )

    def _forward(self, node: NodePlan) -> Definition:
        names = self.names
        read = variables_saved(node.slots)
        before = list(self._needs(read, "ctx.needs_input_grad"))
        before += self._edges(node)
        after: list[str] = []
        tensors = []
        for slot in node.slots:
            name, value = names.of(slot.variable), self._slot_value(slot)
            if not slot.is_tensor:
                (after if slot.is_after_kernel else before).append(
                    f"ctx.kept_{name} = {value}"
                )
            elif name_of(slot.value) == "snapshot":
                original = names.of(
                    Variable(slot.value.type, (), Role.LOCAL, f"original_{name}")
                )
                before.append(f"{original} = {value}")
                tensors.append(original)
            else:
                if slot in node.reused_slots and not slot.is_output:
                    before.append(f"formulas.note_owner({value})")
                tensors.append(value)
        if tensors:
            after.append(f"ctx.save_for_backward({', '.join(tensors)})")
        after.append("ctx.materialize_grads = False")
        call = f"ctx.kernel({', '.join(self.parameters)})"
        results = ", ".join(self.outputs)
        if self.plan.schema.returns:
            lines = [*before, f"{results} = {call}", *after, f"return {results}"]
        else:
            arguments = zip(self.parameters, self.plan.schema.arguments, strict=True)
            mutated = [name for name, argument in arguments if argument.is_mutated]
            aliases = [
                f"{names.of(of(Role.OUTPUT, output))} = {name}"
                for output, name in zip(self.plan.outputs, mutated, strict=True)
                if of(Role.OUTPUT, output) in read
            ]
            lines = [*before, call, *aliases, *after]
        return self._definition("forward", ["ctx", *self.parameters], lines, 2)

    def _backward(self, node: NodePlan) -> Definition:
        printer, names = self.printer, self.names
        incoming = [names.of(of(Role.GRADIENT, output)) for output in self.plan.outputs]
        results = self._return(node.gradients, len(self.parameters))
        lines = [
            f"if {printer.text(node.lacks_gradient)}:",
            f"    {self._return({}, len(self.parameters))}",
            *self._needs(read_by(node.backward, node.backward_shortcut), "needs"),
        ]
        if tensors := [
            names.of(slot.variable) for slot in node.slots if slot.is_tensor
        ]:
            if node.reused_slots or node.reused_gradients:
                offers = ["ctx", "saved"]
                for kind, is_output in ("inputs", False), ("hidden", True):
                    places = [
                        tensors.index(names.of(slot.variable))
                        for slot in node.reused_slots
                        if slot.is_output == is_output
                    ]
                    offers += [f"{kind}={places}"] * bool(places)
                lines.append(f"formulas.offer_saved({', '.join(offers)})")
            lines.append(f"{tuple_text(tensors, is_bare=True)} = saved")
            if node.released_slots:
                lines.append("saved = formulas.let_go(ctx, saved)")
        kept = (names.of(slot.variable) for slot in node.slots if not slot.is_tensor)
        lines += [f"{name} = ctx.kept_{name}" for name in kept]
        lines += self._shortcut(node.backward_shortcut, len(self.parameters))
        lines += [*printer.lines(node.backward.body), results]
        return self._definition(
            "backward", ["ctx", "needs", "saved", *incoming], lines, 2
        )

    def _tangents(self, node: NodePlan) -> Definition:
        names, arguments = self.names, self.plan.schema.arguments
        incoming = [names.of(of(Role.TANGENT, arguments[at])) for at in node.inputs]
        lines = list(self._shortcut(node.tangents_shortcut, len(self.outputs)))
        lines += self.printer.lines(node.forward_mode.body)
        parameters = ["*_"]
        if node.tangents:
            lines.append(self._return(node.tangents, len(self.outputs)))
            parameters = [*self.parameters, *self.outputs, *incoming]
        return self._definition("tangents", parameters, lines, 2)

    def _shortcut(self, shortcut: Shortcut | None, count: int) -> Iterator[str]:
        if shortcut:
            yield f"if {self.printer.text(shortcut.condition)}:"
            lines = self.printer.lines(shortcut.body)
            yield from indented([*lines, self._return(shortcut.results, count)], 1)

    def _return(self, results: Mapping[int, Value], count: int) -> str:
        names = (
            self.printer.text(results[at]) if at in results else "None"
            for at in range(count)
        )
        return f"return {tuple_text(names, is_bare=True)}"

    def _registration(self) -> Iterator[str]:
        plan = self.plan
        yield string(schema_text(plan.schema))
        yield f"title={string(plan.title)}"
        yield from (
            f"{kind}={name}"
            for kind, name in self.function_names.items()
            if getattr(plan, kind)
        )
        pairs = zip(plan.nodes, self.nodes, strict=True)
        nodes = [
            f'"{node.dispatch_key}": {printed.class_name}' for node, printed in pairs
        ]
        yield _bracketed("nodes", nodes, "{}")
        yield from (
            f"{name}=True"
            for name in ("is_opaque", "may_alias", "is_random", "reads_needs")
            if getattr(plan, name)
        )
        if any(call.block_dtypes is not None for call in plan.shapes):
            yield "is_block=True"
        is_view = any(
            item.alias and not item.is_mutated for item in plan.schema.returns
        )
        if is_view and not plan.forbids_view_writes:
            yield "allows_view_writes=True"
        if plan.delegate:
            yield f"delegate={plan.delegate}"
        if plan.contiguous:
            yield _bracketed("contiguous", plan.contiguous)
        if plan.reused:
            yield _bracketed("reused", plan.reused)
        if lent := lent_by_name(plan):
            items = [f'"{name}": {list(places)}' for name, places in lent.items()]
            yield _bracketed("lent", items, "{}")
        if plan.autocast:
            yield f"autocast=torch.{plan.autocast}"
        if plan.cast_back:
            yield _bracketed("cast_back", plan.cast_back)
        if plan.dtypes:
            yield _bracketed("dtypes", (f"torch.{name}" for name in plan.dtypes))
        if plan.has_wrapper and plan.public_schema:
            yield f"wrapper={string(schema_text(plan.public_schema))}"
            yield _bracketed("shown", plan.shown)
        for name, schema in private_schemas(plan).items():
            yield f"{name}={string(schema)}"


def _only_called(operator: OperatorPlan, function: Function) -> str | None:
    """The user's kernel, if `function` would only pass its arguments on to that."""
    call = function.program.steps[0].value if function.program else None
    items = operator.schema.arguments
    if not (operator.is_opaque and isinstance(call, KernelCall)):
        return None
    is_same = call.operands == tuple(of(Role.ARGUMENT, item) for item in items)
    has_keywords = any(item.is_keyword_only for item in call.helper.schema.arguments)
    return kernel_name(call.helper) if is_same and not has_keywords else None


def _bracketed(name: str, items: Iterable[object], brackets: str = "[]") -> str:
    """One argument of the registration, which `wrap` leaves alone."""
    parts = list(map(str, items))
    text = f"{name}={brackets[0]}{', '.join(parts)}{brackets[1]}"
    rows = "".join(f"\n        {part}," for part in parts)
    return f"{name}={brackets[0]}{rows}\n    {brackets[1]}" if len(text) > 83 else text
