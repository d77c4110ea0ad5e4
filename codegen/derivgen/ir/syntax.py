"""A formula's syntax tree. C++ and Python spellings of one thing share a node.

Nodes are never changed once built. They are not dataclasses only because defining
those would slow the start of every run.
"""

from __future__ import annotations

from collections.abc import Iterator


class Node:
    """`start` and `end` are offsets into the formula's text, which `==` ignores."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end

    def __eq__(self, other: object) -> bool:
        # By their text, since 1, 1.0 and True are different formulas.
        return type(self) is type(other) and repr(self) == repr(other)

    def __repr__(self) -> str:
        parts = [*map(repr, vars(self).values())][2:]
        return f"{type(self).__name__}({', '.join(parts)})"

    def children(self) -> tuple[Node, ...]:
        return ()


class Name(Node):
    """`grad`, `at::where`, or `std::get<0>`, whose `template` is `("0",)`."""

    def __init__(
        self, start: int, end: int, name: str, template: tuple[str, ...] = ()
    ) -> None:
        self.start, self.end = start, end
        self.name, self.template = name, template


class Constant(Node):
    """`2`, `1e-6`, `1j`, `"none"`, `true` or `None`."""

    def __init__(
        self, start: int, end: int, value: bool | int | float | complex | str | None
    ) -> None:
        self.start, self.end = start, end
        self.value = value


class Dots(Node):
    """The `...` of `x[..., 0]`."""


class Group(Node):
    """`(a + b)`. Kept because parentheses settle what C++ and Python read differently."""

    def __init__(self, start: int, end: int, inner: Node) -> None:
        self.start, self.end = start, end
        self.inner = inner

    def children(self) -> tuple[Node, ...]:
        return (self.inner,)


class Unary(Node):
    """`-x`, `+x`, `~x`, `!x`, `not x`, or `*x`, which unpacks a list or an optional."""

    def __init__(self, start: int, end: int, operator: str, operand: Node) -> None:
        self.start, self.end = start, end
        self.operator, self.operand = operator, operand

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


class Binary(Node):
    """`a * b`. `&&` and `||` are held as `and` and `or`."""

    def __init__(
        self, start: int, end: int, operator: str, left: Node, right: Node
    ) -> None:
        self.start, self.end = start, end
        self.operator, self.left, self.right = operator, left, right

    def children(self) -> tuple[Node, ...]:
        return (self.left, self.right)


class Conditional(Node):
    """`condition ? then : otherwise`, or `then if condition else otherwise`."""

    def __init__(
        self, start: int, end: int, condition: Node, then: Node, otherwise: Node
    ) -> None:
        self.start, self.end = start, end
        self.condition, self.then, self.otherwise = condition, then, otherwise

    def children(self) -> tuple[Node, ...]:
        return (self.condition, self.then, self.otherwise)


class Attribute(Node):
    """`x.shape`, or `bias->sizes`. A method call is a `Call` of one."""

    def __init__(self, start: int, end: int, owner: Node, name: str) -> None:
        self.start, self.end = start, end
        self.owner, self.name = owner, name

    def children(self) -> tuple[Node, ...]:
        return (self.owner,)


class Keyword(Node):
    """The `keepdim=True` of a call."""

    def __init__(self, start: int, end: int, name: str, value: Node) -> None:
        self.start, self.end = start, end
        self.name, self.value = name, value

    def children(self) -> tuple[Node, ...]:
        return (self.value,)


class Call(Node):
    """`f(a, b, key=c)`."""

    def __init__(
        self,
        start: int,
        end: int,
        function: Node,
        arguments: tuple[Node, ...],
        keywords: tuple[Keyword, ...] = (),
    ) -> None:
        self.start, self.end = start, end
        self.function, self.arguments, self.keywords = function, arguments, keywords

    def children(self) -> tuple[Node, ...]:
        return (self.function, *self.arguments, *self.keywords)


class Slice(Node):
    """The `1:n:2` of a subscript."""

    def __init__(
        self,
        start: int,
        end: int,
        lower: Node | None,
        upper: Node | None,
        step: Node | None,
    ) -> None:
        self.start, self.end = start, end
        self.lower, self.upper, self.step = lower, upper, step

    def children(self) -> tuple[Node, ...]:
        return tuple(part for part in (self.lower, self.upper, self.step) if part)


class Subscript(Node):
    """`x[a, b]`."""

    def __init__(
        self, start: int, end: int, owner: Node, indices: tuple[Node, ...]
    ) -> None:
        self.start, self.end = start, end
        self.owner, self.indices = owner, indices

    def children(self) -> tuple[Node, ...]:
        return (self.owner, *self.indices)


class Sequence(Node):
    """`[1, 2]`, `{1, 2}` or `(1, 2)`, told apart by the opening `bracket`."""

    def __init__(
        self, start: int, end: int, bracket: str, items: tuple[Node, ...]
    ) -> None:
        self.start, self.end = start, end
        self.bracket, self.items = bracket, items

    def children(self) -> tuple[Node, ...]:
        return self.items


class Loop(Node):
    """`for target in iterable if condition`. The target is a `Name`, or a `Sequence` of targets."""

    def __init__(
        self,
        start: int,
        end: int,
        target: Node,
        iterable: Node,
        conditions: tuple[Node, ...],
    ) -> None:
        self.start, self.end = start, end
        self.target, self.iterable, self.conditions = target, iterable, conditions

    def children(self) -> tuple[Node, ...]:
        return (self.iterable, *self.conditions)

    @property
    def names(self) -> list[str]:
        return [node.name for node in walk(self.target) if isinstance(node, Name)]


class Comprehension(Node):
    """`[item for ...]`, or a generator, which gives the same list."""

    def __init__(
        self, start: int, end: int, item: Node, loops: tuple[Loop, ...]
    ) -> None:
        self.start, self.end = start, end
        self.item, self.loops = item, loops

    def children(self) -> tuple[Node, ...]:
        return (self.item, *self.loops)


class Lambda(Node):
    """`[](c10::SymInt i){return -i;}`."""

    def __init__(
        self, start: int, end: int, parameters: tuple[str, ...], body: Node
    ) -> None:
        self.start, self.end = start, end
        self.parameters, self.body = parameters, body

    def children(self) -> tuple[Node, ...]:
        return (self.body,)


def walk(root: Node) -> Iterator[Node]:
    """Every node, parents first."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(node.children()[::-1])


def is_starred(node: Node) -> bool:
    return type(node) is Unary and node.operator == "*"


def with_star_outside(node: Node) -> Node:
    """Python's `*[1] * n` unpacks the whole product. C++'s `*d * 2` is left as it is."""
    spine = []
    first = node
    while isinstance(first, Binary):
        spine.append(first)
        first = first.left
    if not (spine and isinstance(first, Unary) and first.operator == "*"):
        return node
    whole = first.operand
    if not any(type(part) is Sequence for part in (whole, *(b.right for b in spine))):
        return node
    for step in reversed(spine):
        whole = Binary(whole.start, step.end, step.operator, whole, step.right)
    return Unary(node.start, node.end, "*", whole)


def ungrouped(node: Node) -> Node:
    while isinstance(node, Group):
        node = node.inner
    return node


def integer_of(node: Node) -> int | None:
    """The value of a whole number such as `2` or `-1`."""
    node = ungrouped(node)
    if isinstance(node, Unary) and node.operator == "-":
        magnitude = integer_of(node.operand)
        return None if magnitude is None else -magnitude
    if isinstance(node, Constant) and type(node.value) is int:
        return node.value
    return None
