"""What a spec file says. Nothing here depends on ATen or on a back end."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from derivgen.diagnostics import Diagnostic
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.syntax import Name, Node, walk
from derivgen.source import Source, Span, Text

DEFAULT_KEY = "Default"
LEADING = "..."  # In `shapes`: any leading dimensions.


class Word(NamedTuple):
    """A name within a scalar, such as the `b` of the key `a, b`."""

    value: str
    text: Text
    start: int = 0

    @property
    def span(self) -> Span:
        return self.text.locate(self.start, self.start + len(self.value))


class DeclaredCall(NamedTuple):
    """One mapping of `shapes`. It need not name every argument."""

    span: Span
    sizes: dict[str, tuple[int | str, ...]]  # Of tensors.
    values: dict[str, object]  # Of the other arguments, and None for an absent tensor.
    # Only for a block of a product: its tensors that hold no reals, each with its dtype.
    block_dtypes: dict[str, str] | None = None


class ConcreteCall(NamedTuple):
    """A declared call, with a number for each size."""

    shapes: dict[str, tuple[int, ...]]
    values: dict[str, object]
    masks: frozenset[str]  # The tensors that the formulas take for truth values.
    bounds: dict[str, int]  # Those that they take for indices are each below this.
    # The indices that must not repeat. None of their sizes is above their bound.
    distinct: frozenset[str]


@dataclass(eq=False, repr=False)
class Formula:
    """An expression, as written and as parsed."""

    text: Text
    tree: Node | None  # None after a syntax error, which is already reported.

    @property
    def keyword(self) -> str | None:
        """Its text if it is one name, such as `auto_linear`."""
        return self.tree.name if isinstance(self.tree, Name) else None

    def locate(self, node: Node | None) -> Span:
        start, end = (node.start, node.end) if node else (0, len(self.text.value))
        return self.text.locate(start, end)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk(self.tree)) if self.tree else ()


@dataclass(eq=False, repr=False)
class Definition:
    """`names: formula`, for the gradients of arguments, tangents of outputs or a `let`."""

    names: tuple[Word, ...]
    formula: Formula
    is_auto: bool = False
    is_implied: bool = False  # By `derive: true`.


@dataclass(eq=False, repr=False)
class Derivatives:
    """An entry's formulas for one dispatch key."""

    dispatch_key: str  # `DEFAULT_KEY`, or one such as `AutogradCPU`.
    gradients: tuple[Definition, ...] = ()
    tangents: tuple[Definition, ...] = ()
    non_differentiable: tuple[Word, ...] = ()

    @property
    def inputs(self) -> set[str]:
        """The arguments that have a backward formula."""
        return {word.value for item in self.gradients for word in item.names}

    @property
    def constants(self) -> set[str]:
        return {word.value for word in self.non_differentiable}


@dataclass(eq=False, repr=False)
class Declaration:
    """What an entry and a helper both begin with."""

    schema: Schema
    name_text: Text
    span: Span

    @cached_property
    def name(self) -> str:
        return self.schema.full_name

    @property
    def name_span(self) -> Span:
        text = self.name_text
        start = text.value.partition("(")[0].rfind(self.name)
        return Word(self.name, text, start).span

    def word_of(self, item: Argument) -> Word:
        """Where the schema names an argument or a return."""
        return Word(item.name, self.name_text, item.start)


@dataclass(eq=False, repr=False)
class Op(Declaration):
    """One entry."""

    is_library_form: bool
    derivatives: tuple[Derivatives, ...]
    # One flag for each return. An op with one return may have a condition instead.
    output_differentiability: tuple[bool | Formula, ...] | None = None
    forward: Formula | None = None
    lets: tuple[Definition, ...] = ()
    saves: tuple[Word, ...] = ()
    recomputes: tuple[Word, ...] = ()
    # The value of `derive` if it is true, here or for the file. None if neither says.
    derives: Text | Literal[False] | None = None
    hidden: tuple[Word, ...] = ()
    # Only in a plan: more hidden outputs, for what backward keeps of the forward.
    kept: tuple[Argument, ...] = ()
    contiguous: tuple[Word, ...] = ()
    consumes: tuple[Word, ...] = ()
    autocast: str | None = None  # A dtype's name in Python: `float32`.
    casts_back: bool = False  # Its results, to the dtype that the caller gave.
    supports_complex: bool = False
    dtypes: tuple[str, ...] = ()  # Named as `autocast` is. Empty if the op takes any.
    # For one argument each, what takes a drawn value of it into the op's domain.
    domain: tuple[Definition, ...] = ()
    shapes: tuple[DeclaredCall, ...] = ()
    samples: Text | tuple[Sample, ...] = ()  # Text is `module:function`.
    reference: Text | Formula | None = None  # Text is `module:function`.
    doc: str | None = None
    # The values of the keys that `--extra-key` allows, which tell entries apart.
    extras: tuple[tuple[str, str], ...] = ()
    # A key was refused, so a formula may be missing through no second mistake.
    has_errors: bool = False

    def __post_init__(self) -> None:
        self.outputs = outputs_of(self.schema) + self.kept
        self.let_names = [word.value for let in self.lets for word in let.names]
        self.output_positions = output_positions(self.schema)
        for name in self.let_names:
            is_return = any(item.name == name for item in self.schema.returns)
            if name.endswith("_return") and not is_return:
                self.output_positions.pop(name, None)
        hidden = [self.output_positions[word.value] for word in self.hidden]
        kept = range(len(self.outputs) - len(self.kept), len(self.outputs))
        self.hidden_positions = frozenset([*hidden, *kept])

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    @property
    def sibling(self) -> str | None:
        """For an in-place entry with no formulas, the name of the op that lends them."""
        is_bare = not any(
            variant.gradients or variant.tangents or variant.non_differentiable
            for variant in self.derivatives
        )
        name = self.schema.name
        return name[:-1] if is_bare and name.endswith("_") else None

    @cached_property
    def public_schema(self) -> Schema:
        """The schema without the hidden returns."""
        if not self.hidden:
            return self.schema
        returns = enumerate(self.schema.returns)
        shown = [item for index, item in returns if index not in self.hidden_positions]
        return replace(self.schema, returns=tuple(shown))


@dataclass(eq=False, repr=False)
class Sample:
    """Arguments for `verify`. Each is a `Formula`, a `str`, None, or a tuple of those."""

    span: Span
    arguments: tuple[tuple[Word, object], ...]


@dataclass(eq=False, repr=False)
class Helper(Declaration):
    """A function that formulas may call: a `body`, an `op`, or `python` and `cpp`."""

    body: Formula | None = None
    python: str | None = None  # `mylib.kernels:norm`
    cpp: str | None = None  # `mylib::norm`
    includes: tuple[str, ...] = ()
    op: str | None = None  # `mylib::norm.overload`
    fake: Formula | None = None
    is_differentiable: bool = False
    doc: str | None = None


@dataclass(frozen=True, eq=False)
class Spec:
    """One file, with the ops and helpers of those that it includes."""

    source: Source
    is_library_form: bool
    namespace: str | None
    ops: tuple[Op, ...]
    helpers: tuple[Helper, ...]
    # What reading found. An entry whose schema is broken is not among `ops`.
    diagnostics: tuple[Diagnostic, ...]
    includes: tuple[Text, ...] = ()  # The paths that this file's `include` lists.
    derives: Text | None = None  # The value of `derive`, if it is true.
    included: tuple[Source, ...] = ()  # Each file that they led to.

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.source, *self.included)


def outputs_of(schema: Schema) -> tuple[Argument, ...]:
    """The returns, each with a name. An op that returns nothing outputs what it mutates."""
    returns = schema.returns or [
        Argument("", argument.type, argument.alias)
        for argument in schema.arguments
        if argument.is_mutated
    ]
    outputs = []
    for position, item in enumerate(returns):
        if not item.name or item.name in schema.by_name:
            name = "result" if len(returns) == 1 else f"result{position}"
            item = Argument(name, item.type, item.alias)
        outputs.append(item)
    return tuple(outputs)


def output_positions(schema: Schema) -> dict[str, int]:
    """Every name that an output goes by: its own, `result` or `result1`."""
    if len(schema.returns) == 1 and not schema.returns[0].name:
        return {"result": 0}
    outputs = outputs_of(schema)
    positions = {f"result{position}": position for position in range(len(outputs))}
    if len(outputs) == 1:
        positions = {"result": 0}
    for position, item in enumerate(schema.returns):
        # As in torchgen, a return that is named like an argument is `NAME_return`, and
        # its gradient is still `grad_NAME`.
        if item.name in schema.by_name:
            positions[item.name] = position
            if f"{item.name}_return" not in schema.by_name:
                positions[f"{item.name}_return"] = position
    return positions | {item.name: position for position, item in enumerate(outputs)}
