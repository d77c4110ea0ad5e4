"""Rebuilds the package's table of ATen signatures from the installed torch.

Run it as `python scripts/build_aten_table.py` when moving to a new release.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import torch
import yaml

from derivgen.ir.schema import parse_schema
from derivgen.ops.signatures import TABLE_PATH, Flag, native_function_rows

NATIVE_FUNCTIONS = (
    Path(torch.__file__).parents[1]
    / "torchgen/packaged/ATen/native/native_functions.yaml"
)
# The Python binding of `to` is written by hand and takes no layout.
UNBOUND = {"to.dtype_layout"}


def python_flags(text: str) -> str:
    """Whether `torch.NAME` and `Tensor.NAME` are ATen's own bindings, not wrappers."""
    schema = parse_schema(text)
    name = schema.name
    if schema.full_name in UNBOUND or name.startswith("_"):
        return ""
    function = getattr(torch._C._VariableFunctions, name, None)
    is_function = function is not None and vars(torch).get(name) is function
    method = getattr(torch._C.TensorBase, name, None)
    is_method = callable(method) and name not in vars(torch.Tensor)
    return Flag.PYTHON_FUNCTION * is_function + Flag.PYTHON_METHOD * is_method


def rows() -> Iterator[str]:
    entries = yaml.load(NATIVE_FUNCTIONS.read_bytes(), yaml.CSafeLoader)
    for flags, text in native_function_rows(entries):
        yield f"{flags}{python_flags(text)} {text}"
    # These have no entry of their own: PyTorch derives them from another op's.
    derived = {
        "aten::" + name.strip()
        for entry in entries
        for name in entry.get("autogen", "").split(",")
    }
    for schema in sorted(torch._C._jit_get_all_schemas(), key=str):
        is_out = any(argument.is_out for argument in schema.arguments)
        if str(schema).partition("(")[0] in derived and not is_out:
            text = str(schema).removeprefix("aten::")
            yield f"{Flag.FUNCTION}{Flag.RANDOM * ('Generator' in text)} {text}"


def table() -> str:
    release = torch.__version__.partition("+")[0]
    header = f"# The signatures of PyTorch {release}. Rebuild with scripts/build_aten_table.py."
    return "\n".join([header, *rows(), ""])


if __name__ == "__main__":
    Path(TABLE_PATH).write_text(table(), encoding="utf-8")
