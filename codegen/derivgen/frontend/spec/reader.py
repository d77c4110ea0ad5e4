"""Reads a whole file: a spec in either form, or a list of helpers."""

import re
from collections.abc import Collection

import yaml

from derivgen.diagnostics import Diagnostic, quote, suggest
from derivgen.frontend.spec.derived import read_derive, with_derived
from derivgen.frontend.spec.document import read_document
from derivgen.frontend.spec.entry_reader import read_op
from derivgen.frontend.spec.fields import FieldReader
from derivgen.frontend.spec.helpers import read_helper
from derivgen.frontend.spec.loader import LimitError
from derivgen.ir.spec import Spec
from derivgen.source import Span, Text

# It becomes a folder, a Python package and a C++ namespace.
NAMESPACE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_MIN_OLD_ENTRIES = 3  # Fewer are more likely slips.
_KEYS = ("namespace", "include", "derive", "helpers", "ops")


def read_spec(
    path: str,
    data: bytes,
    *,
    entries_key: str | None = None,
    extra_keys: Collection[str] = (),
    is_helper_file: bool = False,
) -> Spec:
    """The spec in `data`. Mistakes go to its `diagnostics`, and are never raised.

    It opens no file: `frontend.files.load_spec` adds those that the spec includes.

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
    namespace = None
    entries: list[yaml.Node] = []
    declarations: list[yaml.Node] = []
    includes: list[Text | None] = []
    is_library_form = False
    derives = None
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
                elif name == "ops":
                    entries = reader.items(value)
                elif name == "helpers":
                    declarations = reader.items(value)
                elif name == "derive" and name not in extra_keys:
                    derives = read_derive(reader, value)
                elif name == "include" and name not in extra_keys:
                    what = "each file of `include`"
                    includes = [reader.text(item, what) for item in reader.items(value)]
                elif name not in extra_keys:
                    _report_unknown_key(reader, key, value)
    elif not reader.diagnostics:
        _report_no_spec(reader, root)
    if not is_library_form and _predates_returns(reader, entries):
        entries = []
    helpers = [read_helper(reader, node) for node in declarations]
    ops = [read_op(reader, node, is_library_form, extra_keys) for node in entries]
    return Spec(
        reader.source,
        is_library_form,
        namespace,
        with_derived(list(filter(None, ops)), derives),
        tuple(filter(None, helpers)),
        tuple(reader.diagnostics),
        tuple(filter(None, includes)),
        derives or None,
    )


def _predates_returns(reader: FieldReader, entries: list[yaml.Node]) -> bool:
    """Reports a file whose every schema would be an error of its own."""
    names = (
        value
        for entry in entries
        if isinstance(entry, yaml.MappingNode)
        for key, value in entry.value
        if key.value == "name" and isinstance(value, yaml.ScalarNode)
    )
    old = [name for name in names if "->" not in name.value and "(" in name.value]
    if len(old) < _MIN_OLD_ENTRIES or 2 * len(old) <= len(entries):
        return False
    message = (
        f"{len(old)} of the {len(entries)} entries have no `->`: "
        "this file is from before PyTorch's schemas named their returns"
    )
    help = "write each `name` as a whole schema, as in `abs(Tensor self) -> Tensor`"
    reader.report("invalid-schema", message, old[0], help)
    return True


def _report_unknown_key(reader: FieldReader, key: Text, value: yaml.Node) -> None:
    help = suggest(key.value, _KEYS)
    if not help and isinstance(value, yaml.SequenceNode):
        help = "entries go under `ops`, or under the key that `--entries-key` names"
    message = f"{quote(key.value)} names nothing in a spec"
    reader.report("unknown-key", message, key.span, help)


def _report_no_spec(reader: FieldReader, root: yaml.Node | None) -> None:
    # An empty file is more often a half-saved one than a wish to remove every op.
    is_empty = root is None or not root.value
    message = "the file is empty" if is_empty else "the file holds only text"
    help = "a spec is a list of entries, or a mapping with `namespace` and `ops`"
    reader.report("invalid-spec", message, root or Span(reader.source, 0, 0), help)
