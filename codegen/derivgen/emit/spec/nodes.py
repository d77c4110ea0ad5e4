"""One entry as YAML nodes, so that what is not changed keeps its spelling."""

import re
from collections.abc import Sequence
from textwrap import indent

import yaml

from derivgen.ir.spec import DEFAULT_KEY, Op

_WAIVER = re.compile(r"#\s*derivgen:\s*ignore\[[^\]]*\]")
_TAG = "tag:yaml.org,2002:"
_WIDTH = 88


def _scalar(text: str) -> yaml.ScalarNode:
    is_long = len(text) > _WIDTH - 20
    # As YAML would read it bare, so that it needs no quotes to stay a string.
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    if "\n" in text:
        return yaml.ScalarNode(tag, f"{text}\n", style="|")
    return yaml.ScalarNode(tag, text, style=">" if is_long else None)


def _entry_in(root: yaml.Node, name: str) -> yaml.MappingNode:
    pending = [root]
    for node in pending:
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            if any(
                key.value == "name" and value.value == name for key, value in node.value
            ):
                return node
            pending += (value for key, value in node.value if key.value != "helpers")
    raise LookupError(name)


def _child(mapping: yaml.Node, key: str) -> yaml.Node | None:
    return next((value for own, value in mapping.value if own.value == key), None)


class EntryText:
    def __init__(self, op: Op) -> None:
        text = op.span.source.text
        self.node = _entry_in(yaml.compose(text, yaml.CSafeLoader), op.name_text.value)  # type: ignore[arg-type]
        self.node.flow_style = False
        self.margin = " " * max(self.node.start_mark.column - 2, 0)
        # YAML's nodes have no comments, and above an entry these hold for all of it.
        lines = text.split("\n")
        own = lines[max(self.node.start_mark.line - 1, 0) : self.node.end_mark.line]
        while own and own[-1].lstrip().startswith("#"):
            own.pop()
        self.waivers = list(dict.fromkeys(_WAIVER.findall("\n".join(own))))

    def _mapping(self, dispatch_key: str | None) -> yaml.Node:
        dispatch = _child(self.node, "dispatch")
        own = dispatch and dispatch_key and _child(dispatch, dispatch_key)
        assert own or dispatch_key in (None, DEFAULT_KEY)
        return own or self.node

    def remove(self, dispatch_key: str | None, key: str) -> None:
        mapping = self._mapping(dispatch_key)
        mapping.value = [pair for pair in mapping.value if pair[0].value != key]

    def set(self, dispatch_key: str | None, key: str, formula: str) -> None:
        _put(self._mapping(dispatch_key), key, _scalar(formula))

    def set_words(self, key: str, words: Sequence[str]) -> None:
        items = [_scalar(word) for word in words]
        _put(self.node, key, yaml.SequenceNode(f"{_TAG}seq", items, flow_style=True))

    def set_let(self, name: str, formula: str, is_first: bool = False) -> None:
        lets = _child(self.node, "let")
        if not isinstance(lets, yaml.MappingNode):
            self.remove(None, "let")
            lets = yaml.MappingNode(f"{_TAG}map", [])
            keys = [key.value for key, _ in self.node.value]
            place = keys.index("forward") if "forward" in keys else len(keys)
            self.node.value.insert(place, (_scalar("let"), lets))
        lets.flow_style = False
        _put(lets, name, _scalar(formula))
        if is_first:
            lets.value.insert(0, lets.value.pop())

    def text(self) -> str:
        entries = yaml.SequenceNode(f"{_TAG}seq", [self.node])
        body = yaml.serialize(entries, width=_WIDTH, allow_unicode=True)
        return indent("\n".join([*self.waivers, body]), self.margin)


def _put(mapping: yaml.Node, key: str, value: yaml.Node) -> None:
    keys = [own.value for own, _ in mapping.value]
    place = keys.index(key) if key in keys else len(keys)
    mapping.value[place : place + 1] = [(_scalar(key), value)]
