"""Resolves one formula, and shows its typed value as text."""

from importlib.metadata import version

import pytest

from derivgen.ir.values import Call, Literal, Primitive, Role, Variable
from tests.checks.linting import library_form, marked, pytorch_form, resolve

ARGUMENTS = (
    "Tensor x, Tensor y, Tensor? b, Tensor[] ts, int n, int m, SymInt s, float p, "
    "Scalar c, bool k, int? d, int[] dims, str mode, ScalarType? t"
)
FORMS = {"pytorch": pytorch_form, "library": library_form}

needs_the_table_s_torch = pytest.mark.skipif(
    not version("torch").startswith("2.13."),
    reason="the table of signatures is made from torch 2.13",
)


def resolve_formula(formula, form="library", **options):
    """The value and the findings. A `let` takes a formula of any type."""
    text = FORMS[form](f"f({ARGUMENTS}) -> Tensor", let={"value": formula})
    resolved = resolve(text, **options)
    assert not resolved.spec.diagnostics
    return resolved.ops[0].variants[0].lets["value"].value, resolved.diagnostics


def value_of(formula, form="library", **options):
    value, findings = resolve_formula(formula, form, **options)
    assert not findings, [str(finding) for finding in findings]
    return value


def mistake_in(formula, form="library", **options):
    (finding,) = resolve_formula(formula, form, **options)[1]
    return finding


def mark_in(formula, form="library", **options):
    finding = mistake_in(formula, form, **options)
    return finding.rule, marked(finding)


def structure(value):
    """Equal for two trees that say the same, since values compare by identity."""
    operation = value.operation
    if isinstance(value, Variable) and value.role is Role.LOCAL:
        operation = value.name.partition("#")[0]
    return type(value), value.type, operation, tuple(map(structure, value.operands))


def show(value):
    """Calls with their overloads, and primitives but for those that only convert."""
    operands = ", ".join(map(show, value.operands))
    match value:
        case Literal():
            return repr(value.value)
        case Variable(role=Role.ARGUMENT):
            return value.name
        case Variable():
            return f"{value.role.value}:{value.name.partition('#')[0]}"
        case Primitive(name="convert" | "some"):
            return operands
        case Primitive(name="list"):
            return f"[{operands}]"
        case Primitive():
            return f"{value.name}({operands})"
        case Call():
            return f"{value.schema.full_name}({operands})"
    return f"unknown({operands})"
