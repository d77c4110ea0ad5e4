"""The types of schemas and of formulas."""

from __future__ import annotations

_MADE: dict[object, Type] = {}


class Type:
    """`Tensor`, or a `list`, `optional` or `tuple` of `items`.

    Equal types are one object, so they compare and hash by identity.
    """

    name: str
    items: tuple[Type, ...]
    size: int | None  # The 2 of `int[2]`.
    is_list: bool
    is_optional: bool
    is_tuple: bool
    required: Type  # Without its `?`.
    base: Type  # Without any `?` or `[]`.
    is_tensor: bool  # `Tensor` or `Tensor?`.
    has_tensors: bool  # Lists of them too.

    def __new__(
        cls, name: str, items: tuple[Type, ...] = (), size: int | None = None
    ) -> Type:
        if known := _MADE.get((name, items, size)):
            return known
        self = super().__new__(cls)
        self.name, self.items, self.size = name, items, size
        self.is_list = name == "list"
        self.is_optional = name == "optional"
        self.is_tuple = name == "tuple"
        self.required = items[0] if self.is_optional else self
        self.base = items[0].base if self.is_list or self.is_optional else self
        self.is_tensor = self.required.name == "Tensor"
        self.has_tensors = self.base.name == "Tensor"
        return _MADE.setdefault((name, items, size), self)

    def __reduce__(self) -> tuple[object, ...]:
        return Type, (self.name, self.items, self.size)

    def __repr__(self) -> str:
        return f"Type({str(self)!r})"

    def __str__(self) -> str:
        if self.is_list:
            return f"{self.item}[{self.size or ''}]"
        if self.is_optional:
            return f"{self.item}?"
        if self.is_tuple:
            return f"({', '.join(map(str, self.items))})"
        return self.name

    @property
    def item(self) -> Type:
        return self.items[0]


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
FUNCTION = Type("local function")  # Only ever of a literal, which no graph holds.
METADATA = Type("tensor metadata")  # Sizes, dtype, device and layout, with no storage.
# The name of the type that a call of kernels has. `get` reads its items.
REGION_RESULT = "region result"

# Narrowest first.
NUMBERS = (BOOL, INT, SYMINT, FLOAT, SCALAR)
# Any other type is opaque: it lints, and cannot be generated.
KNOWN = frozenset(
    {TENSOR, *NUMBERS, STR, DTYPE, LAYOUT, DEVICE, MEMORY_FORMAT, GENERATOR}
)
