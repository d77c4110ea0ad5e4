"""All that the compiler knows of each ATen function, beyond its signature.

The records are in `records/*.yaml`. docs/compiler.md describes their fields.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import yaml

from derivgen.ir.schema import Schema

FOLDER = os.path.join(os.path.dirname(__file__), "records")
_FIELD = re.compile(r"\n  (\w+): ?(.*)")
_ALSO = re.compile(r"\n  also: \[([^\]]*)\]")


class Term(NamedTuple):
    """A product of parameters. A function is linear in each, with the others held."""

    factors: tuple[str, ...]
    multiplies_items: bool = False  # The one factor is a list, as for `einsum`.


def _names(text: str | None) -> Sequence[str]:
    return text.strip("[]").replace(",", " ").split() if text else ()


class Record:
    def __init__(self, text: str) -> None:
        self.name = text.partition(":")[0]
        self._text = text
        # The first line of each field, which for a trait is all of it. YAML would slow `lint`.
        self.traits = traits = dict(_FIELD.findall(text))
        # `elementwise`, `reduction` or `same_shape`.
        self.kind: str | None = traits.get("kind")
        # Why it has no gradient: `true`, `shape`, `empty` or `finite`.
        self.constant: str | None = traits.get("constant")
        # `real` or `complex`, if it can differ from its operands in that.
        self.gives: str | None = traits.get("gives")
        # For `lint`: it changes only what is not finite, and so counts as linear.
        self.is_nearly_linear = "nearly_linear" in traits
        self.is_slow = "slow" in traits  # In ATen, so that a lone call gets a loop.
        self.unless = _names(traits.get("unless"))
        self.shape_only = _names(traits.get("shape_only"))
        self.widens = _names(traits.get("widens"))
        self.widens_tangent = _names(traits.get("widens_tangent"))
        # `positive` or `true`, if it overflows for an operand far inside the range.
        self.grows: str | None = traits.get("grows")
        self.flat_above = _names(traits.get("flat_above"))
        self.flat_below = _names(traits.get("flat_below"))
        self.writes = _names(traits.get("writes"))
        # For a composite: whether it may return an operand. None if that is not known.
        self.is_view: bool | None = {"true": True, "false": False}.get(
            traits.get("view", "")
        )

    def __repr__(self) -> str:
        return f"Record({self.name!r})"

    @cached_property
    def fields(self) -> dict[str, Any]:
        """All of it, with its formulas."""
        return dict(
            _plain(yaml.compose(f"{self._text}\n", yaml.CBaseLoader))[self.name]
        )

    @cached_property
    def terms(self) -> tuple[Term, ...] | None:
        """The function as a sum of products. None if it is not linear in anything."""
        text = self.traits.get("linear")
        if text is None:
            return None
        if text.startswith("product("):
            return (Term((text[len("product(") : -1],), multiplies_items=True),)
        parts = text.replace(" ", "").split("+")
        return tuple(Term(tuple(part.split("*"))) for part in parts if part != "0")


def _plain(node: Any) -> Any:
    """Strings, lists and dictionaries. PyYAML's own constructor would slow `lint`."""
    if type(node) is yaml.ScalarNode:
        return node.value
    if type(node) is yaml.SequenceNode:
        return [_plain(item) for item in node.value]
    return {key.value: _plain(value) for key, value in node.value}


@cache
def _texts() -> dict[str, str]:
    """Each record's YAML, by every name that it has. `lint` parses only those it needs."""
    texts: dict[str, str] = {}
    for file_name in sorted(os.listdir(FOLDER)):
        if file_name.endswith(".yaml") and not file_name.startswith("_"):
            with open(os.path.join(FOLDER, file_name), encoding="utf-8") as file:
                blocks = re.split(r"\n(?=\w)", "\n" + file.read())[1:]
            for text in blocks:
                texts[text.partition(":")[0]] = text
                if also := _ALSO.search(text):
                    texts |= dict.fromkeys(also[1].replace(",", " ").split(), text)
    return texts


_parsed = cache(Record)


def all_records() -> dict[str, Record]:
    """By `NAME`, or by `NAME.overload` where one overload differs."""
    return {name: _parsed(text) for name, text in _texts().items()}


@cache
def record_named(name: str, overload: str = "") -> Record | None:
    """An in-place function has the record of the one that it is named after."""
    texts = _texts()
    if not name.endswith("__"):
        name = name.removesuffix("_")
    text = texts.get(f"{name}.{overload or 'default'}") or texts.get(name)
    return _parsed(text) if text else None


def record_for(schema: Schema) -> Record | None:
    return record_named(schema.name, schema.overload)
