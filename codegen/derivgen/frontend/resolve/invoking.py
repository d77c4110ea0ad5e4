"""A call in a formula: first as ATen or the spec defines it, then as Python does."""

from collections.abc import Sequence
from contextlib import suppress

from derivgen.frontend.resolve import sequences
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.calls import Function
from derivgen.frontend.resolve.comprehensions import as_comprehension
from derivgen.frontend.resolve.python_calls import call_as_python
from derivgen.frontend.resolve.visitor import Visitor, opaque
from derivgen.ir import syntax
from derivgen.ir.conversions import as_required, has_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, Keyword
from derivgen.ir.values import Literal, Unknown, Value, literal, name_of

# PyTorch form takes a name that ATen lacks for a C++ helper's, unless Python has it.
_PYTHON_ONLY = ("zip", "enumerate", "reversed", "sorted", "divmod")


def call(resolver: Visitor, node: syntax.Call) -> Value:
    if resolver.callables.supplied and (comprehension := as_comprehension(node)):
        return resolver.visit(comprehension)
    function = node.function
    receiver = None
    if type(function) is syntax.Attribute:
        if path := resolver.module_path(function.owner):
            function = syntax.Name(
                function.start, function.end, f"{path}.{function.name}"
            )
        else:
            receiver = resolver.visit(function.owner)
    stars = None
    if resolver.is_library_form and any(map(syntax.is_starred, node.arguments)):
        positional, stars = resolver.starred(node.arguments)
    else:
        positional = [*map(resolver.visit, node.arguments)]
    keywords = node.keywords and [
        Keyword(item.name, resolver.visit(item.value), item) for item in node.keywords
    ]
    arguments = Arguments(positional, keywords or (), receiver, False)
    try:
        if not isinstance(function, Function):
            # In `nn.ReLU()(x)`, the inner call says what is wrong.
            inner = isinstance(function, syntax.Call) and resolver.visit(function)
            if isinstance(inner, Unknown) and resolver.is_library_form:
                return Unknown(inner.type, (inner, *arguments.values), inner.reason)
            message = "only a function or a method can be called"
            raise Mistake("wrong-type", message, function)
        if stars:
            return _call_with_stars(resolver, function, arguments, stars)
        return invoke(resolver, function, arguments)
    except Mistake as mistake:
        return resolver.report(mistake, node, *arguments.values)


def invoke(resolver: Visitor, function: Function, arguments: Arguments) -> Value:
    name = function.name
    as_python = _numpy if name.startswith("np.") else call_as_python
    try:
        value = resolver.call(function, arguments)
    except Mistake as mistake:
        if _is_own(resolver, name, arguments):
            raise
        return as_python(resolver, function, arguments, mistake)
    if (
        type(value) is Unknown
        and (name in _PYTHON_ONLY or "." in name)
        and not _is_own(resolver, name, arguments)
    ):
        with suppress(Mistake):
            missing = Mistake("unknown-function", value.reason)
            return as_python(resolver, function, arguments, missing)
    return value


def _is_own(resolver: Visitor, name: str, arguments: Arguments) -> bool:
    helpers, ops = resolver.callables.helpers, resolver.callables.ops
    return not arguments.receiver and (name in helpers or name in ops)


def _numpy(
    resolver: Visitor, function: Function, arguments: Arguments, _: Mistake
) -> Value:
    """`np.sqrt(2 / np.pi)`, which is `math`'s function of a number."""
    name = function.name
    short = name.partition(".")[2]
    short = {"power": "pow", "abs": "fabs"}.get(short, short.replace("arc", "a"))
    spelling = syntax.Name(function.start, function.end, f"math.{short}")
    try:
        return invoke(resolver, spelling, arguments)
    except Mistake:
        message = (
            f"formulas have NumPy's functions only for plain numbers, not `{name}`"
        )
        help = "use PyTorch's function, or call NumPy in a `python` helper"
        raise Mistake("unknown-function", message, function, help) from None


def _call_with_stars(
    resolver: Visitor,
    function: Function,
    arguments: Arguments,
    is_starred: Sequence[bool],
) -> Value:
    """`f(a, *items)`: one list of them all, as `view` takes sizes, or else one by one."""
    values = arguments.positional
    if has_opaque(arguments.values):
        return opaque(*arguments.values)
    start = int(function.name.endswith("einsum") and not is_starred[0])
    try:
        positional = [
            *values[:start],
            resolver.packed(values[start:], is_starred[start:]),
        ]
        whole = arguments._replace(positional=positional)
        if function.name in ("min", "max"):
            return invoke(resolver, function, whole)
        if function.name != "zip":
            return resolver.call(function, whole)
    except Mistake:
        pass
    bindings = Bindings()
    spliced: list[Value] = []
    for value, is_spread in zip(values, is_starred, strict=True):
        if not is_spread:
            spliced.append(bindings.share(value, "argument"))
        elif sequences.is_dereferenced(value):
            spliced.append(bindings.share(as_required(value), "argument"))
        elif (items := _known_items(value, bindings)) is not None:
            spliced += items
        else:
            help = "name the items in a `let`, as in `a, b: x.unbind(-1)`"
            message = "the number of these arguments is not known"
            raise Mistake("wrong-arguments", message, value.origin, help)
    return bindings.close(
        invoke(resolver, function, arguments._replace(positional=spliced))
    )


def _known_items(source: Value, bindings: Bindings) -> Sequence[Value] | None:
    pieces = source.operands[1] if name_of(source) == "aten.chunk" else None
    items = sequences.items_of(source, bindings)
    if items.written is not None or not isinstance(pieces, Literal):
        return items.written
    if not 0 < pieces.value <= 16:
        return None
    # A short dimension gives fewer chunks, and then reading the last one raises.
    return [items.at(literal(at)) for at in range(pieces.value)]
