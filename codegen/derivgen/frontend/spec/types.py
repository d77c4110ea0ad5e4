"""The types of schemas and of formulas."""

from __future__ import annotations

from typing import NamedTuple


class Type(NamedTuple):
    """`Tensor`, or a `list`, `optional` or `tuple` of `items`."""

    name: str
    items: tuple[Type, ...] = ()
    size: int | None = None  # The 2 of `int[2]`.

    def __str__(self) -> str:
        if self.name == "list":
            return f"{self.item}[{self.size or ''}]"
        if self.name == "optional":
            return f"{self.item}?"
        if self.name == "tuple":
            return f"({', '.join(map(str, self.items))})"
        return self.name

    @property
    def item(self) -> Type:
        return self.items[0]

    @property
    def is_list(self) -> bool:
        return self.name == "list"

    @property
    def is_optional(self) -> bool:
        return self.name == "optional"

    @property
    def is_tuple(self) -> bool:
        return self.name == "tuple"

    @property
    def required(self) -> Type:
        """The type without its `?`."""
        return self.items[0] if self.name == "optional" else self

    @property
    def base(self) -> Type:
        """The type without any `?` or `[]`."""
        return self.items[0].base if self.name in ("list", "optional") else self

    @property
    def is_tensor(self) -> bool:
        """True for `Tensor` and `Tensor?`."""
        return self.name == "Tensor" or self == OPTIONAL_TENSOR

    @property
    def has_tensors(self) -> bool:
        """True for lists of tensors too."""
        return self.name == "Tensor" or (
            bool(self.items) and self.base.name == "Tensor"
        )


def list_of(item: Type, size: int | None = None) -> Type:
    return Type("list", (item,), size)


def optional(item: Type) -> Type:
    return item if item.is_optional else Type("optional", (item,))


def tuple_of(*items: Type) -> Type:
    return Type("tuple", items)


TENSOR = Type("Tensor")
BOOL = Type("bool")
INT = Type("int")
SYMINT = Type("SymInt")
FLOAT = Type("float")
SCALAR = Type("Scalar")
STR = Type("str")
DTYPE = Type("ScalarType")
LAYOUT = Type("Layout")
DEVICE = Type("Device")
MEMORY_FORMAT = Type("MemoryFormat")
GENERATOR = Type("Generator")
OPTIONAL_TENSOR = optional(TENSOR)
TENSORS = list_of(TENSOR)
SIZES = list_of(SYMINT)

# No schema has these, so their names are ones that no schema can spell.
NONE = Type("no value")
UNKNOWN = Type("unknown type")
NEVER = Type("any type")  # Of a call that raises, and of the items of `[]`.
OPTIONS = Type("tensor options")
METADATA = Type("tensor metadata")  # Sizes, dtype, device and layout, with no storage.

# Narrowest first.
NUMBERS = (BOOL, INT, SYMINT, FLOAT, SCALAR)
# Any other type is opaque: it lints, and cannot be generated.
KNOWN = frozenset(
    {TENSOR, *NUMBERS, STR, DTYPE, LAYOUT, DEVICE, MEMORY_FORMAT, GENERATOR}
)
