"""The functions that mean something else in statements, which follow Python, or only exist there."""

from collections.abc import Callable
from functools import partial

from derivgen.frontend.resolve.bindings import Bindings
from derivgen.frontend.resolve.block import Block
from derivgen.frontend.resolve.invoking import invoke
from derivgen.frontend.resolve.python_values import listed
from derivgen.frontend.resolve.variables import HANDLE
from derivgen.ir import syntax, types
from derivgen.ir.builders import branch, tuple_value
from derivgen.ir.conversions import has_opaque, is_opaque
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, aten
from derivgen.ir.values import Value, is_present, literal, name_of

# What Python calls each type of value. A list's may be any of several.
_CLASSES = {
    types.TENSOR: {"torch.Tensor"},
    types.BOOL: {"bool", "int"},
    types.INT: {"int"},
    types.SYMINT: {"int"},
    types.FLOAT: {"float"},
    types.STR: {"str"},
    types.DTYPE: {"torch.dtype"},
    types.DEVICE: {"torch.device"},
    types.NONE: set(),
    types.FUNCTION: set(),
}
_SEQUENCES = {"list", "tuple", "torch.Size"}
_NUMBERS = {"int", "float", "bool", "complex"}


def name_called(block: Block, node: syntax.Node) -> str | None:
    """For a call of a bare name that neither the block nor the spec defines."""
    function = node.function if isinstance(node, syntax.Call) else None
    if not isinstance(function, syntax.Name):
        return None
    name = function.name
    is_own = block.callables.defines(name) or name in block.scope.names
    return None if is_own or block.held(name) else name


def call(block: Block, node: syntax.Call) -> Value | None:
    """None where an expression means the same."""
    if (
        block.module_path(node.function) == "torch.unique_consecutive"
        and node.arguments
    ):
        # ATen's function always gives three tensors, and the method is Python's.
        first, *others = node.arguments
        method = syntax.Attribute(first.start, first.end, first, "unique_consecutive")
        return block.visit(
            syntax.Call(node.start, node.end, method, (*others,), node.keywords)
        )
    handler = _HANDLERS.get(name_called(block, node) or "")
    is_plain = not node.keywords and not any(map(syntax.is_starred, node.arguments))
    return handler(block, node) if handler and is_plain and node.arguments else None


def _over_items(block: Block, node: syntax.Call) -> Value:
    """`sum(x)` runs over a tensor's first dimension, where ATen's reduces all of them."""
    assert isinstance(node.function, syntax.Name)
    name, values = node.function.name, [*map(block.visit, node.arguments)]
    if has_opaque(values):
        return next(value for value in values if is_opaque(value.type))
    first, has_tensors = values[0], any(value.type.is_tensor for value in values)
    if name == "sum" and first.type.is_tensor and len(values) < 3:
        total = aten("sum", first, literal(0))
        return block.operate("+", values[1], total) if values[1:] else total
    if name in ("min", "max") and values[1:] and has_tensors:
        if all(value.type.is_tensor for value in values):
            return _extreme(block, "<" if name == "min" else ">", values)
    elif name == "sum" or not has_tensors:
        return invoke(block, node.function, Arguments(values, (), None, False))
    help = f"write `x.{name}()`" if len(values) == 1 else "write `x.clamp(...)`"
    raise Mistake("wrong-type", f"Python's `{name}` does not suit a tensor", help=help)


def _extreme(block: Block, operator: str, tensors: list[Value]) -> Value:
    """The first of equals, which gets all of the gradient."""
    bindings = Bindings()
    best, *others = (bindings.share(tensor, "operand") for tensor in tensors)
    for other in others:
        is_better = block.condition(block.operate(operator, other, best))
        best = bindings.share(branch(types.TENSOR, is_better, other, best), "best")
    return bindings.close(best)


def _map(block: Block, node: syntax.Call) -> Value | None:
    function, *sources = node.arguments
    at = node.start, node.end
    names = [syntax.Name(*at, f"item {place}") for place in range(len(sources))]
    zipped = syntax.Call(*at, syntax.Name(*at, "zip"), (*sources,))
    loop = syntax.Loop(
        node.start, node.end + 1, syntax.Sequence(*at, "(", (*names,)), zipped, ()
    )
    item = syntax.Call(*at, function, (*names,))
    return block.visit(syntax.Comprehension(*at, item, (loop,)))


def _collected(kind: str, block: Block, node: syntax.Call) -> Value | None:
    """Keeps the items of `tuple(...)` and `list(...)` written out, whatever their types."""
    assert isinstance(node.function, syntax.Name)
    values = [*map(block.visit, node.arguments)]
    if len(values) == 1 and name_of(values[0]) in ("list", "tuple"):
        items = values[0].operands
        return tuple_value(*items) if kind == "tuple" else listed(items)
    return invoke(block, node.function, Arguments(values, (), None, False))


def _bool(block: Block, node: syntax.Call) -> Value | None:
    return (
        None if node.arguments[1:] else block.condition(block.visit(node.arguments[0]))
    )


def _isinstance(block: Block, node: syntax.Call) -> Value | None:
    if len(node.arguments) != 2:
        return None
    subject, value = node.arguments[0], block.visit(node.arguments[0])
    if is_opaque(value.type):
        return value
    asked, type = _classes(block, node.arguments[1]), value.type.required
    held = block.held(subject.name) if isinstance(subject, syntax.Name) else None
    if type in _CLASSES:
        is_it = not asked.isdisjoint(_CLASSES[type])
    elif type == types.SCALAR and len(asked & {"int", "float"}) != 1:
        is_it = "float" in asked
    elif type.items and (asked >= {"list", "tuple"} or asked.isdisjoint(_SEQUENCES)):
        is_it = "list" in asked
    elif held and "torch.Size" not in asked and (held.type == HANDLE or type.is_tuple):
        is_it = ("list" if held.type == HANDLE else "tuple") in asked
    else:
        message = f"`isinstance` cannot tell this of a `{value.type}`"
        raise Mistake(
            "wrong-type", message, help="ask for `(list, tuple)` or `(int, float)`"
        )
    return is_present(value) if is_it and value.type.is_optional else literal(is_it)


def _classes(block: Block, node: syntax.Node) -> set[str]:
    if isinstance(node, syntax.Sequence) or getattr(node, "operator", "") == "|":
        return set().union(*(_classes(block, item) for item in node.children()))
    name = node.name if isinstance(node, syntax.Name) else block.module_path(node)
    if name not in _SEQUENCES.union(_NUMBERS, *_CLASSES.values()):
        help = (
            "ask for `torch.Tensor`, `int`, `float`, `bool`, `str`, `list` or `tuple`"
        )
        raise Mistake("wrong-type", "no value of an op has this class", node, help)
    return {str(name)}


_HANDLERS: dict[str, Callable[[Block, syntax.Call], Value | None]] = {
    **dict.fromkeys(("sum", "min", "max", "any", "all"), _over_items),
    **{kind: partial(_collected, kind) for kind in ("list", "tuple")},
    "map": _map,
    "bool": _bool,
    "callable": lambda block, node: literal(
        block.visit(node.arguments[0]).type == types.FUNCTION
    ),
    "isinstance": _isinstance,
}
