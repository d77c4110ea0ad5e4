"""What `derive: true` stands for: `auto`, under each key that an entry leaves out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import yaml

from derivgen.frontend.spec.fields import FieldReader
from derivgen.ir.gradient_names import differentiable_outputs
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Definition, Derivatives, Formula, Op
from derivgen.ir.syntax import Name
from derivgen.source import Text


def read_derive(reader: FieldReader, node: yaml.Node) -> Text | Literal[False]:
    return (reader.boolean(node, "`derive`") and reader.text(node, "`derive`")) or False


def with_derived(
    ops: Sequence[Op], default: Text | Literal[False] | None
) -> tuple[Op, ...]:
    """`default` is the value of the file's own `derive`, if that is true."""
    if default is None and not any(op.derives for op in ops):
        return tuple(ops)
    names = {op.schema.name for op in ops}

    def completed(op: Op) -> Op:
        if op.derives is None and default is not None and op.sibling not in names:
            op = replace(op, derives=default)
        if not op.derives or op.has_errors:
            return op
        variants = (_completed(op, variant, op.derives) for variant in op.derivatives)
        return replace(op, derivatives=tuple(variants))

    return tuple(map(completed, ops))


def _completed(op: Op, variant: Derivatives, text: Text) -> Derivatives:
    def implied(item: Argument) -> Definition:
        formula = Formula(text, Name(0, len(text.value), "auto"))
        return Definition((op.word_of(item),), formula, is_auto=True, is_implied=True)

    given = variant.inputs | variant.constants
    outputs = differentiable_outputs(op, variant)
    written = {op.schema.aliased_by(op.outputs[at]) for at in outputs}
    gradients = [
        implied(item)
        for item in op.schema.arguments
        # A buffer, which is overwritten and not returned, has no gradient.
        if item.type.has_tensors and item.name not in given and outputs
        if not item.is_mutated or item in written
    ]
    taken = {
        op.output_positions[word.value]
        for item in variant.tangents
        for word in item.names
    }
    tangents = [implied(op.outputs[at]) for at in outputs if at not in taken]
    if not (gradients or variant.gradients):
        return variant
    return replace(
        variant,
        gradients=(*variant.gradients, *gradients),
        tangents=(*variant.tangents, *tangents),
    )
