"""Spells `zeros_like(x)` and its like so that they read only the metadata of `x`.

Such an `x` is called a *template* here. Backward then need not keep its memory.
"""

from collections.abc import Callable, Sequence

from derivgen.ir.builders import OPTION_NAMES, metadata
from derivgen.ir.graph import in_order
from derivgen.ir.overloads import aten
from derivgen.ir.values import Call, KernelCall, OperatorCall, Value, name_of

_BY_SHAPE = {
    "aten.expand_as": "expand",
    "aten.view_as": "view",
    "aten.reshape_as": "reshape",
}
_CASTS = ("aten.type_as", "aten.to")
_FACTORIES = ("zeros", "ones", "full", "empty")
_LIKE = {f"aten.{name}_like": name for name in _FACTORIES}
_NEW = {f"aten.new_{name}": name for name in _FACTORIES}
# What could tell that `zeros(x.shape)` lacks the strides of `zeros_like(x)`.
_SEES_STRIDES = frozenset(
    {"strides", "is_contiguous", "memory_format", "aten.is_set_to"}
    | {"aten.view", "aten.view_as", "aten.view_as_complex", "aten._reshape_alias"}
    | {"aten.as_strided", "aten.as_strided_", "aten.as_strided_copy"}
    | {"aten.as_strided_scatter", "aten.rand_like", "aten.randn_like"}
)


def strided_likenesses(order: Sequence[Value]) -> set[Value]:
    """The calls among `order` that need their template itself."""
    # Under vmap, what is written to must be batched as its template is.
    written = {value.operands[0] for value in order if name_of(value) == "own"}
    watchers = [
        value
        for value in order
        if name_of(value) in _SEES_STRIDES
        or isinstance(value, KernelCall | OperatorCall)
    ]
    watched = in_order(item for value in watchers for item in value.operands)
    return written | {item for item in watched if name_of(item) in _LIKE}


def has_template(value: Value) -> bool:
    name = name_of(value)
    return name in _BY_SHAPE or name in _LIKE or name in _NEW or name in _CASTS


def without_template(call: Call, is_template: Callable[[Value], bool]) -> Value | None:
    name, operands = name_of(call), call.operands
    if len(operands) == 2 and operands[1].type.is_tensor and is_template(operands[1]):
        tensor, template = operands
        if name in _BY_SHAPE:
            return aten(_BY_SHAPE[name], tensor, metadata("sizes", template))
        if name in _CASTS:
            return aten(
                "to", tensor, metadata("device", template), metadata("dtype", template)
            )
    if (name in _LIKE or name in _NEW) and is_template(template := operands[0]):
        positional: list[Value] = []
        keywords = {}
        for parameter, value in list(call.bound())[1:]:
            if parameter.is_keyword_only:
                keywords[parameter.name] = value
            else:
                positional.append(value)
        if set(keywords) <= set(OPTION_NAMES) and all(
            name_of(item) == "some" for item in keywords.values()
        ):
            if name in _LIKE:
                positional.insert(0, metadata("sizes", template))
            options = {option: metadata(option, template) for option in OPTION_NAMES}
            return aten((_LIKE | _NEW)[name], *positional, **(options | keywords))
    return None
