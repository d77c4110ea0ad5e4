"""What a loop gathers: a list that each step adds an item to, and a sum."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from derivgen.frontend.resolve import objects, sequences
from derivgen.frontend.resolve.block import Block, assigned_names
from derivgen.frontend.resolve.carrying import Form, form_at
from derivgen.frontend.resolve.variables import Lost
from derivgen.ir import syntax, types
from derivgen.ir.builders import item
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Value, Variable, literal

_REST = Lost(
    "a long loop can only `append` to a list, and read its newest items",
    "carry a value in a name of its own, and `reverse` the list after the loop",
)


class Growth:
    """A step sees only a *window* of the list: the newest items, as far as it reads them."""

    def __init__(self, block: Block, loop: syntax.For, handle: Value) -> None:
        assert isinstance(handle, Variable)
        self.block, self.handle = block, handle
        names = block.variables.names_of(handle)
        self.is_at_front = False
        depth = max(self._depths(loop, names), default=0)
        before = form_at(block.variables, handle)
        if isinstance(before, Lost):
            raise before.mistake()
        places = range(depth) if self.is_at_front else range(-depth, 0)
        newest: list[Form] = [self._item(before, at) for at in places]
        self.window = (*newest, _REST) if self.is_at_front else (_REST, *newest)

    def _item(self, before: Form, at: int) -> Form:
        if isinstance(before, Value):
            return self.block.variables.bind(item(before, literal(at)))
        is_there = -len(before) <= at < len(before)
        return before[at] if is_there else Lost("this list has no such item yet")  # type: ignore[return-value]

    def _depths(self, loop: syntax.For, names: Collection[str]) -> Iterator[int]:
        """How far back each mention reads. Any other could tell the window from the list."""
        functions = (
            node
            for node in self.block.formula.nodes
            if isinstance(node, syntax.Function)
            and not node.start <= loop.start < node.end
            if self._may_see(node, names)
        )
        nodes = [part for root in (loop.body, *functions) for part in syntax.walk(root)]
        allowed, places = set[int](), []
        for node in nodes:
            match node:
                case syntax.Call(function=syntax.Attribute(owner=own, name="append")):
                    allowed.add(id(own))
                case syntax.Call(
                    function=syntax.Attribute(
                        owner=syntax.Name() as own, name="insert"
                    ),
                    arguments=(syntax.Constant(value=0), *_),
                ):
                    self.is_at_front |= own.name in names
                    allowed.add(id(own))
                case syntax.Update(target=syntax.Name() as own, operator="+"):
                    allowed.add(id(own))
                case syntax.Subscript(owner=syntax.Name() as own, indices=(index,)):
                    if (
                        own.name in names
                        and (place := syntax.integer_of(index)) is not None
                    ):
                        places.append((own, place))
        for own, place in places:
            if (place >= 0) == self.is_at_front:
                allowed.add(id(own))
                yield place + 1 if place >= 0 else -place
        for node in nodes:
            is_own = isinstance(node, syntax.Name) and node.name in names
            if is_own and id(node) not in allowed:
                raise Mistake("wrong-type", _REST.reason, node, _REST.help)

    def _may_see(self, function: syntax.Function, names: Collection[str]) -> bool:
        own = {at.name.name for at in function.parameters}
        return not own.union(assigned_names(function.body)).issuperset(names)

    def _parts(self, after: Form) -> tuple[Form, tuple[Form, ...]]:
        """The item that a step adds, and the window that it leaves."""
        if type(after) is tuple and len(after) == len(self.window) + 1:
            ordered = after[::-1] if self.is_at_front else after
            if ordered[0] == _REST:
                newest = (_REST, *ordered[2:])
                return ordered[-1], newest[::-1] if self.is_at_front else newest
        raise Mistake(
            "wrong-type",
            "each step of a long loop must add exactly one item to a list that it changes",
            help="`append` in every step, and slice or join the result after the loop",
        )

    def carried(self, after: Form) -> Form:
        return after if after is self.window else self._parts(after)[1]

    def item(self, after: Form) -> Value:
        added = self._parts(after)[0]
        if isinstance(added, Lost):
            raise added.mistake()
        if isinstance(added, Value) and added.type in (types.TENSOR, *types.NUMBERS):
            return added
        help = "give each part a list of its own"
        message = "a long loop can add only a tensor or a number to a list"
        raise Mistake("wrong-type", message, help=help)

    def finish(self, added: Value) -> None:
        variables, handle = self.block.variables, self.handle
        if self.is_at_front:
            added = variables.bind(sequences.reverse(added))
        if variables.written_items(handle) == ():
            variables.state.contents[handle] = added
        elif self.is_at_front:
            rest = variables.new_list(variables.latest(handle))
            variables.state.contents[handle] = added
            objects.extend(self.block, handle, rest)
        else:
            objects.extend(self.block, handle, added)


def _added_to(node: syntax.Node) -> list[syntax.Name]:
    """The mentions of `total` in `total += term` or `total = total + term`."""
    match node:
        case syntax.Update(target=syntax.Name() as name, operator="+" | "-"):
            return [name]
        case syntax.Assign(targets=(syntax.Name() as name,), value=value):
            while isinstance(value, syntax.Binary) and value.operator in ("+", "-"):
                value = value.left
                if isinstance(value, syntax.Name) and value.name == name.name:
                    return [name, value]
    return []


def sums_in(body: syntax.Node) -> list[str]:
    """The names that `body` only adds to."""
    nodes = list(syntax.walk(body))
    own = [name for node in nodes for name in _added_to(node)]
    places = set(map(id, own))
    others = {
        at.name for at in nodes if isinstance(at, syntax.Name) and id(at) not in places
    }
    return [name for name in dict.fromkeys(at.name for at in own) if name not in others]


def as_sums(body: syntax.Block, names: Collection[str]) -> syntax.Block:
    """With `total = total + term` for `total += term`, whose shape and dtype may then grow."""

    def changed(node: syntax.Node) -> syntax.Node:
        match node:
            case syntax.Update(target=syntax.Name(name=name) as target) if (
                name in names
            ):
                at = node.start, node.end
                term = syntax.Group(node.value.start, node.value.end, node.value)
                return syntax.Assign(
                    *at, (target,), syntax.Binary(*at, node.operator, target, term)
                )
            case syntax.If(then=then, otherwise=otherwise):
                return replace(
                    node, then=as_sums(then, names), otherwise=as_sums(otherwise, names)
                )
            case syntax.For(body=inner):
                return replace(node, body=as_sums(inner, names))
            case syntax.Block():
                return as_sums(node, names)
        return node

    return replace(body, statements=tuple(map(changed, body.statements)))
