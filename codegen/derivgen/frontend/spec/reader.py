"""Reads a whole file: a spec in either form, or a list of helpers."""

from __future__ import annotations

import re
from collections.abc import Collection

import yaml

from derivgen.diagnostics import Diagnostic, quote, suggest
from derivgen.frontend.spec.document import read_document
from derivgen.frontend.spec.entries import read_op
from derivgen.frontend.spec.fields import FieldReader
from derivgen.frontend.spec.helpers import read_helper
from derivgen.frontend.spec.loader import LimitError
from derivgen.frontend.spec.model import Spec
from derivgen.source import Source, Span, Text

# It becomes a folder, a Python package and a C++ namespace.
NAMESPACE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_KEYS = ("namespace", "helpers", "ops")


def read_spec(
    path: str,
    data: bytes,
    *,
    entries_key: str | None = None,
    extra_keys: Collection[str] = (),
    is_helper_file: bool = False,
) -> Spec:
    """The spec in `data`. Mistakes go to its `diagnostics`, and are never raised.

    `entries_key` names the key that holds a PyTorch-form list. In a helper file, a bare
    list holds helpers.
    """
    document = read_document(path, data)
    reader = FieldReader(document)
    try:
        return _read_root(
            reader, document.root, entries_key, extra_keys, is_helper_file
        )
    except LimitError as error:
        span = Span(document.source, error.offset, error.offset)
        refusal = Diagnostic("limit-exceeded", error.message, span)
        return Spec(
            document.source, False, None, (), (), (*reader.diagnostics, refusal)
        )


def _read_root(
    reader: FieldReader,
    root: yaml.Node | None,
    entries_key: str | None,
    extra_keys: Collection[str],
    is_helper_file: bool,
) -> Spec:
    source = reader.source
    namespace = None
    entries: list[yaml.Node] = []
    declarations: list[yaml.Node] = []
    is_library_form = False
    if isinstance(root, yaml.SequenceNode):
        (declarations if is_helper_file else entries).extend(root.value)
    elif isinstance(root, yaml.MappingNode):
        fields = reader.mapping(root, "a spec")
        if entries_key in fields:
            entries = reader.items(fields[entries_key][1])
        elif "name" in fields and "ops" not in fields:
            message = "this is a lone entry, and a spec is a list of them"
            help = "begin each entry with `- `"
            reader.report("invalid-spec", message, fields["name"][0].span, help)
        else:
            is_library_form = True
            for name, (key, value) in fields.items():
                if name == "namespace":
                    namespace = reader.matching(
                        value, "a namespace", NAMESPACE.pattern, "mylib"
                    )
                elif name in ("ops", "helpers"):
                    (entries if name == "ops" else declarations).extend(
                        reader.items(value)
                    )
                elif name not in extra_keys:
                    _report_unknown_key(reader, key, value)
    elif not reader.diagnostics:
        _report_no_spec(reader, source, root)
    helpers = [read_helper(reader, node) for node in declarations]
    ops = [read_op(reader, node, is_library_form, extra_keys) for node in entries]
    return Spec(
        source,
        is_library_form,
        namespace,
        tuple(filter(None, ops)),
        tuple(filter(None, helpers)),
        tuple(reader.diagnostics),
    )


def _report_unknown_key(reader: FieldReader, key: Text, value: yaml.Node) -> None:
    help = suggest(key.value, _KEYS)
    if not help and isinstance(value, yaml.SequenceNode):
        help = "entries go under `ops`, or under the key that `--entries-key` names"
    message = f"{quote(key.value)} names nothing in a spec"
    reader.report("unknown-key", message, key.span, help)


def _report_no_spec(
    reader: FieldReader, source: Source, root: yaml.Node | None
) -> None:
    # An empty file is more often a half-saved one than a wish to remove every op.
    is_empty = root is None or not root.value
    message = "the file is empty" if is_empty else "the file holds only text"
    help = "a spec is a list of entries, or a mapping with `namespace` and `ops`"
    reader.report("invalid-spec", message, root or Span(source, 0, 0), help)
