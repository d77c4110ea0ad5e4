"""What a kernel is handed: the values of a function that lowering does not look inside."""

from functools import cache
from itertools import count
from typing import Any, NamedTuple

from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.facts import unwrapped
from derivgen.ir.schema import Schema
from derivgen.ir.spec import LEADING as ELLIPSIS
from derivgen.ir.values import (
    Call,
    Literal,
    Role,
    Value,
    Variable,
    is_incoming,
    name_of,
    role_of,
)
from derivgen.kernel.buffers import buffer_of, component_dims, load
from derivgen.kernel.facts import Unfusable, facts
from derivgen.kernel.ir import (
    LEADING,
    Buffer,
    Expr,
    Kind,
    Size,
    Symbol,
    Term,
    op,
    substitute,
)
from derivgen.kernel.shapes import Argument, Shape
from derivgen.kernel.signatures import Signature, Sizes
from derivgen.kernel.tensors import DTYPES, Tensor

_NOUNS = {types.BOOL: "flag", types.INT: "count", types.SYMINT: "count"}
_READERS = {
    types.BOOL: "flag",
    types.INT: "integer",
    types.SYMINT: "integer",
    types.FLOAT: "number",
    types.SCALAR: "scalar",
    types.DTYPE: "dtype",
    # Whether it is where the kernel's tensors are.
    types.DEVICE: "flag",
    types.LAYOUT: "flag",
}
_TYPICAL = {"flag": False, "integer": -1, "number": 0.5, "scalar": 2.0}


class Form(NamedTuple):
    """What a tensor is expected to be like. The guard checks it."""

    sizes: tuple[Size, ...]
    kind: Kind = Kind.REAL
    key: object = None  # Set if it is a guess, which the formulas may correct.


def name_for(value: Value) -> str:
    if name_of(value) == "edge":
        return f"{_constant(value.operands[1])}_edge"
    if type(value) is not Variable:
        if value.label or name_of(value) not in (
            "unwrap",
            "convert",
            "some",
            "or_zeros",
        ):
            is_named = isinstance(value, Call) or name_of(value) == "is_differentiating"
            noun = value.schema.name if isinstance(value, Call) else name_of(value)
            return (
                value.label
                or (is_named and noun)
                or _NOUNS.get(value.type.required, "value")
            )
        return name_for(value.operands[0])
    name = value.stem
    if value.role is Role.GRADIENT:
        return f"grad_{name.replace('result', 'output', 1)}"
    names = {Role.TANGENT: f"{name}_tangent", Role.NEEDS: f"needs_{name}"}
    return names.get(value.role, name)


class Handles:
    """The host's name for each value, the same under every signature."""

    def __init__(self) -> None:
        self.values: dict[Symbol, Value] = {}
        self._symbols: dict[Value, Symbol] = {}

    def __getitem__(self, value: Value) -> Symbol:
        if value not in self._symbols:
            names = (Symbol(f"{name_for(value)}#{at}a", Kind.OTHER) for at in count())
            self._symbols[value] = next(at for at in names if at not in self.values)
            self.values[self._symbols[value]] = value
        return self._symbols[value]


def symbolic(sizes: Sizes) -> tuple[Size, ...]:
    symbol = facts().knowledge.symbol
    return tuple(
        size if isinstance(size, int) else LEADING if size == ELLIPSIS else symbol(size)
        for size in sizes
    )


def guessed(key: object, sizes: tuple[Size, ...]) -> Form:
    known = facts().knowledge
    return Form(known.shapes.get(key, sizes), known.kinds.get(key, Kind.REAL), key)


class Arguments:
    """Those that one lowering reads."""

    def __init__(self, schema: Schema, signature: Signature, handles: Handles) -> None:
        self.schema, self.signature, self.handles = schema, signature, handles
        self.shaped: dict[Symbol, Argument] = {}
        self.buffers: dict[Buffer, Argument] = {}
        self.given: set[Expr] = set()  # What `shapes` has a value for.
        self.keys: dict[Expr, object] = {}  # By the dtype of a tensor that was guessed.

    def form_of(self, name: str) -> Form | None:
        """Of one of the op's own tensors."""
        sizes = self.signature.default or self.signature.sizes.get(name)
        return None if sizes is None else guessed(name, symbolic(sizes))

    def shape(self, value: Value, form: Form, may_be_absent: bool) -> Argument:
        handle, known = self.handles[value], facts()
        if handle not in self.shaped:
            sizes = tuple(
                substitute(size, known.knowledge.solved) for size in form.sizes
            )
            is_gradient = role_of(value) is Role.GRADIENT
            may_broadcast = known.is_default and not (is_gradient and form.key is None)
            self.shaped[handle] = Argument(
                handle, sizes, may_broadcast, may_be_absent, form.key
            )
        return self.shaped[handle]

    def dtype(self, value: Value, form: Form) -> Term:
        dtype, known = op("dtype", self.handles[value]), facts()
        if form.kind is not Kind.REAL:
            is_absent = op("not", op("is_present", self.handles[value]))
            known.require(op("or", op("is_same", dtype, DTYPES[form.kind]), is_absent))
            return DTYPES[form.kind]
        tensors = [item.name for item in self.schema.arguments if item.type.is_tensor]
        is_derivative = is_incoming(value)
        if form.key in tensors[1:] and not is_derivative:
            known.may_be_masks.add(dtype)
        is_guessed = form.key is not None and not is_derivative
        if dtype in known.may_be_masks or (is_guessed and not known.is_default):
            self.keys[dtype] = form.key
        return dtype

    def tensor(self, value: Value, form: Form, may_be_absent: bool) -> Tensor:
        argument = self.shape(value, form, may_be_absent)
        argument.kind = form.kind
        if value.type.is_optional and _argument_name(value) and facts().is_default:
            facts().knowledge.hints.setdefault(argument.is_present, True)

        @cache
        def buffer() -> Buffer:
            handle = argument.handle
            if component_dims(argument.sizes):
                handle = Symbol(f"dense_{handle.name}", Kind.OTHER)
            made = buffer_of(handle, form.kind, argument.sizes)
            self.buffers[made] = argument
            return made

        facts().knowledge.unrolled.update(component_dims(argument.sizes))
        return Tensor(
            argument.shape,
            form.kind,
            self.dtype(value, form),
            lambda index: load(buffer(), index),
            layout=op("order_of", argument.handle) if argument.sizes else None,
            origins=frozenset({form.key} - {None}),
            is_rounded=True,
            is_present=argument.is_present,
        )

    def number(self, value: Value) -> Any:
        """Anything but a tensor: a number, a flag, a dtype, a list of integers, or None."""
        handle, known, type = self.handles[value], facts(), value.type.required
        is_list = type.is_list and type.item in (types.INT, types.SYMINT)
        known.require(
            is_list or type in _READERS, f"it has an operand of type `{type}`"
        )
        typical = self._typical(value)
        if value.type.is_optional:
            self._hint(op("is_present", handle), typical is not None, value)
            if not known.decide(op("is_present", handle)):
                return None
        if is_list:
            return self._integers(value, typical)
        number = op(_READERS[type], handle)
        if type != types.DTYPE:
            is_number = isinstance(typical, int | float)
            typical = typical if is_number else _TYPICAL[_READERS[type]]
            self._hint(
                number, float(typical) if number.kind is Kind.REAL else typical, value
            )
        return number

    def _hint(self, term: Expr, typical: object, value: Value) -> None:
        facts().knowledge.hints.setdefault(term, typical)
        if (
            _argument_name(value) in self.signature.values
            and term.kind is not Kind.REAL
        ):
            self.given.add(term)

    def _typical(self, value: Value) -> Any:
        name = _argument_name(value) or ""
        if name in self.signature.values:
            return self.signature.values[name]
        argument = self.schema.by_name.get(name)
        if argument is None or argument.default is None:
            return None if argument and argument.type.is_optional else ...
        return _constant(default_of(argument))

    def _integers(self, value: Value, typical: Any) -> Shape:
        handle = self.handles[value]
        if not isinstance(typical, tuple) and value.type.base == types.SYMINT:
            # As `normalized_shape` is. Nothing says how long it is.
            sizes = self.signature.default[-1:] or (f"{name_for(value)}_size",)
            if sizes == (ELLIPSIS,):
                raise Unfusable("it has a list of sizes")
            shape = self.shape(value, Form(symbolic(sizes)), False)
            shape.may_broadcast = False
            return shape.shape
        items = typical if isinstance(typical, tuple) else (-1,)
        facts().require(op("has_shape", handle, op("list", *items)))
        return items


def _argument_name(value: Value) -> str | None:
    return (
        value.name if type(value) is Variable and value.role is Role.ARGUMENT else None
    )


def _constant(value: Value) -> Any:
    value = unwrapped(value)
    if name_of(value) == "list":
        return tuple(map(_constant, value.operands))
    return value.value if isinstance(value, Literal) else ...
