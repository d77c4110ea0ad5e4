"""Resolves the formulas that only `verify` runs: `samples` and `domain`."""

from collections.abc import Iterator
from dataclasses import replace

from derivgen.diagnostics import Diagnostic
from derivgen.frontend.resolve.calls import Callables
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.scope import argument_scope
from derivgen.ir import syntax, types
from derivgen.ir.conversions import convert
from derivgen.ir.mistakes import Mistake
from derivgen.ir.schema import Schema
from derivgen.ir.spec import Formula, Op, Sample
from derivgen.ir.values import Value, literal, primitive
from derivgen.source import Text

RULE = "invalid-sample"
NO_ARGUMENTS = Schema("sample", "", (), ())
_NO_NUMBERS = (types.STR, types.DTYPE, types.DEVICE)


def list_of(*values: Value) -> Value:
    return primitive("list", types.list_of(types.NEVER), *values)


class InputResolver:
    """Its mistakes go to `diagnostics`, under a rule that does not stop generating."""

    def __init__(self, op: Op, callables: Callables) -> None:
        self.op = op
        self.callables = callables
        self.diagnostics: list[Diagnostic] = []

    def formula(
        self, formula: Formula, schema: Schema, type: types.Type | None = None
    ) -> Value:
        def fit(value: Value) -> Value:
            assert type
            # A sample's tensor may be given as numbers, which become one when it is run.
            if schema is not NO_ARGUMENTS or not type.has_tensors:
                return convert(value, type)
            if value.type.base in _NO_NUMBERS or value.type.is_tuple:
                raise Mistake(RULE, f"expected a tensor or numbers, not `{value.type}`")
            return value

        found: list[Diagnostic] = []
        scope = argument_scope(schema)
        resolver = FormulaResolver(formula, scope, self.callables, self.op.name, found)
        value = resolver.resolve(fit if type else None)
        self.diagnostics += (
            replace(item, rule=RULE, fix=None)
            for item in found
            if item.severity == "error"
        )
        self.diagnostics += self._kernels_without_python(formula)
        return value

    def _kernels_without_python(self, formula: Formula) -> Iterator[Diagnostic]:
        calls = (node for node in formula.nodes if isinstance(node, syntax.Call))
        for name in (call.function for call in calls):
            if not isinstance(name, syntax.Name):
                continue
            helpers = self.callables.helpers.get(name.name, ())
            if helpers and not any(at.body or at.python or at.op for at in helpers):
                message = (
                    f"`verify` runs this in Python, where `{name.name}` has no kernel"
                )
                yield Diagnostic(RULE, message, formula.locate(name), self.op.name)

    def _value(self, value: object, type: types.Type) -> Value:
        if isinstance(value, tuple):
            item_type = type.required.item if type.required.is_list else type
            return list_of(*(self._value(item, item_type) for item in value))
        if isinstance(value, Formula):
            return self.formula(value, NO_ARGUMENTS, type)
        assert value is None or isinstance(value, str)
        return literal(value)

    def sample(self, sample: Sample) -> dict[str, Value]:
        arguments = self.op.schema.by_name
        return {
            word.value: self._value(value, arguments[word.value].type)
            for word, value in sample.arguments
        }

    def domain(self) -> dict[str, Value]:
        schema = self.op.schema
        formulas = {item.names[0].value: item.formula for item in self.op.domain}
        return {
            name: self.formula(formula, schema, schema.by_name[name].type)
            for name, formula in formulas.items()
        }


def check_inputs(op: Op, callables: Callables) -> list[Diagnostic]:
    resolver = InputResolver(op, callables)
    for sample in () if isinstance(op.samples, Text) else op.samples:
        resolver.sample(sample)
    resolver.domain()
    return resolver.diagnostics
