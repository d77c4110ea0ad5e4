"""Composes YAML nodes with PyYAML's C loader, within the limits."""

import re
from typing import Any, NamedTuple

import yaml

from derivgen.errors import UsageError
from derivgen.limits import MAX_FILE_SIZE, MAX_YAML_DEPTH, MAX_YAML_NODES

if not yaml.__with_libyaml__:
    raise UsageError(
        "this PyYAML was built without libyaml, which derivgen needs: "
        "run `pip install --force-reinstall --only-binary :all: PyYAML`"
    )

NULL = "tag:yaml.org,2002:null"
MERGE = "tag:yaml.org,2002:merge"

_TAGS = dict.fromkeys(("", "~", "null", "Null", "NULL"), NULL) | {"<<": MERGE}
_ANCHOR = re.compile(r"&[^\s&]")
_TOO_DEEP = f"YAML may nest at most {MAX_YAML_DEPTH} levels deep"
_TOO_MANY = f"a file may have at most {MAX_YAML_NODES:,} keys and values"


class LimitError(Exception):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset


def compose(text: str) -> list[yaml.Node]:
    """The documents that are not empty. Raises `yaml.YAMLError` or `LimitError`."""
    try:
        roots = [root for root in yaml.compose_all(text, _Loader) if root.tag != NULL]
    except yaml.scanner.ScannerError as error:
        # The scanner reads ahead, and so can meet its own limit first.
        if error.problem_mark and "maximum nesting depth" in str(error.problem):
            raise LimitError(_TOO_DEEP, error.problem_mark.index) from None
        raise
    # Without an anchor there is no alias, and the loader has counted everything.
    for root in roots if _ANCHOR.search(text) else ():
        if not isinstance(root, yaml.ScalarNode):
            _measure(root, {})
    return roots


class _Loader(yaml.CSafeLoader):
    """The C loader calls these methods for each node, which lets it be stopped early."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0
        self.num_nodes = 0

    def descend_resolver(self, parent: yaml.Node | None, index: object) -> None:
        self.depth += 1
        self.num_nodes += 1
        if self.depth > MAX_YAML_DEPTH or self.num_nodes > MAX_YAML_NODES:
            message = _TOO_DEEP if self.depth > MAX_YAML_DEPTH else _TOO_MANY
            raise LimitError(message, parent.start_mark.index if parent else 0)

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def resolve(self, kind: object, value: Any, implicit: Any) -> str:
        # A spec's keys decide what each scalar means, so YAML need not guess at types.
        return _TAGS[value] if value in _TAGS and implicit[0] else ""


class _Size(NamedTuple):
    num_nodes: int
    num_characters: int
    depth: int


def _measure(node: yaml.Node, sizes: dict[int, _Size | None]) -> _Size:
    """The size of a list or a mapping with its aliases written out, which it checks."""
    offset = node.start_mark.index
    if id(node) in sizes:
        if size := sizes[id(node)]:
            return size
        raise LimitError("an alias refers to the value that holds it", offset)
    # An anchor comes before its aliases, so this recurses no deeper than the text nests.
    sizes[id(node)] = None
    children = node.value
    if isinstance(node, yaml.MappingNode):
        children = [child for pair in children for child in pair]
    num_nodes, num_characters, depth = 1 + len(children), 0, 1
    for child in children:
        if type(child) is yaml.ScalarNode:
            num_characters += len(child.value)
        else:
            size = _measure(child, sizes)
            num_nodes += size.num_nodes - 1
            num_characters += size.num_characters
            depth = max(depth, size.depth + 1)
    if depth > MAX_YAML_DEPTH:
        raise LimitError(f"{_TOO_DEEP}, with its aliases written out", offset)
    if num_nodes > MAX_YAML_NODES:
        raise LimitError(f"{_TOO_MANY}, with its aliases written out", offset)
    if num_characters > MAX_FILE_SIZE:
        message = f"aliases may expand a file to at most {MAX_FILE_SIZE:,} characters"
        raise LimitError(message, offset)
    size = sizes[id(node)] = _Size(num_nodes, num_characters, depth)
    return size
