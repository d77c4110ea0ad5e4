"""Assignment, with its kin: unpacking, `+=`, `x[i] = v` and `del`."""

from collections.abc import Sequence

from derivgen.diagnostics import count
from derivgen.frontend.resolve import objects, writes
from derivgen.frontend.resolve.block import Block
from derivgen.frontend.resolve.lets import num_items
from derivgen.frontend.resolve.sequences import sliced, to_list
from derivgen.frontend.resolve.variables import HANDLE, Lost
from derivgen.frontend.resolve.visitor import unstarred
from derivgen.ir import syntax, types
from derivgen.ir.builders import arithmetic, equals, item, length, tuple_value
from derivgen.ir.conversions import as_required, convert
from derivgen.ir.facts import may_have_effects
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Value, all_of, literal, name_of


def assign(block: Block, target: syntax.Node, held: Value) -> None:
    variables = block.variables
    if isinstance(target, syntax.Name):
        variables.check_size(held)
        variables.label(held, target.name)
        block.store(target.name, held)
    elif isinstance(target, syntax.Sequence):
        parts = _unpacked(block, target, held)
        for inner, part in zip(target.items, parts, strict=True):
            assign(block, unstarred(inner), part)
    elif isinstance(target, syntax.Subscript):
        _assign_item(block, target, held)
    else:
        help = "assign to a name, and return the value"
        raise Mistake("wrong-type", "an op cannot assign to this", target, help)


def _miscounted(num_values: int, target: syntax.Sequence) -> Mistake:
    names = count(len(target.items), "name")
    message = f"this gives {count(num_values, 'value')} for {names}"
    return Mistake("wrong-value-count", message, target)


def _unpacked(block: Block, target: syntax.Sequence, held: Value) -> Sequence[Value]:
    variables, size = block.variables, len(target.items)
    stars = [at for at, node in enumerate(target.items) if syntax.is_starred(node)]
    if stars[1:]:
        raise Mistake("syntax-error", "only one of these can have a `*`", target)
    items = variables.written_items(held)
    if items is None:
        return _unpacked_at_run_time(block, target, held, stars[0] if stars else None)
    if len(items) < size - 1 if stars else len(items) != size:
        raise _miscounted(len(items), target)
    if not stars:
        return items
    start, end = stars[0], len(items) - (size - stars[0] - 1)
    middle = variables.new_list(tuple_value(*items[start:end]))
    return [*items[:start], middle, *items[end:]]


def _unpacked_at_run_time(
    block: Block, target: syntax.Sequence, held: Value, star: int | None
) -> list[Value]:
    variables, size = block.variables, len(target.items)
    whole = variables.current(block.hold(to_list(variables.current(held))))
    names = " ".join(block.formula.text.value[target.start : target.end].split())
    if star is None:
        let = variables.lets.get(whole)
        known = num_items(let.value) if let else None
        if known is None:
            fits = equals(length(whole), literal(size))
            variables.require(fits, f"`{names}` needs a list of {size} values")
        elif known != size:
            raise _miscounted(known, target)
        return [block.hold(item(whole, literal(at))) for at in range(size)]
    has_enough = arithmetic(">=", length(whole), literal(size - 1))
    message = f"`{names}` needs a list of at least {count(size - 1, 'value')}"
    variables.require(has_enough, message)
    end = star + 1 - size
    middle = sliced(whole, literal(star), literal(end) if end else None, None)
    return [
        *(block.hold(item(whole, literal(at))) for at in range(star)),
        variables.new_list(block.hold(middle)),
        *(block.hold(item(whole, literal(at))) for at in range(end, 0)),
    ]


def _assign_item(block: Block, target: syntax.Subscript, held: Value) -> None:
    variables, owner = block.variables, objects.held_place(block, target.owner)
    if owner and owner.type == HANDLE:
        return _assign_in_list(block, target, held)
    if not block.checked(block.visit(target.owner)).type.is_tensor:
        help = "make a list of it with `list(...)`"
        message = "only the items of a tensor or a list can be assigned"
        raise Mistake("wrong-type", message, target.owner, help)
    view = block.checked(block.visit(target))
    return writes.assign_items(variables, view, block.as_read(variables.current(held)))


def _assign_in_list(block: Block, target: syntax.Subscript, held: Value) -> None:
    variables, handle = block.variables, objects.changed_list(block, target.owner)
    items = variables.written_items(handle)
    if items is not None:
        at = objects.position_in(block, target.indices, len(items))
        if at is not None:
            variables.state.contents[handle] = tuple_value(
                *items[:at], held, *items[at + 1 :]
            )
            return variables.check_size(handle)
    whole = variables.current(handle)
    index = variables.current(block.evaluate(target.indices[0]))
    if target.indices[1:] or not whole.type.is_list:
        raise Mistake("wrong-type", "this list needs one constant index", target)
    size, index = length(whole), convert(index, types.INT)
    is_below = arithmetic("<", index, size)
    is_above = arithmetic(">=", arithmetic("+", index, size), literal(0))
    variables.require(
        all_of([is_below, is_above]), "an index of a list is out of range"
    )
    at_start = variables.bind(arithmetic("%", index, size))
    before = sliced(whole, None, at_start, None)
    after = sliced(whole, arithmetic("+", at_start, literal(1)), None, None)
    variables.state.contents[handle] = variables.bind(before)
    objects.extend(block, handle, tuple_value(held))
    return objects.extend(block, handle, variables.bind(after))


def update(block: Block, node: syntax.Update) -> None:
    """As in Python, a tensor or a list changes, and anything else is assigned anew."""
    variables, target = block.variables, node.target
    held = objects.held_place(block, target)
    if held and held.type == HANDLE and node.operator == "+":
        handle = objects.changed_list(block, target)
        return objects.extend(block, handle, block.evaluate(node.value))
    if held and held.type == HANDLE:
        help = f"write `items = items {node.operator} ...`"
        raise Mistake("wrong-type", f"a list has no `{node.operator}=`", help=help)
    old = block.checked(block.visit(target))
    if old.type.is_tensor and node.operator != "@":
        return _update_tensor(block, node, old, is_object=held is not None)
    before = block.hold(old)
    other = block.as_read(variables.current(block.evaluate(node.value)))
    new = block.operate(node.operator, variables.current(before), other)
    new.origin = node
    return assign(block, target, block.hold(new))


def _update_tensor(
    block: Block, node: syntax.Update, old: Value, is_object: bool
) -> None:
    variables, target = block.variables, node.target
    if may_have_effects(old):
        help = "give the tensor and its indices names first"
        raise Mistake("wrong-type", "this would be computed twice", target, help)
    other = block.as_read(variables.current(block.evaluate(node.value)))
    old = variables.opened(block.checked(block.visit(target)))
    is_gathered = name_of(old) == "aten.index"
    call = writes.in_place(node.operator, old, as_required(other))
    call.origin = node
    new = block.hold(call)
    if is_gathered or not (is_object or isinstance(target, syntax.Subscript)):
        assign(block, target, new)


def delete(block: Block, target: syntax.Node) -> None:
    if isinstance(target, syntax.Sequence):
        for inner in target.items:
            delete(block, inner)
    elif isinstance(target, syntax.Name):
        if not (block.held(target.name) or block.outer.find(target.name)):
            raise block.scope.unknown_name(target.name)
        block.store(target.name, Lost(f"`{target.name}` has been deleted"))
    else:
        help = "make a new list from slices"
        raise Mistake("wrong-type", "only a name can be deleted", target, help)
