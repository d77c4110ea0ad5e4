"""Reads one helper declaration."""

from typing import Any

import yaml

from derivgen.frontend.spec.fields import PYTHON_TARGET, FieldReader
from derivgen.ir.spec import Helper, Word

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_TARGETS = {
    "python": (PYTHON_TARGET, "mylib.kernels:norm"),
    "cpp": (rf"(::)?{_NAME}(::{_NAME})*", "mylib::norm"),
    "op": (rf"{_NAME}::{_NAME}(\.{_NAME})?", "mylib::norm"),
}
# A relative path that stays under the include folder, with nothing that ends a directive.
_INCLUDE = r"(?!.*\.\.)[\w+-][\w.+ -]*(/[\w.+ -]+)*"
_KEYS = ("name", "body", *_TARGETS, "include", "fake", "differentiable", "doc")


def read_helper(reader: FieldReader, node: yaml.Node) -> Helper | None:
    reader.entry = node
    fields = reader.mapping(node, "a helper")
    named = reader.schema(fields, node)
    if not named:
        return None
    schema, name_text = named
    num_earlier = len(reader.diagnostics)
    options: dict[str, Any] = {}
    for name, (key, value) in fields.items():
        if name in ("body", "fake"):
            options[name] = reader.formula(value, key)
        elif name in _TARGETS:
            options[name] = reader.matching(value, f"`{name}`", *_TARGETS[name])
        elif name == "include":
            paths = (
                reader.matching(item, "an `include`", _INCLUDE, "mylib/kernels.h")
                for item in reader.items(value)
            )
            options["includes"] = tuple(filter(None, paths))
        elif name == "differentiable":
            options["is_differentiable"] = reader.boolean(value, "`differentiable`")
        elif name == "doc":
            text = reader.text(value, "`doc`")
            options["doc"] = text and text.value.strip()
        elif name != "name":
            reader.report_unknown_key(Word(name, key), "a helper", _KEYS)
    num_sources = sum(
        any(name in fields for name in source)
        for source in (("body",), ("python", "cpp"), ("op",))
    )
    has_errors = len(reader.diagnostics) > num_earlier or reader.is_broken(node)
    if num_sources != 1 and not has_errors:
        amount = "more than one" if num_sources else "no"
        message = f"the helper `{schema.full_name}` has {amount} source"
        help = "give it a `body`, an `op`, or `python` and `cpp`"
        reader.report("invalid-spec", message, name_text.span, help)
    return Helper(schema, name_text, reader.span(node), **options)
