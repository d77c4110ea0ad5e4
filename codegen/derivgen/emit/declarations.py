"""What both back ends print alike."""

from collections.abc import Sequence
from dataclasses import replace

from derivgen.ir import types
from derivgen.ir.builders import COMPARISONS
from derivgen.ir.conversions import default_of
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.spec import Helper
from derivgen.ir.values import Literal, Value, Variable
from derivgen.link.identifiers import key_of
from derivgen.plan.model import (
    LibraryPlan,
    NodePlan,
    OperatorPlan,
    Slot,
    variables_read,
)
from derivgen.plan.schemas import SCHEMA_KEYWORDS

FUNCTION_KINDS = ("kernel", "fake", "choice")  # Fields of an `OperatorPlan`.
# ATen calls with two operands that read better as operators, in either language.
TENSOR_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
TENSOR_OPERATORS |= {name: sign for sign, name in COMPARISONS.items()}
# The spellings that PyTorch's schema parser knows.
_DTYPE_DEFAULTS = {"int64": "long", "float32": "float", "complex64": "complex"}


def schema_text(schema: Schema) -> str:
    """`schema` as the dispatcher's parser takes it, however it was spelt."""
    taken = {item.name for item in (*schema.arguments, *schema.returns)}

    def named(item: Argument) -> Argument:
        name = item.name
        while name in SCHEMA_KEYWORDS or (name != item.name and name in taken):
            name += "_"
        return item if name == item.name else replace(item, name=name)

    arguments = [named(item) for item in schema.arguments]
    for position, item in enumerate(arguments):
        if item.default is not None:
            is_kept = position >= num_required(schema)
            text = _default_text(default_of(item)) if is_kept else None
            arguments[position] = replace(item, default=text)
    returns = tuple(map(named, schema.returns))
    return str(replace(schema, arguments=tuple(arguments), returns=returns))


def num_required(schema: Schema) -> int:
    """No language lets a required positional argument follow one with a default."""
    required = (
        position
        for position, item in enumerate(schema.arguments)
        if item.default is None and not item.is_keyword_only
    )
    return max(required, default=-1) + 1


def _default_text(value: Value) -> str:
    if not isinstance(value, Literal):
        items = ", ".join(map(_default_text, value.operands))
        return f"[{items}]" if value.type.is_list else items
    if value.type == types.STR:
        escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"}
        return f'"{value.value.translate(str.maketrans(escapes))}"'
    return str(_DTYPE_DEFAULTS.get(value.value, value.value))


def helper_titles(library: LibraryPlan) -> dict[Helper, str]:
    """Each helper that is called directly, with how messages name it."""
    users: dict[Helper, list[str]] = {}
    titles: dict[Helper, str] = {}
    for operator in library.operators:
        for helper in operator.helpers:
            if operator.is_opaque and helper is operator.helpers[0]:
                titles[helper] = operator.title
            else:
                users.setdefault(helper, []).append(operator.title)
    for helper, names in users.items():
        titles.setdefault(helper, f"the helper `{helper.name}` of {', '.join(names)}")
    return titles


def kernel_name(helper: Helper) -> str:
    """Of the variable that holds the user's kernel, or the op that it stands for."""
    return f"{key_of(helper)}_function"


def claim_class_name(node_name: str, taken: set[str]) -> str:
    """A name for the node's class that is not in `taken`, and is then added to it."""
    name = node_name if node_name[0].isalpha() else f"Node{node_name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def position_sets(node: NodePlan) -> dict[str, tuple[int, ...]]:
    """Those that are not empty, by the name that both runtimes use, in C++'s order."""
    names = "inputs", "outputs", "constants", "arguments_read", "outputs_read"
    found = {name: getattr(node, name) for name in (*names, "reused_gradients")}
    return {name: positions for name, positions in found.items() if positions}


def lent_by_name(operator: OperatorPlan) -> dict[str, tuple[int, ...]]:
    """`lent`, under the names that the dispatcher has for the helpers."""
    return {key and f"_{key}": positions for key, positions in operator.lent.items()}


def private_schemas(operator: OperatorPlan) -> dict[str, str]:
    found = {
        "batched": operator.batched_schema,
        "functional": operator.functional_schema,
    }
    return {name: schema_text(schema) for name, schema in found.items() if schema}


def variables_saved(slots: Sequence[Slot]) -> set[Variable]:
    """What it takes to fill `slots`."""
    return variables_read(
        (), *(part for at in slots for part in (at.condition, at.value))
    )


def hazards(operator: OperatorPlan) -> list[str]:
    """For the documentation of its function."""
    return [
        f"It may consume `{operator.schema.arguments[at].name}`: using that tensor, or "
        "the one that it is a view of, afterwards raises."
        for at in operator.reused
    ]


def word(literal: Value) -> str:
    """The name that a primitive's literal operand stands for."""
    assert isinstance(literal, Literal)
    return str(literal.value)


def one_line(text: str) -> str:
    """The user's `text` for a comment, with nothing that could end or continue one."""
    marks = (mark if mark.isprintable() and mark != "\\" else "?" for mark in text)
    return "".join(marks).replace("??/", "?? /")  # The trigraph of a backslash.
