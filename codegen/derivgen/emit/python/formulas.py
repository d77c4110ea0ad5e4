"""Prints formulas that belong to no node, such as `samples`, as plain Python functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from derivgen.emit.names import Names
from derivgen.emit.python.expressions import Printer, indented, kernel_name, string
from derivgen.emit.templates import Templates
from derivgen.frontend.resolve.model import ResolvedSpec
from derivgen.frontend.spec.model import Helper, Op
from derivgen.frontend.spec.schema import Schema
from derivgen.ir.values import Role, Value, rewrite
from derivgen.passes.linking import Linker, key_of
from derivgen.passes.model import (
    CannotGenerate,
    KernelCall,
    OperatorCall,
    OperatorPlan,
)
from derivgen.passes.node import of
from derivgen.passes.operators import OperatorPlanner
from derivgen.passes.statements import Lowering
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
        self._globals: dict[str, str] = {}
        self._functions: list[str] = []

    def link(self, value: Value, span: Span) -> Value:
        """`value` ready for `add`, alone or within a list. Raises `CannotGenerate`."""
        linker = Linker(self.resolved)
        linked = linker.link(value, span)
        for callee in (*linker.callees.values(), *linker.direct_helpers):
            if isinstance(callee, Op):
                self._declare_op(callee)
            else:
                self._declare_helper(callee, span)
        return _with_direct_calls(linked, linker.callees)

    def _declare_op(self, op: Op) -> None:
        entry = next((item for item in self.resolved.ops if item.op is op), None)
        if entry is None:
            raise CannotGenerate(f"`{op.name}` is left out")
        plan = OperatorPlanner(self.resolved, self.namespace).entry(entry)[0][0]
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
        function = Lowering().function(value, True, None)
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
        return {
            "__init__.py": f"{module}\n",
            **Templates(None).runtime("python", "*.py"),
        }


def _with_direct_calls(root: Value, callees: Mapping[str, Op | Helper]) -> Value:
    """An opaque helper's own op exists only in a library whose nodes use it."""

    def direct(value: Value) -> Value | None:
        if not isinstance(value, OperatorCall):
            return None
        callee = callees[value.key]
        if not isinstance(callee, Helper):
            return None
        operands = tuple(rewrite(item, direct) for item in value.operands)
        return KernelCall(value.type, operands, callee)

    return rewrite(root, direct)
