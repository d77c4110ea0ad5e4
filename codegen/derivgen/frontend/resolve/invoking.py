"""A call in a formula: first as ATen or the spec defines it, then as Python does.

Python comes second so that it never changes what a call that ATen takes means.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from derivgen.diagnostics import suggest
from derivgen.frontend.resolve import sequences
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.calls import Function, apply
from derivgen.frontend.resolve.comprehensions import as_comprehension
from derivgen.frontend.resolve.functional import Refusal, definitions, expand
from derivgen.frontend.resolve.spellings import FUNCTIONAL, HINTS
from derivgen.frontend.resolve.static_values import is_zero_dimensional
from derivgen.frontend.resolve.visitor import Visitor, opaque
from derivgen.ir import syntax, types
from derivgen.ir.conversions import as_required, has_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, Keyword, aten
from derivgen.ir.values import Literal, Unknown, Value, literal, name_of, walk

# PyTorch form takes a name that ATen lacks for a C++ helper's, unless Python has it.
_PYTHON_ONLY = ("zip", "enumerate", "reversed", "sorted", "divmod")


_MISSING = ("unknown-function", "unknown-method")
_FUNCTIONAL = ("torch.nn.functional.", "nn.functional.")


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
    is_own = not arguments.receiver and resolver.callables.defines(name)
    as_python = _numpy if name.startswith("np.") else _as_python
    try:
        value = resolver.call(function, arguments)
    except Mistake as mistake:
        if is_own:
            raise
        return as_python(resolver, function, arguments, mistake)
    may_be_python = name in _PYTHON_ONLY or "." in name
    if type(value) is Unknown and may_be_python and not is_own:
        with suppress(Mistake):
            missing = Mistake("unknown-function", value.reason)
            return as_python(resolver, function, arguments, missing)
    return value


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


def _sorted(items: Value, reverse: Value | None = None) -> Value:
    if reverse and not isinstance(reverse, Literal):
        raise Mistake(
            "wrong-type", "`reverse` must be `True` or `False`", reverse.origin
        )
    ordered = sequences.ordered(items)
    return sequences.reverse(ordered) if getattr(reverse, "value", False) else ordered


# Each takes a list first. Of a tensor, those that ATen has are ATen's.
_OF_LISTS: dict[str, Callable[..., Value]] = {
    "sum": sequences.total,
    "any": lambda items: sequences.quantified(True, items),
    "all": lambda items: sequences.quantified(False, items),
    "min": lambda items: sequences.extreme("min", items),
    "max": lambda items: sequences.extreme("max", items),
}
_OF_ANY: dict[str, Callable[..., Value]] = {
    "zip": sequences.zipped,
    "enumerate": sequences.enumerated,
    "reversed": sequences.reverse,
    "sorted": _sorted,
}


def _python_name(function: Function, receiver: Value | None) -> str:
    """As `functional.yaml` spells it: `F.relu`, `Tensor.unique`, `math.hypot`."""
    if receiver:
        return f"{receiver.type.required.name}.{function.name}"
    for prefix in _FUNCTIONAL:
        if function.name.startswith(prefix):
            return f"F.{function.name.removeprefix(prefix)}"
    return function.name


def _as_python(
    resolver: Visitor, function: Function, arguments: Arguments, mistake: Mistake
) -> Value:
    """The call's value. Raises `mistake`, or one that says more."""
    name = _python_name(function, arguments.receiver)
    first = next(iter(arguments.values), None)
    is_sequence = first and (first.type.required.is_list or first.type.is_tuple)
    if builtin := _OF_ANY.get(name) or (is_sequence and _OF_LISTS.get(name)):
        if name == "zip":
            loose = _without(arguments, "strict", True)
            if len(loose.keywords) < len(arguments.keywords):
                builtin = _strictly_zipped
            arguments = _without(loose, "strict", False)
        return apply(name, builtin, arguments.receiver, arguments)
    if name in definitions() and not name.startswith("_"):
        try:
            return expand(resolver, name, arguments)
        except Mistake as other:
            if mistake.rule in _MISSING or isinstance(other, Refusal):
                raise
    elif name.startswith("F.") and mistake.rule in _MISSING:
        known = [key for key in definitions() if key.startswith("F.")]
        known += (f"F.{key}" for key in FUNCTIONAL)
        help = HINTS.get(name[2:]) or suggest(name, known) or mistake.help
        raise Mistake(mistake.rule, f"formulas do not have `{name}`", help=help)
    if mistake.rule not in _MISSING and (loosened := _loosened(arguments)):
        with suppress(Mistake):
            return resolver.call(function, loosened)
    if mistake.rule == "wrong-type" and (
        value := _with_sizes_read(resolver, function, arguments)
    ):
        return value
    raise mistake


def _with_sizes_read(
    resolver: Visitor, function: Function, arguments: Arguments
) -> Value | None:
    """`torch.arange(lengths.max())`. Only for integers, or a gradient would be cut off."""

    def read(value: Value) -> Value:
        return aten("item", value) if is_zero_dimensional(value) else value

    positional = [*map(read, arguments.positional)]
    keywords = [item._replace(value=read(item.value)) for item in arguments.keywords]
    numbers = arguments._replace(positional=positional, keywords=keywords)
    try:
        call = resolver.call(function, numbers)
    except Mistake:
        return None
    added = {*numbers.values} - {*arguments.values}
    is_safe = added <= {
        part.operands[0] for part in walk(call) if name_of(part) == "truncate"
    }
    return call if is_safe or name_of(call) == "aten.arange" else None


def _strictly_zipped(*sources: Value) -> Value:
    return sequences.zipped(*sources, is_strict=True)


def _without(arguments: Arguments, name: str, default: object) -> Arguments:
    """Without a keyword that only spells out its default."""
    kept = [
        keyword
        for keyword in arguments.keywords
        if keyword.name != name or getattr(keyword.value, "value", ...) is not default
    ]
    return arguments._replace(keywords=kept)


def _loosened(arguments: Arguments) -> Arguments | None:
    """With what Python's bindings forgive put right. None if there is nothing."""
    plain = _without(_without(arguments, "requires_grad", False), "out", None)

    def listed(value: Value) -> Value:
        is_result = name_of(value) != "tuple" and {*value.type.items} == {types.TENSOR}
        return sequences.to_list(value) if is_result else value

    loosened = plain._replace(positional=[*map(listed, plain.positional)])
    return loosened if loosened.values != arguments.values else None
