"""Python's ways with conditions: `0 < p < 1`, `p or 1`, `x + (b if k else 0)`."""

from functools import partial

from derivgen.frontend.resolve import operators
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.visitor import Visitor, opaque
from derivgen.ir import syntax, types
from derivgen.ir.builders import branch
from derivgen.ir.conversions import as_condition, as_required, has_opaque, join
from derivgen.ir.mistakes import Mistake, ambiguous
from derivgen.ir.values import Value, literal, primitive


def library_form_binary(resolver: Visitor, node: syntax.Binary) -> Value:
    operator = node.operator
    if any(map(operators.is_comparison, node.children())):
        if operators.is_comparison(node):
            return _chain(resolver, node)
        if operator in operators.BITWISE:
            for side in node.children():
                resolver.visit(side)
            raise ambiguous(
                f"C++ compares before `{operator}`, and Python after",
                f"write `(a > 0) {operator} (b < 1)` for C++'s reading, "
                f"or `a > (0 {operator} b)` for Python's",
            )
    remainder = syntax.ungrouped(node.left)
    is_remainder = isinstance(remainder, syntax.Binary) and remainder.operator == "%"
    if is_remainder and operator in ("==", "!=") and syntax.integer_of(node.right) == 0:
        # The languages agree on whether one number divides another.
        left, right = map(resolver.visit, remainder.children())
        if not has_opaque((left, right)):
            left = operators.binary("%", left, right, is_library_form=False)
        else:
            left = resolver.operate("%", left, right)
        return resolver.operate(operator, left, literal(0))
    return _with_choices(resolver, node)


def _flattened(node: syntax.Node) -> tuple[list[syntax.Node], list[str]]:
    """The operands and the operators of `a < b == c`, which C++'s order has nested."""
    if not operators.is_comparison(node):
        return [node], []
    assert isinstance(node, syntax.Binary)
    left, before = _flattened(node.left)
    right, after = _flattened(node.right)
    return left + right, [*before, node.operator, *after]


def _chain(resolver: Visitor, node: syntax.Binary) -> Value:
    nodes, marks = _flattened(node)
    values = [*map(resolver.visit, nodes)]
    if has_opaque(values):
        return opaque(*values)

    def rest(left: Value, position: int) -> Value:
        bindings = Bindings()
        is_last = position == len(marks) - 1
        right = values[position + 1]
        if not is_last:
            left, right = bindings.share(left, "left"), bindings.share(right, "middle")
        test = resolver.operate(marks[position], left, right)
        if test.type.is_tensor:
            message = "comparisons of tensors cannot be chained"
            help = "write `(0 < x) & (x < 1)`"
            raise Mistake("ambiguous-operator", message, help=help)
        if not is_last:
            test = primitive("and", types.BOOL, test, rest(right, position + 1))
        return bindings.close(test)

    return rest(values[0], 0)


def first_that_decides(
    resolver: Visitor, node: syntax.Binary, left: Value, right: Value
) -> Value | None:
    """`p or 1.0` and `dims or [0]`, which in Python are one of the two. Else None."""
    operator, text = node.operator, resolver.formula.text.value
    if operator not in text[node.left.end : node.right.start]:  # It is `||` or `&&`.
        return None
    left, right = operators.as_list(left), operators.as_list(right)
    kinds = left.type.required, right.type.required
    if kinds[0].is_list and kinds[1] in types.NUMBERS and operator == "and":
        left = resolver.condition(left)
    elif kinds[0] == kinds[1] == types.BOOL or not all(
        kind in types.NUMBERS or kind.is_list for kind in kinds
    ):
        return None
    if join(left.type, right.type) is None:
        return None
    bindings = Bindings()
    if left.type == types.BOOL:
        is_true, left = left, literal(operator == "or")
    else:
        left = bindings.share(left, "left")
        is_true = as_condition(as_required(left), False)
    if left.type.is_optional:
        is_true = primitive("and", types.BOOL, as_condition(left, False), is_true)
    branches = (as_required(left), right) if operator == "or" else (right, left)
    type = join(branches[0].type, branches[1].type)
    assert type
    return bindings.close(branch(type, is_true, *branches))


def _operand_of(
    resolver: Visitor, node: syntax.Node
) -> tuple[Value, Value, Value] | Value:
    """A value, or else the parts of a choice between a tensor and a number."""
    inner = syntax.ungrouped(node)
    if not isinstance(inner, syntax.Conditional):
        return resolver.visit(node)
    test, then, otherwise = map(resolver.visit, inner.children())
    kinds = {then.type.required, otherwise.type.required}
    try:
        if types.TENSOR in kinds and kinds & {*types.NUMBERS}:
            return resolver.condition(test), then, otherwise
        value = resolver.choice(test, then, otherwise)
    except Mistake as mistake:
        value = resolver.report(mistake, inner)
    value.origin = node
    return value


def _with_choices(resolver: Visitor, node: syntax.Binary) -> Value:
    """`x + (b if k else 0)` as `x + b if k else x + 0`, since no type holds both."""
    left, right = (_operand_of(resolver, side) for side in node.children())
    operate, bindings = partial(resolver.operate, node.operator), Bindings()
    if isinstance(left, Value):
        if isinstance(right, Value):
            return operate(left, right)
        test, shared = right[0], bindings.share(left, "operand")
        branches = [operate(shared, item) for item in right[1:]]
    elif isinstance(right, Value):
        test, shared = left[0], bindings.share(right, "operand")
        branches = [operate(item, shared) for item in left[1:]]
    else:
        return resolver.choice(*left)  # Which refuses it.
    return bindings.close(resolver.choice(test, *branches))
