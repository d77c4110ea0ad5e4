"""Rebuilds the package's tables of ATen's signatures and C++ names from the installed torch.

Run it as `python scripts/build_aten_table.py` when moving to a new release.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import torch
import yaml

from derivgen.ir.schema import parse_schema
from derivgen.ops.signatures import (
    CPP_NAMES_PATH,
    TABLE_PATH,
    Flag,
    native_function_rows,
)

NATIVE_FUNCTIONS = (
    Path(torch.__file__).parents[1]
    / "torchgen/packaged/ATen/native/native_functions.yaml"
)
# The Python binding of `to` is written by hand and takes no layout.
UNBOUND = {"to.dtype_layout"}

INCLUDE = Path(torch.__file__).with_name("include")
HEADERS = ("ATen/*.h", "ATen/core/*.h", "c10/core/*.h")
COMMENTS = re.compile(r'//.*|/\*[\s\S]*?\*/|^\s*#(?:\\\n|.)*|"(?:[^"\\\n]|\\.)*"', re.M)
CLASS = r"\b(?:class|struct)\s+(?:[A-Z0-9_]+_API\s+)?(\w+)"
DECLARED = re.compile(
    rf"{CLASS}\s*(?:final\s*)?(?::|$)|\busing\s+(?:[\w:]*::)?(\w+)\s*(?:=|$)"
    r"|^[^(=]*[\w>&*]\s+[&*]?([a-z_]\w*)\s*\("
)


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


def declared_names(text: str) -> Iterator[str]:
    """The functions and classes in `at::`, which includes `c10::`, and a tensor's methods."""
    scopes: list[str] = []
    for head, end in re.findall(r"([^{};]*)([{};])", COMMENTS.sub("", text)):
        head = re.sub(
            r"template\s*<[^(]*?>\s|\[\[.*?\]\]", " ", head, flags=re.S
        ).strip()
        if found := DECLARED.search(head):
            name = found[found.lastindex]
            if scopes in (["at"], ["c10"]):
                yield name
            elif scopes in (["at", "Tensor"], ["at", "TensorBase"]):
                yield f"Tensor::{name}"
        if end == "{":
            scope = re.search(rf"\bnamespace\s+([\w:]+)$|{CLASS}", head)
            scopes.append(scope[scope.lastindex] if scope else "")
        elif end == "}":
            del scopes[-1:]


def with_header(what: str, lines: list[str]) -> str:
    release = torch.__version__.partition("+")[0]
    header = (
        f"# The {what} of PyTorch {release}. Rebuild with scripts/build_aten_table.py."
    )
    return "\n".join([header, *lines, ""])


def table() -> str:
    return with_header("signatures", list(rows()))


def cpp_names() -> str:
    ops = {re.split(r"[ .(]", row)[1] for row in rows()}
    names = {
        name
        for pattern in HEADERS
        for path in INCLUDE.glob(pattern)
        if "Functions" not in path.name
        for name in declared_names(path.read_text(encoding="utf-8"))
        if name.removeprefix("Tensor::").removesuffix("_symint") not in ops
    }
    return with_header("other C++ names", sorted(names))


if __name__ == "__main__":
    Path(TABLE_PATH).write_text(table(), encoding="utf-8")
    Path(CPP_NAMES_PATH).write_text(cpp_names(), encoding="utf-8")
