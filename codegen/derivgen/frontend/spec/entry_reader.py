"""Reads one entry of a spec."""

import re
from collections.abc import Collection
from typing import Any

import yaml

from derivgen.diagnostics import Label, count, quote, suggest
from derivgen.frontend.spec.derived import read_derive
from derivgen.frontend.spec.fields import PYTHON_TARGET, FieldReader, Fields
from derivgen.frontend.spec.loader import NULL
from derivgen.frontend.spec.shapes import read_shapes
from derivgen.ir import types
from derivgen.ir.constants import dtype_named
from derivgen.ir.schema import Schema
from derivgen.ir.spec import (
    DEFAULT_KEY,
    DeclaredCall,
    Definition,
    Derivatives,
    Formula,
    Op,
    Sample,
    Word,
    output_positions,
)
from derivgen.source import Text, plain_data

_BACKENDS = "CPU CUDA HIP XLA MPS IPU XPU HPU VE Lazy MTIA MAIA Meta NestedTensor Other"
DISPATCH_KEYS = (
    DEFAULT_KEY,
    *(f"Autograd{backend}" for backend in _BACKENDS.split()),
    *(f"AutogradPrivateUse{number}" for number in (1, 2, 3)),
)
_FLOATING_DTYPES = ("float16", "bfloat16", "float32", "float64")
_NO_TENSORS = types.KNOWN - {types.TENSOR}
_DTYPES_HELP = "write `float32`, `float64`, `float16` or `bfloat16`"
# Keys that the first release lacked, so that a spec may have its own meaning for one.
_LATER_OPTIONS = [
    "dtypes",
    "domain",
    "derive",
    "save",
    "recompute",
    "consumes",
    "cast_back",
    "shapes",
]
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_op(
    reader: FieldReader,
    node: yaml.Node,
    is_library_form: bool,
    extra_keys: Collection[str],
) -> Op | None:
    reader.entry = node
    num_earlier = len(reader.diagnostics)
    fields = reader.mapping(node, "an entry")
    named = reader.schema(fields, node)
    if not named:
        return None
    schema, name_text = named
    entry = _EntryReader(reader, schema, fields)
    options: dict[str, Any] = {"supports_complex": not is_library_form}
    formulas: Fields = {}
    variants: list[Derivatives] = []
    extras = []
    for name, (key, value) in fields.items():
        if name == "name":
            continue
        if name in entry.tensor_arguments:
            formulas[name] = (key, value)
        elif name in _OPTIONS and not entry.has_own_meaning(name, value, extra_keys):
            attribute, read = _OPTIONS[name]
            options[attribute] = read(entry, value, key)
        elif name == "dispatch":
            variants = entry.dispatch(value)
        elif name in extra_keys:
            extras.append((name, repr(plain_data(value))))
        else:
            formulas[name] = (key, value)
    _check_together(reader, schema, fields, options)
    if formulas or not variants:
        if any(variant.dispatch_key == DEFAULT_KEY for variant in variants):
            key = next(iter(formulas.values()))[0]
            message = (
                f"{quote(key.value)} stands beside `dispatch`, which has a `Default`"
            )
            reader.report(
                "duplicate-formula", message, key.span, "move it under `Default`"
            )
        else:
            variants.insert(0, entry.derivatives(DEFAULT_KEY, formulas))
    return Op(
        schema,
        name_text,
        reader.span(node),
        is_library_form,
        tuple(variants),
        extras=tuple(sorted(extras)),
        has_errors=len(reader.diagnostics) > num_earlier or reader.is_broken(node),
        **options,
    )


def _check_together(
    reader: FieldReader, schema: Schema, fields: Fields, options: dict[str, Any]
) -> None:
    """Reports the options that need or exclude one another."""
    saved = {word.value for word in options.get("saves", ())}
    for word in options.get("recomputes", ()):
        if word.value in saved:
            message = f"`{word.value}` is in both `save` and `recompute`"
            reader.report("invalid-spec", message, word.span)
    if options.get("casts_back") and "autocast" not in fields:
        help = "add `autocast: float32`, or remove the key"
        span = fields["cast_back"][0].span
        reader.report("invalid-spec", "`cast_back` needs `autocast`", span, help)
    if "consumes" not in options:
        return
    outputs = output_positions(schema)
    hidden = {outputs[word.value] for word in options.get("hidden", ())}
    for word in options["consumes"]:
        at = None if word.value in schema.by_name else outputs.get(word.value)
        if at is not None and at not in hidden:
            message = f"`{word.value}` is a result that the caller still holds"
            help = "only `grad`, arguments and `hidden` returns can be consumed"
            reader.report("invalid-spec", message, word.span, help)


class _EntryReader:
    def __init__(self, reader: FieldReader, schema: Schema, fields: Fields) -> None:
        self.reader = reader
        self.schema = schema
        self.outputs = output_positions(schema)
        self.let_names: list[str] = []
        if "let" in fields and isinstance(lets := fields["let"][1], yaml.MappingNode):
            for key, _ in lets.value:
                self.let_names += _IDENTIFIER.findall(str(key.value))
        self.owner = f"`{schema.full_name}`"
        self.tensor_arguments = {
            argument.name for argument in schema.arguments if argument.type.has_tensors
        }

    def has_own_meaning(
        self, name: str, value: yaml.Node, extra_keys: Collection[str]
    ) -> bool:
        """Whether the key of an option is here an extra key, or that of a formula."""
        is_taken = name in self.outputs or name in self.schema.by_name
        is_formula = is_taken and isinstance(value, yaml.ScalarNode)
        return name in _LATER_OPTIONS and (is_formula or name in extra_keys)

    def dispatch(self, node: yaml.Node) -> list[Derivatives]:
        variants = []
        for name, (key, value) in self.reader.mapping(node, "`dispatch`").items():
            if name not in DISPATCH_KEYS:
                message = f"{quote(name)} is not an autograd dispatch key"
                help = suggest(name, DISPATCH_KEYS)
                self.reader.report("unknown-key", message, key.span, help)
            else:
                fields = self.reader.mapping(value, f"`{name}`")
                variants.append(self.derivatives(name, fields))
        return variants

    def derivatives(self, dispatch_key: str, fields: Fields) -> Derivatives:
        gradients, tangents = [], []
        non_differentiable: list[Word] = []
        seen: dict[str | int, Word] = {}
        taken = {*self.schema.by_name, *self.outputs, *self.let_names}
        for key, value in fields.values():
            names = self.reader.words(key)
            is_tangent = False
            if key.value not in self.tensor_arguments:
                is_tangent = all(
                    name.value in self.outputs and name.value not in self.schema.by_name
                    for name in names
                )
                if not is_tangent and not self.are_arguments(names, value):
                    continue
            for name in names:
                target = self.outputs[name.value] if is_tangent else name.value
                if (first := seen.setdefault(target, name)) is not name:
                    self.reader.report(
                        "duplicate-formula",
                        f"`{name.value}` has two formulas",
                        name.span,
                        labels=(Label(first.span, "the first is here"),),
                    )
            formula = self.reader.formula(value, key)
            is_auto = formula.keyword == "auto" and "auto" not in taken
            definition = Definition(names, formula, is_auto)
            if is_tangent:
                tangents.append(definition)
            elif formula.keyword == "non_differentiable":
                non_differentiable += names
            else:
                gradients.append(definition)
        return Derivatives(
            dispatch_key, tuple(gradients), tuple(tangents), tuple(non_differentiable)
        )

    def are_arguments(self, names: tuple[Word, ...], formula: yaml.Node) -> bool:
        allows_any_type = str(formula.value).strip() == "non_differentiable"
        num_earlier = len(self.reader.diagnostics)
        for name in names:
            argument = self.schema.by_name.get(name.value)
            if argument is None and name.value in self.outputs:
                if any(other.value in self.schema.by_name for other in names):
                    message = f"`{name.value}` is an output, in a key of arguments"
                    self.reader.report("unknown-key", message, name.span)
            elif argument is None:
                known = [*self.schema.by_name, *self.outputs, *_OPTIONS, "dispatch"]
                self.reader.report_unknown_key(name, self.owner, known)
            elif not allows_any_type and argument.type.base in _NO_TENSORS:
                message = (
                    f"`{name.value}` has type `{argument.type}`, so it has no gradient"
                )
                help = "remove the key, or make the argument a `Tensor`"
                self.reader.report("non-tensor-formula", message, name.span, help)
        return len(self.reader.diagnostics) == num_earlier

    def output_differentiability(
        self, node: yaml.Node, key: Text
    ) -> tuple[bool | Formula, ...] | None:
        items = self.reader.items(node)
        num_outputs = len(set(self.outputs.values()))
        if len(items) != num_outputs:
            self.reader.report(
                "output-differentiability-length",
                f"`output_differentiability` has {count(len(items), 'value')}, "
                f"and {self.owner} has {count(num_outputs, 'output')}",
                node if items else key.span,
                "give one value for each output",
            )
            return None
        if num_outputs == 1 and self.reader.boolean_of(items[0]) is None:
            return (self.reader.formula(items[0], key),)
        what = "each value of `output_differentiability`"
        return tuple(self.reader.boolean(item, what) for item in items)

    def formula(self, node: yaml.Node, key: Text) -> Formula:
        return self.reader.formula(node, key)

    def lets(self, node: yaml.Node, _: Text) -> tuple[Definition, ...]:
        lets = []
        taken = {name for name in self.outputs if not name.endswith("_return")}
        taken |= {item.name for item in (*self.schema.arguments, *self.schema.returns)}
        for key, value in self.reader.mapping(node, "`let`").values():
            names = self.reader.words(key)
            for name in names:
                if not _IDENTIFIER.fullmatch(name.value):
                    message = f"{quote(name.value)} is not a name"
                    self.reader.report("invalid-spec", message, name.span)
                elif name.value in taken:
                    message = f"`{name.value}` already has a meaning in {self.owner}"
                    self.reader.report("duplicate-key", message, name.span)
                taken.add(name.value)
            lets.append(Definition(names, self.reader.formula(value, key)))
        return tuple(lets)

    def known_words(
        self, node: yaml.Node, key: Text, known: Collection[str], what: str
    ) -> tuple[Word, ...]:
        words = self.reader.word_list(node, f"each name in `{key.value}`")
        for word in words:
            if word.value not in known:
                self.reader.report_unknown_key(word, f"{what} of {self.owner}", known)
        return tuple(word for word in words if word.value in known)

    def hidden(self, node: yaml.Node, key: Text) -> tuple[Word, ...]:
        known = self.outputs if self.schema.returns else ()
        return self.known_words(node, key, known, "the returns")

    def let_words(self, node: yaml.Node, key: Text) -> tuple[Word, ...]:
        return self.known_words(node, key, self.let_names, "the `let` values")

    def derive(self, node: yaml.Node, _: Text) -> Text | bool | None:
        return read_derive(self.reader, node)

    def unaliased(self, node: yaml.Node, key: Text) -> tuple[Word, ...]:
        # A copy of an argument would take a write, or a view, meant for the original.
        known = [
            argument.name
            for argument in self.schema.arguments
            if argument.type.has_tensors and not argument.alias
        ]
        known += ["grad", "grads", "grad_output"]
        known += [f"grad_{name}" for name in self.outputs]
        if key.value == "consumes":
            known += [name for name in self.outputs if name not in self.schema.by_name]
        return self.known_words(node, key, known, "the gradients or unaliased tensors")

    def autocast(self, node: yaml.Node, _: Text) -> str | None:
        text = self.reader.text(node, "`autocast`")
        dtype = dtype_named(text.value) if text else None
        if text and dtype not in _FLOATING_DTYPES:
            message = f"{quote(text.value)} is not a dtype that autocast can cast to"
            self.reader.report("invalid-spec", message, node, _DTYPES_HELP)
            return None
        return dtype

    def dtypes(self, node: yaml.Node, key: Text) -> tuple[str, ...]:
        if not self.reader.items(node):
            help = "list some, or remove the key if the op takes every dtype"
            self.reader.report("invalid-spec", "`dtypes` is empty", key.span, help)
        dtypes = []
        for word in self.reader.word_list(node, "each value of `dtypes`"):
            dtype = dtype_named(word.value)
            if dtype and dtype in _FLOATING_DTYPES:
                dtypes.append(dtype)
            else:
                message = f"{quote(word.value)} is not valid in `dtypes`"
                self.reader.report("invalid-spec", message, word.span, _DTYPES_HELP)
        return tuple(dict.fromkeys(dtypes))

    def domain(self, node: yaml.Node, _: Text) -> tuple[Definition, ...]:
        owner = f"the arguments of {self.owner}"
        fields = self.reader.known_fields(node, "`domain`", self.schema.by_name, owner)
        return tuple(
            Definition((word,), self.formula(value, word.text))
            for word, value in fields
        )

    def shapes(self, node: yaml.Node, key: Text) -> tuple[DeclaredCall, ...]:
        return read_shapes(self.reader, self.schema, node, key)

    def flag(self, node: yaml.Node, key: Text) -> bool:
        return self.reader.boolean(node, f"`{key.value}`")

    def doc(self, node: yaml.Node, _: Text) -> str | None:
        text = self.reader.text(node, "`doc`")
        return text.value.strip() if text else None

    def python_target(self, node: yaml.Node) -> Text | None:
        if isinstance(node, yaml.ScalarNode) and re.fullmatch(
            PYTHON_TARGET, node.value
        ):
            return self.reader.text(node, "`module:function`")
        return None

    def reference(self, node: yaml.Node, key: Text) -> Text | Formula:
        return self.python_target(node) or self.reader.formula(node, key)

    def samples(self, node: yaml.Node, _: Text) -> Text | tuple[Sample, ...]:
        return self.python_target(node) or tuple(
            self.sample(item) for item in self.reader.items(node)
        )

    def sample(self, node: yaml.Node) -> Sample:
        arguments, known = [], self.schema.by_name
        for word, value in self.reader.known_fields(
            node, "a sample", known, self.owner
        ):
            is_text = known[word.value].type.base == types.STR
            arguments.append((word, self.sample_value(value, word.text, is_text)))
        return Sample(self.reader.span(node), tuple(arguments))

    def sample_value(self, node: yaml.Node, key: Text, is_text: bool) -> object:
        if isinstance(node, yaml.SequenceNode):
            return tuple(self.sample_value(item, key, is_text) for item in node.value)
        if node.tag == NULL:
            return None
        if is_text and isinstance(node, yaml.ScalarNode):
            return node.value
        return self.reader.formula(node, key)


# Each key's attribute of `Op`, and its reader.
_OPTIONS = {
    "output_differentiability": (
        "output_differentiability",
        _EntryReader.output_differentiability,
    ),
    "forward": ("forward", _EntryReader.formula),
    "let": ("lets", _EntryReader.lets),
    "save": ("saves", _EntryReader.let_words),
    "recompute": ("recomputes", _EntryReader.let_words),
    "derive": ("derives", _EntryReader.derive),
    "hidden": ("hidden", _EntryReader.hidden),
    "contiguous": ("contiguous", _EntryReader.unaliased),
    "autocast": ("autocast", _EntryReader.autocast),
    "cast_back": ("casts_back", _EntryReader.flag),
    "consumes": ("consumes", _EntryReader.unaliased),
    "complex": ("supports_complex", _EntryReader.flag),
    "dtypes": ("dtypes", _EntryReader.dtypes),
    "domain": ("domain", _EntryReader.domain),
    "shapes": ("shapes", _EntryReader.shapes),
    "samples": ("samples", _EntryReader.samples),
    "reference": ("reference", _EntryReader.reference),
    "doc": ("doc", _EntryReader.doc),
}
