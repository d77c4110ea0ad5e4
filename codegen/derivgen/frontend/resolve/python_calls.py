"""The second try at a call: as Python means it, where ATen has no such signature.

It comes second so that it never changes what a call that ATen takes means.
"""

from collections.abc import Callable
from contextlib import suppress

from derivgen.diagnostics import suggest
from derivgen.frontend.resolve import sequences
from derivgen.frontend.resolve.calls import Function, apply
from derivgen.frontend.resolve.functional import Refusal, definitions, expand
from derivgen.frontend.resolve.spellings import FUNCTIONAL, HINTS
from derivgen.frontend.resolve.static_values import is_zero_dimensional
from derivgen.frontend.resolve.visitor import Visitor
from derivgen.ir import types
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, aten
from derivgen.ir.values import Literal, Value, name_of, walk

_MISSING = ("unknown-function", "unknown-method")
_FUNCTIONAL = ("torch.nn.functional.", "nn.functional.")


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


def python_name(function: Function, receiver: Value | None) -> str:
    """As `functional.yaml` spells it: `F.relu`, `Tensor.unique`, `math.hypot`."""
    if receiver:
        return f"{receiver.type.required.name}.{function.name}"
    for prefix in _FUNCTIONAL:
        if function.name.startswith(prefix):
            return f"F.{function.name.removeprefix(prefix)}"
    return function.name


def call_as_python(
    resolver: Visitor,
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
    positional = [
        (
            sequences.to_list(value)
            if name_of(value) != "tuple" and {*value.type.items} == {types.TENSOR}
            else value
        )
        for value in plain.positional
    ]
    loosened = plain._replace(positional=positional)
    return loosened if loosened.values != arguments.values else None
