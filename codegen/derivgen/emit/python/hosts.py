"""Prints a variant's guard and launches as Python, over `templates/python/regions/`."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from derivgen.emit.hosts import HostPrinter
from derivgen.emit.kernel_text import ANY, OR, Text, called
from derivgen.emit.python.expressions import indented, tuple_text
from derivgen.emit.python.formatting import wrap
from derivgen.emit.templates import Templates
from derivgen.emit.triton.expressions import number_text
from derivgen.kernel.ir import CALL, Expr, Term
from derivgen.kernel.launches import Define, Require
from derivgen.kernel.regions import Region, Variant

_FUNCTIONS = {"largest": "max", "power": "math.pow"}
_FUNCTIONS |= {name: f"math.{name}" for name in ("sqrt", "exp", "log")}


class BackEnd(NamedTuple):
    """One kind of kernels, as a package has them."""

    name: str  # Of its object in `_regions.py`.
    definition: str
    helpers: Mapping[
        str, Sequence[str]
    ]  # What may be imported from each of its modules.
    steps: Mapping[Region, Sequence[Sequence[Define | Require]]]  # For each variant.
    files: Mapping[str, str]


class _Printer(HostPrinter):
    AND, OR, NOT, END = "and", "or", "not ", ""
    UNNAMED = HostPrinter.UNNAMED | {"keyword", "item", "Loop", "Scratch", "Total"}

    def constant(self, value: bool | int | float | str | None) -> Text:
        if isinstance(value, str):  # A call with an `other` dtype reaches no guard.
            return Text('"other"' if value == "other" else f"torch.{value}")
        return Text("None") if value is None else number_text(value)

    def operation(self, name: str, operands: Sequence[Term]) -> Text:
        if name == "finfo":
            return called(name, [self.text(operands[0]), Text(f'"{operands[1]}"')])
        if name == "keyword":
            return Text(f"{operands[0]}={self.text(operands[1]).text}", ANY)
        if name in ("access", "variants"):
            return Text(f'"{operands[0]}"')
        texts = map(self.text, operands)
        match name:
            case "address":
                return next(texts)
            case "launch_on_cpu":
                return called(name, [Text(CALL.name), *texts])
            case "list":
                return Text(tuple_text(item.text for item in texts))
            case "item":
                return Text("{}[{}]".format(*(item.text for item in texts)))
            case "where":
                test, then, otherwise = (item.at(OR) for item in texts)
                return Text(f"{then} if {test} else {otherwise}", ANY)
        if name in _FUNCTIONS:
            return called(_FUNCTIONS[name], texts)
        return super().operation(name, operands)

    def argument(self, name: str, position: int) -> str:
        return f"{name} = call.arguments[{position}]"

    def definition(self, name: str, target: Expr, value: Text) -> str:
        return f"{name} = {value.text}"

    def refusal(self, condition: Text) -> Iterator[str]:
        yield from (f"if {condition.text}:", "    return False")


def guard_lines(
    name: str,
    region: Region,
    variant: Variant,
    steps: Sequence[Define | Require],
    reserved: Sequence[str],
) -> Iterator[str]:
    yield from (f"def {name}(call):", f"    # {variant.title}")
    lines = _Printer(region, steps, [*reserved, "math", "torch", "max"]).lines()
    yield from indented(line for line in lines if line != "torch.float32")
    yield "    return True"


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def module_text(
    templates: Templates,
    template: str,
    parts: Sequence[str],
    helpers: Mapping[str, Iterable[str]],
    **context: object,
) -> str:
    """It imports those of each module's `helpers` that `parts` use."""
    used = set(re.findall(r"(?<![\w.])\w+", re.sub("#.*", "", "\n".join(parts))))
    imports = {key: _sorted(used.intersection(helpers[key])) for key in sorted(helpers)}
    context |= {"parts": parts, "used": used, "imports": imports}
    return wrap(templates.render(template, **context))


def _sorted(names: Iterable[str]) -> list[str]:
    """As isort has them."""
    return sorted(names, key=lambda name: (not name.isupper(), name))
