"""The identifiers by which generated code knows an op or a helper."""

from derivgen.ir.schema import Schema
from derivgen.ir.spec import Helper, Op


def identifier(schema: Schema) -> str:
    """`add_Tensor` for `add.Tensor`."""
    return schema.full_name.replace(".", "_")


def key_of(callee: Op | Helper) -> str:
    if isinstance(callee, Op):
        return f"{identifier(callee.schema)}_op"
    namespace = callee.schema.namespace
    return f"{namespace}{'_' * bool(namespace)}{identifier(callee.schema)}_helper"
