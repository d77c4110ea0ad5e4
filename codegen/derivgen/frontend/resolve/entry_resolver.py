"""Resolves the formulas of one entry, and checks that each has the type its key needs."""

from collections.abc import Callable, Iterator, Sequence

from derivgen.diagnostics import Diagnostic, count
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.lets import Lets
from derivgen.frontend.resolve.scope import (
    Scope,
    argument_scope,
    backward_scope,
    entry_values,
    mentions,
    overwritten_argument,
    tangent_scope,
)
from derivgen.ir import syntax, types
from derivgen.ir.builders import item, length, tuple_value
from derivgen.ir.conversions import as_condition, convert, default_of, is_opaque
from derivgen.ir.gradient_names import differentiable_outputs
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import aten
from derivgen.ir.resolved import ResolvedDefinition, ResolvedDerivatives, ResolvedOp
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import Declaration, Definition, Derivatives, Formula, Op
from derivgen.ir.supported import KERNEL_TYPE_HELP
from derivgen.ir.types import Type
from derivgen.ir.values import (
    Call,
    Role,
    Unknown,
    Value,
    element,
    name_of,
    primitive,
    unknown,
    variable,
    variables,
)
from derivgen.ops.signatures import AtenFunction

Fit = Callable[[Value], Value]
_AUTOMATIC = ("auto_linear", "auto_element_wise")
_AUTO = primitive("auto", types.TENSOR)


def fit_values(expected: Sequence[Type], what: str) -> Fit:
    """Holds a formula to one value of each `expected` type."""

    def fit(value: Value) -> Value:
        if len(expected) > 1 and name_of(value) == "list":
            value = tuple_value(*value.operands)
        num_values = len(value.type.items) if value.type.is_tuple else 1
        is_one_list = len(expected) == 1 and expected[0].is_list
        is_exempt = is_one_list or value.type == types.NEVER
        if num_values != len(expected) and not is_exempt:
            message = f"this gives {count(num_values, 'value')} for {count(len(expected), what)}"
            raise Mistake("wrong-value-count", message)
        return convert(
            value, expected[0] if len(expected) == 1 else types.tuple_of(*expected)
        )

    return fit


def fit_returns(schema: Schema) -> Fit | None:
    expected = [result.type for result in schema.returns]
    return fit_values(expected, "return") if expected else None


def check_schema(owner: Declaration) -> Iterator[Diagnostic]:
    """Unknown types and senseless defaults. In PyTorch form, they may be a fork's."""
    for argument in (*owner.schema.arguments, *owner.schema.returns):
        base, help = argument.type.base, None
        if is_opaque(base):
            message = f"`{base}` is not a type of PyTorch's schemas"
            help = KERNEL_TYPE_HELP
        elif argument.default and isinstance(default := default_of(argument), Unknown):
            message = default.reason
        else:
            continue
        span = owner.word_of(argument).span
        yield Diagnostic("invalid-schema", message, span, owner.name, help=help)


class EntryResolver:
    def __init__(
        self, op: Op, callables: Callables, diagnostics: list[Diagnostic]
    ) -> None:
        self.op = op
        self.callables = callables
        self.diagnostics = diagnostics
        self.name = op.name
        self.values = entry_values(op)
        self.lets: Lets  # Of the dispatch key that was resolved last.

    def formula(self, formula: Formula, scope: Scope, fit: Fit | None = None) -> Value:
        return FormulaResolver(
            formula, scope, self.callables, self.name, self.diagnostics
        ).resolve(fit)

    def resolve(self) -> ResolvedOp:
        op = self.op
        if op.is_library_form:
            self.diagnostics += check_schema(op)
        variants = tuple(map(self.variant, op.derivatives))
        self.check_saves()
        forward = condition = reference = None
        if op.forward:
            forward = self.formula(
                op.forward, self.forward_scope(), fit_returns(op.schema)
            )
        for flag in op.output_differentiability or ():
            if isinstance(flag, Formula):
                scope = argument_scope(op.schema)
                condition = self.formula(
                    flag, scope, lambda value: as_condition(value, op.is_library_form)
                )
        if isinstance(op.reference, Formula):
            reference = self.formula(op.reference, self.forward_scope())
        return ResolvedOp(op, self.twin(), forward, condition, variants, reference)

    def forward_scope(self) -> Scope:
        names, lets = argument_scope(self.op.schema).names, self.lets
        return Scope(names, lets.shared, lambda: list(lets.definitions))

    def check_saves(self) -> None:
        for word in self.op.saves:
            value = self.lets.value(word.value)
            if value and (self.lets.reads_backward(value) or not self.op.forward):
                reason = (
                    "it reads a gradient or an output"
                    if self.op.forward
                    else "the entry has no `forward`"
                )
                message = f"`{word.value}` cannot be saved, since {reason}"
                self.diagnostics.append(
                    Diagnostic("invalid-spec", message, word.span, self.name)
                )

    def twin(self) -> AtenFunction | None:
        op = self.op
        if op.is_library_form or op.forward:
            return None
        function = self.callables.table.find(op.name)
        is_same = function and _signature(function.schema) == _signature(op.schema)
        return function if is_same else None

    def variant(self, variant: Derivatives) -> ResolvedDerivatives:
        op = self.op
        outputs = differentiable_outputs(op, variant)
        self.lets = lets = Lets(op, self.formula)
        scope = backward_scope(op, self.values, outputs, lets.for_backward)
        if variant.tangents or op.lets:
            lets.tangent_scope = tangent_scope(
                op, self.values, variant, lets.for_tangents
            )
        if op.lets:
            lets.scope = _with_mask(scope, [item.name for item in self.inputs(variant)])
            lets.resolve_all()
        return ResolvedDerivatives(
            variant,
            outputs,
            lets.resolved,
            tuple([self.gradient(item, scope) for item in variant.gradients]),
            tuple([self.tangent(item, variant) for item in variant.tangents]),
        )

    def inputs(self, variant: Derivatives) -> list[Argument]:
        """The arguments that have a backward formula."""
        given = variant.inputs
        return [item for item in self.op.schema.arguments if item.name in given]

    def gradient(self, definition: Definition, scope: Scope) -> ResolvedDefinition:
        targets = [self.op.schema.by_name[word.value] for word in definition.names]
        names = tuple(item.name for item in targets)
        value: Value = _AUTO
        if (keyword := definition.formula.keyword) in _AUTOMATIC:
            message = f"`{keyword}` is for a forward-mode formula"
            value = self.misuse(definition, message)
        elif not definition.is_auto:
            scope = _with_mask(scope, names)
            value = self.derivative(definition, scope, targets, Role.ARGUMENT)
        return ResolvedDefinition(definition, names, value)

    def tangent(
        self, definition: Definition, variant: Derivatives
    ) -> ResolvedDefinition:
        op = self.op
        targets = [
            op.outputs[op.output_positions[word.value]] for word in definition.names
        ]
        names = tuple(item.name for item in targets)
        if definition.is_auto:
            return ResolvedDefinition(definition, names, _AUTO)
        if definition.formula.keyword in _AUTOMATIC:
            value = self.automatic(definition, names, self.inputs(variant))
            return ResolvedDefinition(definition, names, value)
        scope = self.lets.tangent_scope
        value = self.derivative(definition, scope, targets, Role.OUTPUT)
        if overwritten := overwritten_argument(op):
            original = variable(Role.LOCAL, "original_tangent", overwritten.type)
            if original in variables(value, Role.LOCAL) and overwritten.type.is_tensor:
                copied = aten(
                    "clone", variable(Role.TANGENT, overwritten.name, overwritten.type)
                )
                value = primitive("let", value.type, original, copied, value)
        return ResolvedDefinition(definition, names, value)

    def derivative(
        self, definition: Definition, scope: Scope, targets: list[Argument], role: Role
    ) -> Value:
        formula, first = definition.formula, targets[0]
        if len(targets) == 1 and first.type.is_list and _has_free_index(formula, scope):
            # A formula for a list may speak of one item, `i`.
            index = variable(Role.LOCAL, "i", types.INT)
            names: dict[str, Value] = {"i": index}
            if role is Role.OUTPUT and not self.op.is_library_form:
                for name, value in scope.names.items():
                    if name.endswith(("_p", "_t")) and value.type.is_list:
                        names[name] = item(value, index)
            value = self.formula(
                formula, scope.extended(names), fit_values([types.TENSOR], "key")
            )
            size = length(variable(role, first.name, first.type))
            return primitive("each", types.TENSORS, index, size, value)
        fit = fit_values([_derivative_type(item.type) for item in targets], "key")
        return self.formula(formula, scope, fit)

    def automatic(
        self, definition: Definition, names: tuple[str, ...], inputs: list[Argument]
    ) -> Value:
        op, keyword = self.op, definition.formula.keyword
        if not inputs:
            message = f"`{keyword}` needs an argument with a backward formula"
            return (
                unknown(message) if op.has_errors else self.misuse(definition, message)
            )
        if keyword == "auto_element_wise":
            if len(inputs) > 1 or inputs[0].type.is_list or len(names) > 1:
                message = "`auto_element_wise` needs exactly one differentiable tensor, in and out"
                return self.misuse(definition, message)
            return primitive("auto_element_wise", types.TENSOR)
        hidden = op.hidden_positions
        shown = [item.name for at, item in enumerate(op.outputs) if at not in hidden]
        if not op.schema.returns or not set(names) <= set(shown):
            return self.misuse(
                definition, "`auto_linear` needs an output that the op returns"
            )
        roles = {item.name: Role.TANGENT for item in inputs}
        operands = tuple(
            variable(roles.get(item.name, Role.ARGUMENT), item.name, item.type)
            for item in op.schema.arguments
        )
        call = Call(
            op.public_schema.return_type, operands, op, tuple(range(len(operands)))
        )
        if list(names) == shown:
            return call
        if len(names) > 1:
            return self.misuse(
                definition, "`auto_linear` is for one output, or all in order"
            )
        return element(call, shown.index(names[0]))

    def misuse(self, definition: Definition, message: str) -> Value:
        span = definition.formula.locate(None)
        self.diagnostics.append(Diagnostic("auto-misuse", message, span, self.op.name))
        return unknown(message)


def _with_mask(scope: Scope, names: Sequence[str]) -> Scope:
    def fallback(name: str) -> Value | None:
        if name != "grad_input_mask":
            return scope.fallback(name)
        flags = [variable(Role.NEEDS, item, types.BOOL) for item in names]
        return primitive("list", types.list_of(types.BOOL, len(flags)), *flags)

    return scope._replace(fallback=fallback)


def _has_free_index(formula: Formula, scope: Scope) -> bool:
    is_bound = any(
        isinstance(node, syntax.Lambda | syntax.Comprehension) for node in formula.nodes
    )
    return "i" not in scope.names and mentions(formula.nodes, "i") and not is_bound


def _derivative_type(type: Type) -> Type:
    if is_opaque(type):
        return types.UNKNOWN
    return types.TENSORS if type.required.is_list else types.OPTIONAL_TENSOR


def _signature(schema: Schema) -> list[tuple[Type, bool, bool]]:
    items = (*schema.arguments, *schema.returns)
    return [(item.type, item.is_mutated, item.is_keyword_only) for item in items]
