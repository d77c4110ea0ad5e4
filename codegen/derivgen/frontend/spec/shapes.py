"""Reads `shapes`: the calls that an entry wants kernels for."""

import re

import yaml

from derivgen.diagnostics import quote
from derivgen.frontend.spec.fields import FieldReader
from derivgen.frontend.spec.loader import NULL
from derivgen.ir import types
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import LEADING, DeclaredCall
from derivgen.limits import MAX_DECLARED_CALLS, MAX_RANK
from derivgen.source import Text

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_INTEGER = re.compile(r"[-+]?[0-9]{1,15}")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIZES_HELP = "write a list of numbers and names, as in `[..., N, 3]`"


class _Malformed(Exception):
    def __init__(self, message: str, node: yaml.Node, help: str | None = None) -> None:
        self.report = message, node, help


def read_shapes(
    reader: FieldReader, schema: Schema, node: yaml.Node, key: Text
) -> tuple[DeclaredCall, ...]:
    items = reader.items(node)
    if not 1 <= len(items) <= MAX_DECLARED_CALLS:
        message = f"`shapes` must have 1 to {MAX_DECLARED_CALLS} calls"
        reader.report("invalid-spec", f"{message}, and has {len(items)}", key.span)
        return ()
    calls = (_read_call(reader, schema, item) for item in items)
    return tuple(filter(None, calls))


def _read_call(
    reader: FieldReader, schema: Schema, node: yaml.Node
) -> DeclaredCall | None:
    num_earlier = len(reader.diagnostics)
    call = DeclaredCall(reader.span(node), {}, {})
    what, owner = "each call in `shapes`", f"the arguments of `{schema.full_name}`"
    for word, value in reader.known_fields(node, what, schema.by_name, owner):
        name, argument = word.value, schema.by_name[word.value]
        try:
            if value.tag == NULL and argument.type.is_optional:
                call.values[name] = None
            elif argument.type.is_tensor:
                call.sizes[name] = _sizes(name, value)
            else:
                call.values[name] = _value(reader, argument, argument.type, value)
        except _Malformed as error:
            reader.report("invalid-spec", *error.report)
    if len(reader.diagnostics) == num_earlier and not call.sizes:
        message = "this call in `shapes` gives the sizes of no tensor"
        reader.report("invalid-spec", message, node, _SIZES_HELP)
    return call if len(reader.diagnostics) == num_earlier else None


def _sizes(name: str, node: yaml.Node) -> tuple[int | str, ...]:
    if not isinstance(node, yaml.SequenceNode):
        raise _Malformed(f"the sizes of `{name}` must be a list", node, _SIZES_HELP)
    if len(node.value) > MAX_RANK:
        raise _Malformed(f"`{name}` has more than {MAX_RANK} dimensions", node)
    sizes: list[int | str] = []
    for item in node.value:
        text = item.value if isinstance(item, yaml.ScalarNode) else None
        if text == LEADING and sizes:
            raise _Malformed(f"`...` must come first in the sizes of `{name}`", item)
        if text and _INTEGER.fullmatch(text) and int(text) > 0:
            sizes.append(int(text))
        elif text and item.tag != NULL and (text == LEADING or _NAME.fullmatch(text)):
            sizes.append(text)
        else:
            what = "this" if text is None else quote(text)
            help = (
                "write a number above 0, or a name for any size; "
                "how sizes are related follows from the formulas"
            )
            raise _Malformed(f"{what} is not a size of `{name}`", item, help)
    if "None" in sizes:
        message = f"`None` is not a size of `{name}`"
        raise _Malformed(message, node, "give a size that may vary a name, as `N`")
    return tuple(sizes)


def _value(
    reader: FieldReader, argument: Argument, type: types.Type, node: yaml.Node
) -> object:
    type = type.required
    if type.base not in (*types.NUMBERS, types.STR):
        message = f"`shapes` cannot describe `{argument.name}`, a `{argument.type}`"
        raise _Malformed(message, node, "leave it out")
    if type.is_list:
        items = reader.items(node)
        return tuple(_value(reader, argument, type.item, item) for item in items)
    if isinstance(node, yaml.ScalarNode) and node.tag != NULL:
        if type == types.STR:
            return node.value
        if type == types.BOOL:
            if (flag := reader.boolean_of(node)) is not None:
                return flag
        elif _INTEGER.fullmatch(node.value):
            return float(node.value) if type == types.FLOAT else int(node.value)
        elif _REAL.fullmatch(node.value) and type in (types.FLOAT, types.SCALAR):
            return float(node.value)
    message = f"this is no value for `{argument.name}`, which is a `{argument.type}`"
    raise _Malformed(message, node)
