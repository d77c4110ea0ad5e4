"""A formula's syntax tree. C++ and Python spellings of one thing share a node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(eq=False, repr=False)
class Node:
    """`start` and `end` are offsets into the formula's text, which `==` ignores."""

    start: int
    end: int

    def __eq__(self, other: object) -> bool:
        # By their text, since 1, 1.0 and True are different formulas.
        return type(self) is type(other) and repr(self) == repr(other)

    def __repr__(self) -> str:
        parts = [*map(repr, vars(self).values())][2:]
        return f"{type(self).__name__}({', '.join(parts)})"

    def children(self) -> tuple[Node, ...]:
        """The nodes among its fields, in their order."""
        found: list[Node] = []
        for field in vars(self).values():
            if isinstance(field, Node):
                found.append(field)
            elif type(field) is tuple:
                found += [item for item in field if isinstance(item, Node)]
        return tuple(found)


@dataclass(eq=False, repr=False)
class Name(Node):
    """`grad`, `at::where`, or `std::get<0>`, whose `template` is `("0",)`."""

    name: str
    template: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class Constant(Node):
    """`2`, `1e-6`, `1j`, `"none"`, `true` or `None`."""

    value: bool | int | float | complex | str | None


class Dots(Node):
    """The `...` of `x[..., 0]`."""


@dataclass(eq=False, repr=False)
class Group(Node):
    """`(a + b)`. Kept because parentheses settle what C++ and Python read differently."""

    inner: Node


@dataclass(eq=False, repr=False)
class Unary(Node):
    """`-x`, `+x`, `~x`, `!x`, `not x`, or `*x`, which unpacks a list or an optional."""

    operator: str
    operand: Node


@dataclass(eq=False, repr=False)
class Binary(Node):
    """`a * b`. `&&` and `||` are held as `and` and `or`."""

    operator: str
    left: Node
    right: Node


@dataclass(eq=False, repr=False)
class Conditional(Node):
    """`condition ? then : otherwise`, or `then if condition else otherwise`."""

    condition: Node
    then: Node
    otherwise: Node


@dataclass(eq=False, repr=False)
class Attribute(Node):
    """`x.shape`, or `bias->sizes`. A method call is a `Call` of one."""

    owner: Node
    name: str


@dataclass(eq=False, repr=False)
class Keyword(Node):
    """The `keepdim=True` of a call."""

    name: str
    value: Node


@dataclass(eq=False, repr=False)
class Call(Node):
    """`f(a, b, key=c)`."""

    function: Node
    arguments: tuple[Node, ...]
    keywords: tuple[Keyword, ...] = ()


@dataclass(eq=False, repr=False)
class Slice(Node):
    """The `1:n:2` of a subscript."""

    lower: Node | None
    upper: Node | None
    step: Node | None


@dataclass(eq=False, repr=False)
class Subscript(Node):
    """`x[a, b]`."""

    owner: Node
    indices: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Sequence(Node):
    """`[1, 2]`, `{1, 2}` or `(1, 2)`, told apart by the opening `bracket`."""

    bracket: str
    items: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Loop(Node):
    """`for target in iterable if condition`. The target is a `Name`, or a `Sequence` of targets."""

    target: Node
    iterable: Node
    conditions: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return (self.iterable, *self.conditions)

    @property
    def names(self) -> list[str]:
        return [node.name for node in walk(self.target) if isinstance(node, Name)]


@dataclass(eq=False, repr=False)
class Comprehension(Node):
    """`[item for ...]`, or a generator, which gives the same list."""

    item: Node
    loops: tuple[Loop, ...]


@dataclass(eq=False, repr=False)
class Lambda(Node):
    """`[](c10::SymInt i){return -i;}`."""

    parameters: tuple[str, ...]
    body: Node


class Statement(Node):
    """A statement, or a part of one that no single expression has."""


@dataclass(eq=False, repr=False)
class Block(Statement):
    """Python statements. As a whole formula, its value is what it returns."""

    statements: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Assign(Statement):
    """`a = b, *c = value`. With no target, it is an expression run for its effects."""

    targets: tuple[Node, ...]
    value: Node


@dataclass(eq=False, repr=False)
class Update(Statement):
    """`target += value`, whose `operator` is `+`."""

    target: Node
    operator: str
    value: Node


@dataclass(eq=False, repr=False)
class Delete(Statement):
    targets: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class If(Statement):
    """`elif` is another of these in `otherwise`, and `assert` one that raises there."""

    condition: Node
    then: Block
    otherwise: Block


@dataclass(eq=False, repr=False)
class For(Statement):
    target: Node
    iterable: Node
    body: Block


@dataclass(eq=False, repr=False)
class NoGrad(Statement):
    """`with torch.no_grad():`."""

    body: Block


@dataclass(eq=False, repr=False)
class Return(Statement):
    value: Node


@dataclass(eq=False, repr=False)
class Raise(Statement):
    message: str


@dataclass(eq=False, repr=False)
class Parameter(Statement):
    name: Name
    kind: int  # As `inspect.Parameter` has them.
    default: Node | None


@dataclass(eq=False, repr=False)
class Function(Statement):
    """Python's `lambda`. A `def` is an `Assign` of one."""

    parameters: tuple[Parameter, ...]
    body: Block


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
