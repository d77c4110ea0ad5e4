"""Prints formulas that belong to no node, such as `samples`, as plain Python functions."""

from dataclasses import replace

from derivgen.emit.declarations import kernel_name
from derivgen.emit.names import Names
from derivgen.emit.python.expressions import Printer, indented, string
from derivgen.emit.templates import Templates, linked_to_runtime
from derivgen.errors import CannotGenerate
from derivgen.ir.graph import Graph, in_order
from derivgen.ir.resolved import ResolvedSpec
from derivgen.ir.schema import Schema
from derivgen.ir.spec import Helper, Op
from derivgen.ir.supported import check_supported
from derivgen.ir.values import KernelCall, OperatorCall, Role, Value, of
from derivgen.link.identifiers import key_of
from derivgen.link.linker import Source, link
from derivgen.plan.model import OperatorPlan
from derivgen.plan.operators import OperatorPlanner, function_of
from derivgen.source import Span

_HEADER = """\
import math
from types import SimpleNamespace

import torch

from . import _formulas as formulas
from ._operators import op_kernel, python_kernel
"""


class FormulaPackage:
    """It registers nothing, so it can be imported beside either back end."""

    def __init__(self, resolved: ResolvedSpec, namespace: str) -> None:
        self.resolved = resolved
        self.namespace = namespace
        self.called_ops: list[Op] = []  # The library must have these.
        self._graph = Graph()
        self._planner = OperatorPlanner(resolved, namespace)
        self._globals: dict[str, str] = {}
        self._functions: list[str] = []

    def link(self, value: Value, span: Span) -> Value:
        """`value` ready for `add`, alone or within a list. Raises `CannotGenerate`."""
        (linked,) = link(self._graph, self._planner.callees, [Source(value)]).values
        try:
            check_supported([linked])
        except CannotGenerate as error:
            raise CannotGenerate(error.reason, span) from None
        linked = self._graph.rewrite([linked], _direct)[linked]
        linked = self._graph.rewrite([linked], self._planner.widened)[linked]
        for part in in_order([linked]):
            if isinstance(part, KernelCall):
                self._declare_helper(part.helper, span)
            elif isinstance(part, OperatorCall) and isinstance(part.callee, Op):
                self._declare_op(part.callee)
        return linked

    def _declare_op(self, op: Op) -> None:
        entry = next((item for item in self.resolved.ops if item.op is op), None)
        if entry is None:
            raise CannotGenerate(f"`{op.name}` is left out")
        plan = self._planner.entry(entry).operators[0]
        target = string(f"{self.namespace}::{plan.schema.full_name}")
        self._globals[key_of(op)] = (
            f"SimpleNamespace(call=op_kernel({target}, {string(plan.title)}))"
        )
        self.called_ops.append(op)

    def _declare_helper(self, helper: Helper, span: Span) -> None:
        target = helper.op or helper.python
        if not target:
            raise CannotGenerate(
                f"the helper `{helper.name}` has no kernel in Python", span
            )
        loader = "op_kernel" if helper.op else "python_kernel"
        title = string(f"the helper `{helper.name}`")
        self._globals[kernel_name(helper)] = f"{loader}({string(target)}, {title})"

    def add(self, value: Value, schema: Schema, span: Span) -> str:
        """Adds a function that takes the arguments of `schema` by position. Gives its name."""
        name = f"formula_{len(self._functions)}"
        plan = OperatorPlan(
            name, name, span, replace(schema, returns=()), (), None, (), (), ()
        )
        names = Names(plan, self._globals)
        printer = Printer(names)
        parameters = ", ".join(
            names.of(of(Role.ARGUMENT, item)) for item in schema.arguments
        )
        function = function_of(self._graph, value)
        assert function.result
        body = [
            *printer.lines(function.body),
            f"return {printer.bare(function.result)}",
        ]
        self._functions.append(
            "\n".join([f"def {name}({parameters}):", *indented(body)])
        )
        return name

    def files(self) -> dict[str, str]:
        assignments = [f"{name} = {value}" for name, value in self._globals.items()]
        module = "\n\n\n".join(["\n".join([_HEADER, *assignments]), *self._functions])
        runtime = Templates(None).runtime("python", "*.py")
        return linked_to_runtime("python", {"__init__.py": f"{module}\n", **runtime})


def _direct(_: Value, value: Value) -> Value | None:
    """An opaque helper's own op exists only in a library whose nodes use it."""
    if isinstance(value, OperatorCall) and isinstance(value.callee, Helper):
        call = KernelCall(value.type, value.operands, value.callee)
        call.stamp = value.stamp
        return call
    return None
