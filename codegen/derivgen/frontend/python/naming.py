"""Gives the op's names their final spelling, so that none hides another.

Until here, `torch@` is a name of the formula language, `weight@3` is one that the reader has
made up, and any other is the user's.
"""

import ast
import keyword
import re
from collections.abc import Collection, Iterator, Sequence

_FIELDS = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}
# What a spec reserves, and the keys of an entry, which an argument's formula would take.
_RESERVED = re.compile(
    r"grads?|grad_input_mask|retain_variables|result\d*|true|false|name|forward|derive|shapes"
)


def plain_name(text: str) -> str:
    """One that a schema takes."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "value"
    return f"value_{name}" if name[0].isdigit() or keyword.iskeyword(name) else name


def names_in(nodes: Sequence[ast.AST]) -> Iterator[str]:
    for part in (part for node in nodes for part in ast.walk(node)):
        if field := _FIELDS.get(type(part)):
            yield getattr(part, field)


def spellings(lines: Sequence[ast.stmt], arguments: Collection[str]) -> dict[str, str]:
    """The op's arguments get the first choice, then the user's other names."""
    used = dict.fromkeys([*arguments, *names_in(lines)])
    chosen = {name: name[:-1] for name in used if name.endswith("@")}
    if "F" in used and "F@" in used:
        chosen |= {"F@": "torch.nn.functional", "torch@": "torch"}
    taken = {*chosen.values()}
    stems = {name.partition("@")[0] for name in arguments}
    own = {name for name in used if "@" not in name}
    for name in sorted(used, key=lambda name: (name not in arguments, "@" in name)):
        if name in chosen:
            continue
        stem = name.partition("@")[0]
        is_tangent = stem.endswith(("_p", "_t")) and stem[:-2] in stems
        is_refused = is_tangent or not stem.isascii() or _RESERVED.fullmatch(stem)
        if name in arguments and is_refused:
            stem = f"{plain_name(stem)}_value"
        stem = plain_name(stem) if "@" in name else stem
        spelling, number = stem, 1
        while spelling in taken or (spelling != stem and spelling in own):
            spelling = f"{stem}{(number := number + 1)}"
        taken.add(chosen.setdefault(name, spelling))
    return chosen


def respelled(node: ast.AST, chosen: dict[str, str]) -> ast.AST:
    """A copy, in which no node stands twice."""
    new = type(node).__new__(type(node))
    for key, value in vars(node).items():
        if isinstance(value, list):
            value = [
                respelled(item, chosen) if isinstance(item, ast.AST) else item
                for item in value
            ]
        elif isinstance(value, ast.AST):
            value = respelled(value, chosen)
        setattr(new, key, chosen[value] if key == _FIELDS.get(type(node)) else value)
    return new
