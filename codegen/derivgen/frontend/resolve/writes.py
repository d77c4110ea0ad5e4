"""Writes to tensors: `y += t`, `y[0] = t` and `y.relu_()`.

One to a tensor that the block made gives that tensor a new version, so the graph has no
effect in it. Any other stays a write, which `lint` and the linker judge as in a formula.
"""

from collections.abc import Callable

from derivgen.frontend.resolve.variables import Lost, Variables
from derivgen.ir import types
from derivgen.ir.builders import equals, length, metadata, sizes_list
from derivgen.ir.conversions import as_required
from derivgen.ir.facts import written_places
from derivgen.ir.mistakes import Mistake, wrong_type
from derivgen.ir.overloads import aten
from derivgen.ir.values import (
    Call,
    Value,
    Variable,
    literal,
    name_of,
    primitive,
    rebuilt,
    walk,
)

_METHODS = {
    **{"+": "add_", "-": "sub_", "*": "mul_", "/": "div_", "**": "pow_"},
    **{"//": "floor_divide_", "%": "remainder_", "&": "bitwise_and_"},
    **{"|": "bitwise_or_", "^": "bitwise_xor_", "<<": "bitwise_left_shift_"},
    ">>": "bitwise_right_shift_",
}
_SHARED = Lost(
    "this may share memory with a tensor that has been written to since",
    "take it after the write, or `clone()` it, or write `y = y + t` for `y += t`",
)


def _scatter(name: str) -> Callable[..., Value]:
    return lambda base, new, *place: aten(name, base, new, *place)


def _own_inverse(name: str) -> Callable[..., Value]:
    return lambda base, new, *place: aten(name, new, *place)


# For a view: its base, with the part that it shows replaced.
_PUT_BACK: dict[str | None, Callable[..., Value]] = {
    **{
        f"aten.{name}": _scatter(f"{name}_scatter")
        for name in ("select", "slice", "diagonal")
    },
    "aten.unsqueeze": lambda base, new, dim: aten("squeeze", new, dim),
    **{
        f"aten.{name}": _own_inverse(name)
        for name in ("t", "numpy_T", "mT", "transpose")
    },
    "aten.view": lambda base, new, sizes: aten("reshape_as", new, base),
}


def in_place(operator: str, tensor: Value, other: Value) -> Value:
    """The call that `tensor += other` is."""
    if operator == "//":
        return aten("div_", tensor, other, rounding_mode=literal("floor"))
    return aten(_METHODS[operator], tensor, other)


def hold(variables: Variables, value: Value) -> Value:
    """As `Variables.hold`. If `value` is a call that writes, the write is made first."""
    value = variables.opened(value)
    if not _writes_first(value):
        return variables.hold(value)
    target, *others = value.operands
    if name_of(value) == "aten.fill_diagonal_" and not others[1:]:
        target = variables.hold(target)
        matrix = variables.current(target)
        is_matrix = equals(length(metadata("sizes", matrix)), literal(2))
        variables.require(is_matrix, "`fill_diagonal_` needs a matrix")
        assign_items(variables, aten("diagonal", matrix), others[0])
        return target
    if any(map(_has_writes, others)):
        return variables.hold(value)
    if _writes_first(target):  # `y.mul_(2).add_(1)`
        target = variables.current(hold(variables, target))
        others = [_refreshed(variables, item) for item in others]
    target = variables.opened(target)
    base = _owned_base(variables, target)
    if base is None or _has_writes(target):
        written = variables.hold(rebuilt(value, (target, *others)))
        return variables.hold(target) if isinstance(target, Variable) else written
    target = _settled(variables, target)
    new = rebuilt(value, (primitive("own", target.type, target), *others))
    variables.overwrite(base, _put_back(target, new), _SHARED)
    return variables.hold(_refreshed(variables, target))


def assign_items(variables: Variables, target: Value, value: Value) -> None:
    """`base[...] = value`, where `target` is what reading that subscript gives."""
    value = as_required(value)
    if not (value.type.is_tensor or value.type in types.NUMBERS):
        raise wrong_type(value, "a tensor or a number", "write `x.new_tensor(items)`")
    target = _settled(variables, variables.opened(target))
    if name_of(target) == "aten.index":
        target, indices = target.operands
        target = _settled(variables, _unwrapped(variables, target))
        if not value.type.is_tensor:
            value = aten("new_full", target, sizes_list(), value)
        new = aten("index_put", target, indices, value)
    elif name_of(target) in _PUT_BACK:
        if value.type.is_tensor:
            new = aten("expand_as", value, target)
        else:
            new = aten("full_like", target, value)
    else:
        method = "copy_" if value.type.is_tensor else "fill_"
        hold(variables, aten(method, target, value))
        return
    whole, new = _base(target), _put_back(target, new)
    if name_of(whole) == "if":
        help = "put the tensors among the indices next to each other"
        raise Mistake("wrong-type", "no write can go through these indices", help=help)
    if base := _owned_base(variables, whole):
        # Unlike a scatter's result, a view of `value` is no tensor of its own.
        if variables.roots_of(new):
            new = aten("copy_", primitive("own", whole.type, whole), new)
        variables.overwrite(base, new, _SHARED)
    else:
        variables.hold(aten("copy_", whole, new))


def _unwrapped(variables: Variables, view: Value) -> Value:
    """With the name that a subscript gave its first steps taken away again."""
    let = variables.lets.get(view)
    is_step = let and let.local.name.startswith("indexed#")
    return let.value if let and is_step else view


def _writes_first(call: Value) -> bool:
    return (
        isinstance(call, Call)
        and bool(call.aten_name)
        and call.type.is_tensor
        and call.schema.is_mutating
        and written_places(call.schema, call) == [0]
        and name_of(call.operands[0]) != "own"
    )


def _has_writes(tree: Value) -> bool:
    return any(
        isinstance(part, Call) and (part.schema.is_mutating or not part.aten_name)
        for part in walk(tree)
    )


def _base(view: Value) -> Value:
    while name_of(view) in _PUT_BACK:
        view = view.operands[0]
    return view


def _owned_base(variables: Variables, view: Value) -> Variable | None:
    base = _base(view)
    if not isinstance(base, Variable) or not variables.roots_of(base) <= variables.own:
        return None
    return variables.objects.get(base, base)


def _settled(variables: Variables, view: Value) -> Value:
    """With its base and its indices computed, so that they can be read again."""
    if name_of(view) == "aten.index":
        return view
    if name_of(view) not in _PUT_BACK:
        return view if not view.operands else variables.bind(view)
    base = _settled(variables, view.operands[0])
    base = variables.bind(base) if name_of(base) == "aten.index" else base
    place = [
        variables.bind(item) if any(type(p) is Call for p in walk(item)) else item
        for item in view.operands[1:]
    ]
    return rebuilt(view, (base, *place))


def _put_back(view: Value, new: Value) -> Value:
    while put := _PUT_BACK.get(name_of(view)):
        assert isinstance(view, Call)
        base, *place = view.operands
        is_in_order = view.positions == tuple(range(len(view.operands)))
        if not is_in_order or any(item.type == types.DTYPE for item in place):
            help = "give its arguments in order, with none left out"
            raise Mistake("wrong-type", "no write can go through this view", help=help)
        view, new = base, put(base, new, *place)
    return new


def _refreshed(variables: Variables, tree: Value) -> Value:
    """`tree` over the latest versions of its variables."""
    if isinstance(tree, Variable):
        return variables.latest(variables.objects.get(tree, tree))
    return rebuilt(tree, (*(_refreshed(variables, item) for item in tree.operands),))
