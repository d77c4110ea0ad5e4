"""The schemas that the dispatcher takes, and those of the private ops beside an entry."""

import math
from collections.abc import Sequence
from dataclasses import replace

from derivgen.errors import CannotGenerate
from derivgen.ir import types
from derivgen.ir.conversions import default_of
from derivgen.ir.schema import Argument, Schema
from derivgen.ir.supported import KERNEL_TYPE_HELP, is_supported
from derivgen.ir.values import Literal, Unknown, walk
from derivgen.limits import MAX_POSITIONS

# PyTorch reads schemas with TorchScript's lexer, which takes none of these for a name.
SCHEMA_KEYWORDS = frozenset(
    {"Ellipsis", "False", "None", "NoneType", "True", "and", "as", "assert", "break"}
    | {"class", "continue", "def", "del", "elif", "else", "for", "global", "if"}
    | {"import", "in", "is", "not", "or", "pass", "raise", "return", "while", "with"}
)


def check_schema(schema: Schema, is_helper: bool = False) -> None:
    for group in (schema.arguments, schema.returns):
        if len(group) > MAX_POSITIONS:
            raise CannotGenerate(
                f"it has more than {MAX_POSITIONS} arguments or returns"
            )
        for item in group:
            type = item.type.required
            is_nested = type.is_list and type.item.required.is_list
            if not is_supported(item.type) or is_nested:
                reason = f"the type `{item.type}` is not supported"
                raise CannotGenerate(
                    reason, help=KERNEL_TYPE_HELP if is_helper else None
                )
            if item.default is not None:
                _check_default(item)
    for result in schema.returns:
        if result.alias and not schema.aliased_by(result):
            raise CannotGenerate(
                f"no argument has the alias mark of the return `{result}`"
            )


def _check_default(argument: Argument) -> None:
    default = default_of(argument)
    if isinstance(default, Unknown):
        raise CannotGenerate(default.reason)
    numbers = (part.value for part in walk(default) if isinstance(part, Literal))
    if any(isinstance(item, float) and not math.isfinite(item) for item in numbers):
        raise CannotGenerate(
            f"the dispatcher has no spelling for the default of `{argument.name}`; "
            "make the argument optional"
        )


def _plain(items: Sequence[Argument]) -> tuple[Argument, ...]:
    """Positional, with no default and no alias mark."""
    return tuple(Argument(item.name, item.type) for item in items)


def batched_schema(schema: Schema) -> Schema | None:
    items = (*schema.arguments, *schema.returns)
    if any(item.alias for item in items) or not schema.returns:
        return None
    levels = Argument("_vmap_levels", types.SIZES)
    arguments = (*_plain(schema.arguments), levels)
    return Schema(
        f"_{schema.name}_batched", schema.overload, arguments, _plain(schema.returns)
    )


def consuming_schema(schema: Schema) -> Schema:
    """The same, but writing to nothing that its caller can see."""
    return replace(
        schema, arguments=_plain(schema.arguments), returns=_plain(schema.returns)
    )


def functional_schema(schema: Schema) -> Schema | None:
    """Returns the new value of each mutated argument, then the other returns."""
    mutated = [argument for argument in schema.arguments if argument.is_mutated]
    # PyTorch itself can trace a mutation, if the op returns nothing but new tensors.
    if not mutated or all(
        item.type == types.TENSOR and not item.is_mutated for item in schema.returns
    ):
        return None
    others = [result for result in schema.returns if not result.is_mutated]
    returns = tuple(Argument("", item.type) for item in mutated + others)
    return Schema(
        f"_{schema.name}_functional", schema.overload, _plain(schema.arguments), returns
    )
