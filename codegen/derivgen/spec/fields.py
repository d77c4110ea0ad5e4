"""Reads YAML nodes as the values that a spec expects, and reports those that are not."""

from __future__ import annotations

import re
from collections.abc import Iterable

import yaml

from derivgen.diagnostics import Diagnostic, Label, TextError, quote, suggest
from derivgen.formula.parser import parse_formula
from derivgen.source import Source, Span, Text
from derivgen.spec.document import span_of, text_of
from derivgen.spec.model import Formula, Word
from derivgen.spec.schema import Schema, parse_schema

Fields = dict[str, tuple[Text, yaml.Node]]

PYTHON_TARGET = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*(\.[^\W\d]\w*)*")
_WORD = re.compile(r"[^,\s](?:[^,]*[^,\s])?")
_TAG = "tag:yaml.org,2002:"


class FieldReader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.diagnostics: list[Diagnostic] = []
        self.op: str | None = None  # The entry being read.

    def report(
        self,
        rule: str,
        message: str,
        place: yaml.Node | Span,
        help: str | None = None,
        labels: tuple[Label, ...] = (),
    ) -> None:
        span = place if isinstance(place, Span) else span_of(self.source, place)
        diagnostic = Diagnostic(rule, message, span, self.op, help=help, labels=labels)
        self.diagnostics.append(diagnostic)

    def report_unknown_key(self, key: Word, owner: str, known: Iterable[str]) -> None:
        message = f"{quote(key.value)} names nothing in {owner}"
        self.report("unknown-key", message, key.span, suggest(key.value, known))

    def mapping(self, node: yaml.Node, what: str) -> Fields:
        """The keys of `node`, with those that `<<` merges in."""
        if not isinstance(node, yaml.MappingNode):
            self.report("invalid-spec", f"{what} must be a mapping", node)
            return {}
        fields: Fields = {}
        merged: Fields = {}
        for key_node, value in node.value:
            if key_node.tag == _TAG + "merge":
                for base in reversed(self.items(value)):
                    merged |= self.mapping(base, "the value of `<<`")
            elif key := self.text(key_node, "a key"):
                if key.value in fields:
                    first = Label(fields[key.value][0].span, "first given here")
                    message = f"{quote(key.value)} is given twice"
                    self.report("duplicate-key", message, key.span, labels=(first,))
                else:
                    fields[key.value] = (key, value)
        return merged | fields if merged else fields

    def items(self, node: yaml.Node) -> list[yaml.Node]:
        """Wherever a list is expected, a single value will do."""
        if isinstance(node, yaml.SequenceNode):
            return list(node.value)
        return [] if node.tag == _TAG + "null" else [node]

    def text(self, node: yaml.Node, what: str) -> Text | None:
        if isinstance(node, yaml.ScalarNode):
            return text_of(self.source, node)
        self.report("invalid-spec", f"{what} must be text", node)
        return None

    def matching(
        self, node: yaml.Node, what: str, pattern: re.Pattern[str], example: str
    ) -> str | None:
        """Text that goes into generated code as it is, and so must be only a name."""
        text = self.text(node, what)
        if text and not pattern.fullmatch(text.value):
            message = f"{quote(text.value)} is not valid as {what}"
            self.report("invalid-spec", message, node, f"write one like `{example}`")
            return None
        return text.value if text else None

    def boolean_of(self, node: yaml.Node) -> bool | None:
        if not isinstance(node, yaml.ScalarNode):
            return None
        return yaml.SafeLoader.bool_values.get(node.value.lower())

    def boolean(self, node: yaml.Node, what: str) -> bool:
        value = self.boolean_of(node)
        if value is None:
            self.report("invalid-spec", f"{what} must be `true` or `false`", node)
        return bool(value)

    def words(self, text: Text) -> tuple[Word, ...]:
        """The names in `a, b`."""
        matches = _WORD.finditer(text.value)
        words = tuple(Word(match[0], text, match.start()) for match in matches)
        return words or (Word(text.value, text),)

    def word_list(self, node: yaml.Node, what: str) -> tuple[Word, ...]:
        texts = [self.text(item, what) for item in self.items(node)]
        return tuple(word for text in texts if text for word in self.words(text))

    def formula(self, node: yaml.Node, key: Text) -> Formula:
        if not isinstance(node, yaml.ScalarNode):
            message = f"YAML reads the formula of {quote(key.value)} as a {node.id}"
            self.report("invalid-spec", message, node, "put the formula in quotes")
            return Formula(Text("", span_of(self.source, node)), None)
        text = text_of(self.source, node)
        if node.tag.startswith("!"):
            message = "YAML reads the `!` that starts this formula as a tag"
            self.report("invalid-spec", message, node, "put the formula in quotes")
        elif not text.value.strip():
            message = f"the formula of {quote(key.value)} is empty"
            help = "write a formula, or `non_differentiable`"
            self.report("empty-formula", message, key.span, help)
        else:
            try:
                return Formula(text, parse_formula(text.value, text.style == "|"))
            except TextError as error:
                self._report_in(text, error)
        return Formula(text, None)

    def schema(self, fields: Fields, owner: yaml.Node) -> tuple[Schema, Text] | None:
        """The `name` of an entry or a helper."""
        if "name" not in fields:
            if isinstance(owner, yaml.MappingNode):
                help = "begin it with `- name: scale(Tensor input) -> Tensor`"
                self.report("invalid-spec", "this entry has no `name`", owner, help)
            return None
        text = self.text(fields["name"][1], "`name`")
        try:
            return (parse_schema(text.value), text) if text else None
        except TextError as error:
            assert text
            self._report_in(text, error)
            return None

    def name_entry(self, node: yaml.Node) -> None:
        """Attributes what is reported next to the entry `node`, even a broken one."""
        self.op = None
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == "name" and isinstance(value, yaml.ScalarNode):
                name = re.match(r"\s*(?:\w+::)?([\w.]{1,200})", value.value)
                self.op = name[1] if name else None
                return

    def _report_in(self, text: Text, error: TextError) -> None:
        span = text.locate(error.start, error.end)
        self.report(error.rule, error.message, span, error.help)
