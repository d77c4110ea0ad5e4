"""How the parts of the resolver refuse a piece of a formula."""

from collections.abc import Callable
from dataclasses import dataclass

from derivgen.ir.syntax import Node
from derivgen.ir.values import Value


@dataclass(eq=False)
class Mistake(Exception):
    """Reported at `node`, or else at the expression being resolved."""

    rule: str
    message: str
    node: Node | None = None
    help: str | Callable[[], str | None] | None = None  # A function, if it searches.
    rests_on_table: bool = False  # Another ATen might accept it.


def wrong_type(value: Value, expected: str, help: str | None = None) -> Mistake:
    message = f"expected {expected}, found `{value.type}`"
    return Mistake("wrong-type", message, value.origin, help)


def ambiguous(message: str, help: str) -> Mistake:
    """Library form refuses what C++ and Python would read differently."""
    return Mistake("ambiguous-operator", message, help=help)
