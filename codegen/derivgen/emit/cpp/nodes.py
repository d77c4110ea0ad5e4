"""Prints one operator's kernel, its nodes and the tables that describe them, as C++."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.emit.cpp.expressions import Printer
from derivgen.emit.cpp.layout import Marks, indented
from derivgen.emit.cpp.spelling import empty_value, loose_literal, string, type_name
from derivgen.emit.cpp.statements import lines_of, typed
from derivgen.emit.declarations import (
    FUNCTION_KINDS,
    kernel_name,
    lent_by_name,
    one_line,
    position_sets,
    private_schemas,
    schema_text,
    variables_saved,
)
from derivgen.emit.loops.files import RegionText, region_text
from derivgen.emit.names import Names
from derivgen.ir import types
from derivgen.ir.schema import Argument
from derivgen.ir.spec import DEFAULT_KEY
from derivgen.ir.types import Type
from derivgen.ir.values import TRUE, Literal, Role, Value, Variable, needs, of
from derivgen.kernel.regions import Region
from derivgen.plan.aten_path import with_aten_path
from derivgen.plan.model import (
    Block,
    Function,
    NodePlan,
    OperatorPlan,
    Shortcut,
    Slot,
    read_by,
    variables_read,
)
from derivgen.source import Span

# What the code of a node calls without qualifying it.
_RUNTIME_NAMES = ("push", "unbox", "unbox_tensor", "fusion")


class Definition(NamedTuple):
    header: str
    body: str  # Indented.


class NodeClass(NamedTuple):
    class_name: str  # The node's own, until its file makes it unique.
    attributes: Sequence[str]
    fields: Sequence[str] = ()
    methods: Sequence[Definition] = ()
    has_condition: bool = False


class OperatorText(NamedTuple):
    """All that a file needs of an operator. One process can hand it to another."""

    key: str
    name: str  # The dispatcher's, with no namespace.
    title: str
    callees: Sequence[str]
    origin: str
    heading: str
    functions: Sequence[Definition]
    nodes: Sequence[NodeClass]
    attributes: Sequence[str]
    headers: Collection[str]
    regions: Sequence[RegionText]
    spans: Mapping[str, Span]


def operator_texts(operators: Sequence[OperatorPlan]) -> list[OperatorText]:
    """A region that several of them call goes with the first."""
    printed: set[Region] = set()
    return [_OperatorPrinter(operator).text(printed) for operator in operators]


def _positions(positions: Iterable[int]) -> str:
    return f"{{{', '.join(map(str, positions))}}}"


def _field_type(type: Type) -> str:
    return type_name(type).replace("at::Tensor", "Saved")


class _OperatorPrinter:
    def __init__(self, operator: OperatorPlan) -> None:
        self.plan, self.key = with_aten_path(operator, "cpp"), operator.key
        self.marks = Marks(operator.key)
        kernels = (kernel_name(helper) for helper in operator.helpers if helper.op)
        self.names = Names(operator, {*_RUNTIME_NAMES, *operator.callees, *kernels})
        self.printer = Printer(self.names)

    def text(self, printed: set[Region]) -> OperatorText:
        plan = self.plan
        kinds = (kind for kind in FUNCTION_KINDS if getattr(plan, kind))
        functions = [self._kernel(kind, getattr(plan, kind)) for kind in kinds]
        nodes = list(map(self._node, plan.nodes))
        regions = [region for region in self.printer.regions if region not in printed]
        printed.update(regions)
        return OperatorText(
            key=plan.key,
            name=plan.schema.full_name,
            title=plan.title,
            callees=plan.callees,
            origin=self.marks.of(plan.span),
            heading=one_line(str(plan.schema)),
            functions=functions,
            nodes=nodes,
            attributes=list(self._attributes()),
            headers=self.printer.headers,
            regions=list(map(region_text, regions)),
            spans=self.marks.spans,
        )

    def _lines(self, block: Block) -> Iterator[str]:
        return lines_of(block, self.printer, self.marks)

    def _definition(self, header: str, lines: Iterable[str], depth: int) -> Definition:
        body = "\n".join(indented(lines, depth))
        self.names.forget_locals()
        return Definition(header, body)

    def _read(
        self, role: Role, items: Sequence[Argument], read: Collection[Variable]
    ) -> Iterator[tuple[int, str, Type]]:
        """The position, name and type of each of `items` that is read in this role."""
        for position, item in enumerate(items):
            variable = needs(item) if role is Role.NEEDS else of(role, item)
            if variable in read:
                yield position, self.names.of(variable), item.type

    def _primals(self, read: Collection[Variable]) -> Iterator[str]:
        """Brings in the arguments, outputs and `needs` flags among `read`."""
        groups = {
            Role.ARGUMENT: self.plan.schema.arguments,
            Role.OUTPUT: self.plan.outputs,
        }
        for role, items in groups.items():
            for position, name, type in self._read(role, items, read):
                source = f"{role.value}s[{position}]"
                if type.is_tensor:
                    yield f"const at::Tensor& {name} = unbox_tensor({source});"
                else:
                    yield f"const auto {name} = unbox<{type_name(type)}>({source});"
        yield from self._needs(read)

    def _needs(self, read: Collection[Variable]) -> Iterator[str]:
        for at, name, _ in self._read(Role.NEEDS, self.plan.schema.arguments, read):
            yield f"const bool {name} = needs[{at}];"

    def _incoming(
        self, role: Role, items: Sequence[Argument], read: Collection[Variable]
    ) -> Iterator[str]:
        for position, name, type in self._read(role, items, read):
            mark, method = ("&", "one") if type.is_tensor else ("", "many")
            yield f"const {type_name(type)}{mark} {name} = {role.value}s.{method}({position});"

    def _body(self, function: Function) -> list[str]:
        read = variables_read(function.body, function.result)
        return [*self._primals(read), *self._lines(function.body)]

    def _results(self, results: Mapping[int, Value]) -> Iterator[str]:
        for position, result in results.items():
            yield f"results.set({position}, std::move({self.printer.text(result)}));"

    def _shortcut(self, shortcut: Shortcut | None) -> Iterator[str]:
        if shortcut:
            yield f"if ({self.printer.text(shortcut.condition)}) {{"
            lines = [*self._lines(shortcut.body), *self._results(shortcut.results)]
            yield from (*indented([*lines, "return;"]), "}")

    def _kernel(self, kind: str, function: Function) -> Definition:
        lines = self._body(function)
        if self.plan.reads_needs:
            lines.insert(0, "const Positions needs = needs_of(arguments);")
        if function.result:
            is_public = kind == "choice" and self.plan.public_schema
            type = (is_public or self.plan.schema).return_type
            lines.append(
                f"push<{type_name(type)}>(results, {typed(function.result, type, self.printer)});"
            )
        return self._definition(
            f"void {self.key}_{kind}(Values arguments, Stack& results)", lines, 1
        )

    def _node(self, node: NodePlan) -> NodeClass:
        attributes = [f".name = {string(node.name)}"]
        if node.dispatch_key != DEFAULT_KEY:
            attributes.append(f".dispatch_key = {string(node.dispatch_key)}")
        for name, positions in position_sets(node).items():
            attributes.append(f".{name} = {_positions(positions)}")
        if not node.inputs:
            return NodeClass(node.name, attributes)
        if node.tangents_read_original:
            attributes.append(".tangents_read_original = true")
        if node.refuses_complex:
            attributes.append(".refuses_complex = true")
        if node.guarded:
            attributes.append(f".guarded = {_positions(node.guarded)}")
        methods = [
            *self._saving(node),
            self._backward(node),
            self._tangents(node),
            *self._bookkeeping(node),
        ]
        if node.reused_slots:
            attributes.append(".reuses_saved = true")
        if node.condition:
            methods.insert(0, self._condition(node.condition))
        fields = [
            f"{_field_type(slot.variable.type)} {self.names.of(slot.variable)}{'' if slot.is_tensor else empty_value(slot.variable.type)}"
            for slot in node.slots
        ]
        return NodeClass(node.name, attributes, fields, methods, bool(node.condition))

    def _condition(self, function: Function) -> Definition:
        assert function.result
        lines = [*self._body(function), f"return {self.printer.text(function.result)};"]
        return self._definition("static bool condition(Values arguments)", lines, 2)

    def _saving(self, node: NodePlan) -> Iterator[Definition]:
        for is_after, header in (
            (False, "save_inputs(Values arguments"),
            (True, "save_outputs(Values arguments, Values outputs"),
        ):
            slots = [slot for slot in node.slots if slot.is_after_kernel == is_after]
            if slots:
                lines = list(self._primals(variables_saved(slots)))
                lines += (line for slot in slots for line in self._save(slot))
                header = f"void {header}, Positions needs) override"
                yield self._definition(header, lines, 2)

    def _save(self, slot: Slot) -> list[str]:
        value = self.printer.text(slot.value)
        if slot.is_tensor:
            value = f"keep({value}{', /*is_output=*/true' * slot.is_output})"
        line = f"saved.{self.names.of(slot.variable)} = {value};"
        if slot.condition == TRUE:
            return [line]
        return [f"if ({self.printer.text(slot.condition)}) {{", f"  {line}", "}"]

    def _backward(self, node: NodePlan) -> Definition:
        read = read_by(node.backward, node.backward_shortcut)
        read |= variables_read((), node.lacks_gradient)
        lines = [
            *self._incoming(Role.GRADIENT, self.plan.outputs, read),
            f"if ({self.printer.text(node.lacks_gradient)}) {{",
            "  return;",
            "}",
            *self._needs(read),
        ]
        for slot in node.slots:
            name = self.names.of(slot.variable)
            if slot.is_tensor:
                prefix = "const " * (slot not in node.released_slots)
                lines.append(f"{prefix}auto {name} = unpack(saved.{name});")
            else:
                lines.append(f"const auto& {name} = saved.{name};")
        lines += [
            f"this->offer_saved({self.names.of(slot.variable)});"
            for slot in node.reused_slots
        ]
        lines += ["this->let_go();"] * bool(node.released_slots)
        lines += self._shortcut(node.backward_shortcut)
        lines += [*self._lines(node.backward.body), *self._results(node.gradients)]
        header = "void backward(const Tensors& gradients, Positions needs, Tensors& results) override"
        return self._definition(header, lines, 2)

    def _tangents(self, node: NodePlan) -> Definition:
        read = read_by(node.forward_mode, node.tangents_shortcut)
        lines = [
            *self._primals(read),
            *self._incoming(Role.TANGENT, self.plan.schema.arguments, read),
            *self._shortcut(node.tangents_shortcut),
            *self._lines(node.forward_mode.body),
            *self._results(node.tangents),
        ]
        parameters = "Values arguments, Values outputs, const Tensors& tangents, Tensors& results"
        return self._definition(f"static void forward_mode({parameters})", lines, 2)

    def _bookkeeping(self, node: NodePlan) -> Iterator[Definition]:
        fields = {f"saved.{self.names.of(slot.variable)}": slot for slot in node.slots}
        if fields:
            lines = [f"fields({', '.join(fields)});"]
            yield self._definition("void visit(Fields& fields) override", lines, 2)
        if tensors := [name for name, slot in fields.items() if slot.is_tensor]:
            lines = [f"Node::release({name});" for name in tensors]
            yield self._definition("void release() override", lines, 2)

    def _attributes(self) -> Iterator[str]:
        plan = self.plan
        yield f".schema = {string(schema_text(plan.schema))}"
        yield f".title = {string(plan.title)}"
        yield from (
            f".{kind} = {self.key}_{kind}"
            for kind in FUNCTION_KINDS
            if getattr(plan, kind)
        )
        yield f".derivatives = {self.key}_derivatives"
        yield from (
            f".{name} = true"
            for name in ("is_opaque", "may_alias", "is_random", "reads_needs")
            if getattr(plan, name)
        )
        if plan.forbids_view_writes and any(
            result.alias for result in plan.schema.returns
        ):
            yield ".forbids_view_writes = true"
        if plan.contiguous:
            yield f".contiguous = {_positions(plan.contiguous)}"
        if plan.reused:
            yield f".reused = {_positions(plan.reused)}"
        if lent := lent_by_name(plan):
            tests = (
                f'name == "{name}" ? Positions{_positions(places)} : '
                for name, places in lent.items()
            )
            yield f".lent = [](std::string_view name) {{ return {''.join(tests)}Positions(); }}"
        if plan.autocast:
            yield f".autocast = {loose_literal(Literal(types.DTYPE, (), plan.autocast))}"
        if plan.cast_back:
            yield f".cast_back = {_positions(plan.cast_back)}"
        if plan.dtypes:
            dtypes = (Literal(types.DTYPE, (), name) for name in plan.dtypes)
            yield f".dtypes = dtype_set({{{', '.join(map(loose_literal, dtypes))}}})"
        if plan.has_wrapper and plan.public_schema:
            yield f".wrapper = {string(schema_text(plan.public_schema))}"
            yield f".shown = {_positions(plan.shown)}"
        for name, schema in private_schemas(plan).items():
            yield f".{name} = {string(schema)}"
