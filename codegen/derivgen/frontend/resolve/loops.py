"""A `for` statement whose length is long, or is known only when the op runs."""

from derivgen.frontend.resolve.block import Block
from derivgen.ir import syntax
from derivgen.ir.mistakes import Mistake
from derivgen.ir.values import Value


def run_loop(block: Block, node: syntax.For, source: Value) -> None:
    """`source` is the tree of what the loop runs over, for `sequences.items_of`."""
    raise Mistake(
        "wrong-type",
        "a `for` needs a list that is written out, or a constant `range` of up to 16",
        node.iterable,
        "write a comprehension, which may have any length",
    )
