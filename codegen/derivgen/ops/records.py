"""All that the compiler knows of each ATen function, beyond its signature.

The records are in `records/*.yaml`. docs/compiler.md describes their main fields. The others:

- `unless`: Parameters that must be None for `linear` to hold.
- `nearly_linear`: It changes only what is not finite, so `lint` takes it for linear.
- `shape_only`: Parameters of which only the shape and dtype are read.
- `gives`: `real` or `complex`, if the result can differ from the operands in that.
- `view`: For a composite: whether it may return an operand, or a view of one.
- `writes`: Parameters that it overwrites, though its schema does not say so.
- `widens`: Parameters that its rule or body takes in float32 at least, because ATen's
  kernel or autocast does. Promotion widens the rest.
- `widens_tangent`: The same for tangents alone, where the transposed rule would be less
  exact than autograd's tangent.
- `grows`: It overflows for operands far inside the range: `true`, or `positive` if only
  upwards.
- `flat_above`, `flat_below`: Parameters in which its slope at that infinity is zero.
  `autodiff/overflows.py` reads these three.
- `wrapped`: Generated code calls the run time's function of that name in its place.
- `slow`: ATen's kernel is slow enough that a lone call gets a loop.
- `costly`: Though it has a `kind`, ATen takes as long over it as over many passes. Backward
  keeps its result: always if it has no `loop`, and else on ATen.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from derivgen.ir.schema import Schema
from derivgen.ops.signatures import AtenFunction, Flag
from derivgen.source import plain_data

FOLDER = Path(__file__).with_name("records")


class Term(NamedTuple):
    """A product of parameters. A function is linear in each, with the others held."""

    factors: tuple[str, ...]
    multiplies_items: bool = False  # The one factor is a list, as for `einsum`.


class Record:
    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        self.name = name
        self.fields = fields  # Each is text, or a list or a mapping of that.
        # `elementwise`, `reduction` or `same_shape`.
        self.kind: str | None = fields.get("kind")
        # Why it has no gradient: `true`, `shape`, `empty` or `finite`.
        self.constant: str | None = fields.get("constant")
        # `real` or `complex`, if it can differ from its operands in that.
        self.gives: str | None = fields.get("gives")
        # For `lint`: it changes only what is not finite, and so counts as linear.
        self.is_nearly_linear = "nearly_linear" in fields
        self.is_slow = "slow" in fields  # In ATen, so that a lone call gets a loop.
        # Though it has a `kind`, ATen takes as long over it as over many passes.
        self.is_costly = "costly" in fields
        self.unless: Sequence[str] = fields.get("unless", ())
        self.shape_only: Sequence[str] = fields.get("shape_only", ())
        self.widens: Sequence[str] = fields.get("widens", ())
        self.widens_tangent: Sequence[str] = fields.get("widens_tangent", ())
        # `positive` or `true`, if it overflows for an operand far inside the range.
        self.grows: str | None = fields.get("grows")
        self.flat_above: Sequence[str] = fields.get("flat_above", ())
        self.flat_below: Sequence[str] = fields.get("flat_below", ())
        self.writes: Sequence[str] = fields.get("writes", ())
        # For a composite: whether it may return an operand. None if that is not known.
        self.is_view: bool | None = {"true": True, "false": False}.get(
            fields.get("view", "")
        )

    def __repr__(self) -> str:
        return f"Record({self.name!r})"

    @cached_property
    def terms(self) -> tuple[Term, ...] | None:
        """The function as a sum of products. None if it is not linear in anything."""
        text = self.fields.get("linear")
        if text is None:
            return None
        if text.startswith("product("):
            return (Term((text[len("product(") : -1],), multiplies_items=True),)
        parts = text.replace(" ", "").split("+")
        return tuple(Term(tuple(part.split("*"))) for part in parts if part != "0")


@cache
def all_records() -> dict[str, Record]:
    """By `NAME`, or by `NAME.overload` where one overload differs."""
    records: dict[str, Record] = {}
    for path in sorted(FOLDER.glob("*.yaml")):
        root = yaml.compose(path.read_bytes(), yaml.CBaseLoader)
        for name, fields in plain_data(root).items():
            names = name, *fields.get("also", ())
            records |= dict.fromkeys(names, Record(name, fields))
    return records


@cache
def record_named(name: str, overload: str = "") -> Record | None:
    """An in-place function has the record of the one that it is named after."""
    records = all_records()
    if not name.endswith("__"):
        name = name.removesuffix("_")
    return records.get(f"{name}.{overload or 'default'}") or records.get(name)


def record_for(schema: Schema) -> Record | None:
    return record_named(schema.name, schema.overload)


def is_in_run_time(function: AtenFunction) -> bool:
    """Whether generated code finds it among its `formulas`."""
    record = record_for(function.schema)
    return Flag.OWN in function.flags or bool(record and "wrapped" in record.fields)
