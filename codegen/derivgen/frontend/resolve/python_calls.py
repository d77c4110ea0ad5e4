"""The second try at a call: as Python means it, where ATen has no such signature.

It comes second so that it never changes what a call that ATen takes means.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from derivgen.diagnostics import suggest
from derivgen.frontend.resolve import sequences
from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.calls import apply
from derivgen.frontend.resolve.expressions import FormulaResolver
from derivgen.frontend.resolve.functional import Refusal, definitions, expand
from derivgen.frontend.resolve.invoking import Function, invoke, native_call
from derivgen.frontend.resolve.spellings import FUNCTIONAL, HINTS
from derivgen.frontend.resolve.static_values import is_zero_dimensional
from derivgen.ir import syntax, types
from derivgen.ir.conversions import as_required, has_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, aten
from derivgen.ir.values import Literal, Value, literal, name_of, unknown, walk

_MISSING = ("unknown-function", "unknown-method")
_FUNCTIONAL = ("torch.nn.functional.", "nn.functional.")


def _quantifier(is_any: bool) -> Callable[[Value], Value]:
    def test(source: Value) -> Value:
        bindings = Bindings()
        items = sequences.items_of(source, bindings)
        return bindings.close(sequences.quantified(is_any, items))

    return test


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
    "any": _quantifier(True),
    "all": _quantifier(False),
    "min": lambda items: sequences.extreme("min", items),
    "max": lambda items: sequences.extreme("max", items),
    "math.prod": sequences.product,
    "list.numel": sequences.product,
}
_OF_ANY: dict[str, Callable[..., Value]] = {
    "zip": sequences.zipped,
    "enumerate": sequences.enumerated,
    "reversed": sequences.reverse,
    "sorted": _sorted,
}


def python_name(function: Function, receiver: Value | None) -> str:
    """As `functional.yaml` spells it: `F.relu`, `Tensor.unique`, `math.hypot`."""
    if receiver:
        return f"{receiver.type.required.name}.{function.name}"
    for prefix in _FUNCTIONAL:
        if function.name.startswith(prefix):
            return f"F.{function.name.removeprefix(prefix)}"
    return function.name


def call_as_python(
    resolver: FormulaResolver,
    function: Function,
    arguments: Arguments,
    mistake: Mistake,
) -> Value:
    """The call's value. Raises `mistake`, or one that says more."""
    name = python_name(function, arguments.receiver)
    first = next(iter(arguments.values), None)
    is_sequence = first and (first.type.required.is_list or first.type.is_tuple)
    if builtin := _OF_ANY.get(name) or (is_sequence and _OF_LISTS.get(name)):
        if name == "zip":
            arguments = _without(arguments, "strict", False)
        return apply(name, builtin, arguments.receiver, arguments)
    if name.startswith("np."):
        return _numpy(resolver, name, function, arguments)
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
        try:
            return native_call(resolver, function, loosened)
        except Mistake:
            pass
    if mistake.rule == "wrong-type" and (
        value := _with_sizes_read(resolver, function, arguments)
    ):
        return value
    raise mistake


def _with_sizes_read(
    resolver: FormulaResolver, function: Function, arguments: Arguments
) -> Value | None:
    """`torch.arange(lengths.max())`. Only for integers, or a gradient would be cut off."""

    def read(value: Value) -> Value:
        return aten("item", value) if is_zero_dimensional(value) else value

    positional = [*map(read, arguments.positional)]
    keywords = [item._replace(value=read(item.value)) for item in arguments.keywords]
    numbers = arguments._replace(positional=positional, keywords=keywords)
    try:
        call = native_call(resolver, function, numbers)
    except Mistake:
        return None
    added = [
        new
        for new, old in zip(numbers.values, arguments.values, strict=True)
        if new is not old
    ]
    truncated = [part.operands[0] for part in walk(call) if name_of(part) == "truncate"]
    is_safe = all(any(number is other for other in truncated) for number in added)
    return call if is_safe or name_of(call) == "aten.arange" else None


def _numpy(
    resolver: FormulaResolver, name: str, function: syntax.Node, arguments: Arguments
) -> Value:
    """`np.sqrt(2 / np.pi)`, which is `math`'s function of a number."""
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
    positional = [
        (
            sequences.to_list(value)
            if name_of(value) != "tuple" and {*value.type.items} == {types.TENSOR}
            else value
        )
        for value in plain.positional
    ]
    pairs = zip(positional, arguments.positional, strict=True)
    is_same = all(new is old for new, old in pairs)
    if is_same and len(plain.keywords) == len(arguments.keywords):
        return None
    return plain._replace(positional=positional)


def call_with_stars(
    resolver: FormulaResolver,
    function: Function,
    arguments: Arguments,
    is_starred: Sequence[bool],
) -> Value:
    """`f(a, *items)`: one list of them all, as `view` takes sizes, or else one by one."""
    values = arguments.positional
    if has_opaque(arguments.values):
        return unknown("an operand's type is not known", *arguments.values)
    start = int(function.name.endswith("einsum") and not is_starred[0])
    try:
        positional = [
            *values[:start],
            resolver.packed(values[start:], is_starred[start:]),
        ]
        whole = arguments._replace(positional=positional)
        takes_list = function.name in ("min", "max")
        call = invoke if takes_list else native_call
        if function.name != "zip":
            return call(resolver, function, whole)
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
