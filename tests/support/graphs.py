"""Plans one entry, and gives its functions as printed graphs and as Python."""

import json
from textwrap import dedent

from derivgen.emit.names import Names
from derivgen.emit.python.expressions import Printer
from derivgen.plan.operators import OperatorPlanner
from tests.checks.linting import resolve
from tests.ir.validation import problems


def plan(schema, helpers=(), others=(), **keys):
    entry = {"name": f"f{schema}", **keys}
    resolved = resolve(json.dumps({"helpers": list(helpers), "ops": [entry, *others]}))
    assert not resolved.spec.diagnostics and not resolved.diagnostics
    operator = OperatorPlanner(resolved, "demo").entry(resolved.ops[0]).operators[0]
    for function in operator.functions.values():
        if program := function.program:
            assert problems(program.graph, program.roots) == []
    return operator


def _function(operator, which):
    return next(
        item for title, item in operator.functions.items() if title.startswith(which)
    )


def graph(operator, which="backward"):
    return list(_function(operator, which).program.lines())


def code(operator, which="backward"):
    function, printer = _function(operator, which), Printer(Names(operator, ()))
    found = list(printer.lines(function.body))
    ending = [f"return {printer.bare(function.result)}"] if function.result else []
    return found + ending


def lines(text):
    return dedent(text).strip("\n").split("\n")


def saved(operator):
    return [slot.variable.name for slot in operator.nodes[0].slots if slot.is_tensor]
