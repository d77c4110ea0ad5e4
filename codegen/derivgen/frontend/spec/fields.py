"""Reads YAML nodes as the values that a spec expects, and reports those that are not."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from keyword import kwlist

import yaml

from derivgen.diagnostics import Diagnostic, Label, TextError, quote, suggest
from derivgen.frontend.formula.blocks import parse_text
from derivgen.frontend.formula.lexer import UNCLOSED_STRING
from derivgen.frontend.spec.document import Document
from derivgen.frontend.spec.loader import MERGE, NULL, LimitError
from derivgen.ir.schema import Schema, parse_schema
from derivgen.ir.spec import Formula, Word
from derivgen.limits import MAX_READING_ERRORS, MAX_SCHEMA_LENGTH
from derivgen.source import Span, Text

Fields = dict[str, tuple[Text, yaml.Node]]

_PYTHON_NAME = rf"(?!(?:{'|'.join(kwlist)})\b)[A-Za-z_][A-Za-z0-9_]*"
_PYTHON_PATH = rf"{_PYTHON_NAME}(?:\.{_PYTHON_NAME})*"
PYTHON_TARGET = rf"{_PYTHON_PATH}:{_PYTHON_PATH}"
_WORD = re.compile(r"[^,\s](?:[^,]*[^,\s])?")
# YAML drops a leading `!` as a tag, which would turn `! mask` into `mask`.
_TAG = re.compile(r"(?:&\S+\s+)?!(?!!str\s)")
_OP_NAME = re.compile(r"\s*(?:\w+::)?([\w.]{1,200})")
_COMMENT = re.compile(r"[ \t]+#")


class FieldReader:
    def __init__(self, document: Document) -> None:
        self.source = document.source
        self.diagnostics = list(document.diagnostics)
        self.broken_entries = document.broken_entries
        self.entry: yaml.Node | None = None  # What is reported is attributed to it.

    def span(self, node: yaml.Node) -> Span:
        return Span(self.source, node.start_mark.index, node.end_mark.index)

    def report(
        self,
        rule: str,
        message: str,
        place: yaml.Node | Span,
        help: str | None = None,
        labels: tuple[Label, ...] = (),
    ) -> None:
        span = place if isinstance(place, Span) else self.span(place)
        if len(self.diagnostics) == MAX_READING_ERRORS:
            message = f"reading stops after {MAX_READING_ERRORS:,} errors"
            raise LimitError(message, span.start)
        op = entry_name(self.entry)
        diagnostic = Diagnostic(rule, message, span, op, help=help, labels=labels)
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
            if key_node.tag == MERGE:
                for base in reversed(self.items(value)):
                    merged |= self.mapping(base, "the value of `<<`")
            elif key := self.text(key_node, "a key"):
                if key.value in fields:
                    first = Label(fields[key.value][0].span, "first given here")
                    message = f"{quote(key.value)} is given twice"
                    self.report("duplicate-key", message, key.span, labels=(first,))
                else:
                    fields[key.value] = (key, value)
        return merged | fields

    def known_fields(
        self, node: yaml.Node, what: str, known: Collection[str], owner: str
    ) -> Iterator[tuple[Word, yaml.Node]]:
        """The keys of `node` that are `known`. The others are reported."""
        for name, (key, value) in self.mapping(node, what).items():
            if name in known:
                yield Word(name, key), value
            else:
                self.report_unknown_key(Word(name, key), owner, known)

    def items(self, node: yaml.Node) -> list[yaml.Node]:
        """Wherever a list is expected, a single value will do."""
        if isinstance(node, yaml.SequenceNode):
            return list(node.value)
        return [] if node.tag == NULL else [node]

    def text(self, node: yaml.Node, what: str) -> Text | None:
        if isinstance(node, yaml.ScalarNode):
            start, end = node.start_mark.index, node.end_mark.index
            return Text(node.value, self.source, start, end, node.style or "")
        self.report("invalid-spec", f"{what} must be text", node)
        return None

    def matching(
        self, node: yaml.Node, what: str, pattern: str, example: str
    ) -> str | None:
        """Text that goes into generated code as it is, and so must be only a name."""
        text = self.text(node, what)
        if text and not re.fullmatch(pattern, text.value):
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
        if len(text.value) > MAX_SCHEMA_LENGTH:
            message = (
                f"a list of names may have at most {MAX_SCHEMA_LENGTH:,} characters"
            )
            raise LimitError(message, text.start)
        matches = _WORD.finditer(text.value)
        words = tuple(Word(match[0], text, match.start()) for match in matches)
        return words or (Word(text.value, text),)

    def word_list(self, node: yaml.Node, what: str) -> tuple[Word, ...]:
        texts = [self.text(item, what) for item in self.items(node)]
        return tuple(word for text in texts if text for word in self.words(text))

    def formula(self, node: yaml.Node, key: Text) -> Formula:
        if not isinstance(node, yaml.ScalarNode):
            kind = "list" if isinstance(node, yaml.SequenceNode) else "mapping"
            message = f"YAML reads the formula of {quote(key.value)} as a {kind}"
            self.report("invalid-spec", message, node, "put the formula in quotes")
            return Formula(Text("", *self.span(node)), None)
        text = Text(node.value, *self.span(node), node.style or "")
        if _TAG.match(self.source.text, text.start, text.end):
            message = "YAML reads the `!` that starts this formula as a tag"
            self.report("invalid-spec", message, node, "put the formula in quotes")
        elif not text.value.strip():
            message = f"the formula of {quote(key.value)} is empty"
            help = "write a formula, or `non_differentiable`"
            self.report("empty-formula", message, key.span, help)
        else:
            try:
                return Formula(text, parse_text(text.value, text.style == "|"))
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
        if not (text := self.text(fields["name"][1], "`name`")):
            return None
        try:
            return parse_schema(text.value), text
        except TextError as error:
            self._report_in(text, error)
            return None

    def is_broken(self, entry: yaml.Node) -> bool:
        """True if only the entry's name was read, since the rest is not valid YAML."""
        return entry.start_mark.index in self.broken_entries

    def _report_in(self, text: Text, error: TextError) -> None:
        span = text.locate(error.start, error.end)
        help = error.help
        is_cut_short = error.message == UNCLOSED_STRING or not text.value[error.start :]
        is_before_comment = _COMMENT.match(self.source.text, text.end)
        if is_cut_short and is_before_comment and not text.style:
            help = "YAML ends a value at ` #`: if that is no comment, quote the value"
        self.report(error.rule, error.message, span, help)


@lru_cache(maxsize=1)
def entry_name(entry: yaml.Node | None) -> str | None:
    """Even of an entry whose schema is broken."""
    for key, value in entry.value if isinstance(entry, yaml.MappingNode) else ():
        if key.value == "name" and isinstance(value, yaml.ScalarNode):
            name = _OP_NAME.match(value.value)
            return name[1] if name else None
    return None
