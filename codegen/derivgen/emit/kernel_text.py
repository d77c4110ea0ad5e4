"""What the printers of kernels and of their hosts share, in either language."""

import keyword
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from derivgen.emit.names import CPP_KEYWORDS
from derivgen.kernel.ir import (
    HOST_KINDS,
    KINDS,
    LEADING,
    Axis,
    Counter,
    Expr,
    Load,
    Op,
    Reduce,
    Scan,
    Size,
    Symbol,
    Term,
    from_terms,
    terms_of,
)

# Precedence, loosest first.
ANY, OR, AND, NOT, BITS, COMPARE, SUM, PRODUCT, UNARY, ATOM = range(10)
INFIX = {
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
}
SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_NOUNS = {"mul": "product", "add": "total", "sub": "difference", "div": "quotient"}
_NOUNS |= {"neg": "negated", "sum": "total", "max": "peak", "where": "chosen"}
_NOUNS |= {"checked": "index", "floor_divide": "quotient", "promote": "promoted"}
_NOUNS |= dict.fromkeys(
    (*SIGNS, "is_zero", "is_nonnegative", "and", "or", "not"), "holds"
)
# Of these, the argument's own name says enough.
_READERS = ("number", "scalar", "flag", "integer")


class Text(NamedTuple):
    text: str
    level: int = ATOM

    def at(self, level: int) -> str:
        return f"({self.text})" if self.level < level else self.text


def infix(sign: str, level: int, left: Text, right: Text) -> Text:
    return Text(f"{left.at(level)} {sign} {right.at(level + 1)}", level)


def called(name: str, operands: Iterable[Text]) -> Text:
    return Text(f"{name}({', '.join(item.text for item in operands)})")


def polynomial(size: Size, atom: Callable[[Expr], Text]) -> Text:
    terms = sorted(terms_of(size).items(), key=lambda term: term[1] < 0)
    text, level = "", ATOM
    for monomial, factor in terms:
        atoms = sorted(monomial, key=lambda item: item.is_uniform)
        parts = [str(abs(factor))] * (abs(factor) != 1 or not atoms)
        parts += (atom(item).at(UNARY) for item in atoms)
        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        level = min(
            level, SUM if text else PRODUCT if parts[1:] else UNARY if sign else ATOM
        )
        text += sign + " * ".join(parts)
    return Text(text or "0", level)


def sides(size: Size) -> tuple[Size, Size]:
    """Two sums whose difference it is, for a comparison with zero."""
    positive = from_terms({at: by for at, by in terms_of(size).items() if by > 0})
    return positive, positive - size


def noun(expression: Term, labels: Mapping[Expr, str]) -> str:
    match expression:
        case Symbol(name=name):
            return re.sub(r"#\w*", "", name)
        case Axis(extent=Symbol(name=name)) if name != LEADING.name:
            return (
                "column"
                if name == "columns"
                else f"{noun(expression.extent, labels).lower()}_index"
            )
        case Counter(name=name):
            return name
        case Axis(extent=extent):
            return "row" if extent is LEADING else "index"
        case _ if expression in labels:
            return labels[expression]
        case Load(buffer=buffer):
            return f"{noun(buffer.handle, labels)}_value"
        case Scan():
            return "running"
        case Reduce(combiner=name):
            return _NOUNS[name]
        case Op(name=name, operands=[Symbol() as owner, *rest]) if name in HOST_KINDS:
            place = "".join(f"_{-at}" for at in rest if type(at) is int and at < -1)
            suffix = "value" if name in _READERS else name
            return f"{noun(owner, labels)}_{suffix}{place}"
        case Op(name="real", operands=[Expr()]) if expression.is_uniform:
            return "count"
        case Op(name=name):
            return _NOUNS.get(name, name)
    return "size"


class Identifiers:
    """Names that are valid in both languages, and hide nothing that the code calls."""

    def __init__(self, reserved: Collection[str], labels: Mapping[Expr, str]) -> None:
        self.labels = labels
        self._taken = {*reserved, *CPP_KEYWORDS, *keyword.kwlist, *KINDS, *HOST_KINDS}
        self._reserved = frozenset(self._taken)

    def new(self, stem: Expr | str | Term) -> str:
        text = noun(stem, self.labels) if isinstance(stem, Expr) else str(stem)
        text = re.sub("_+", "_", text).strip("_") if text.isascii() else ""
        # A name in capitals may be a macro, as `I` and `NAN` are.
        text = f"size_{text.lower()}" if text[:1].isupper() else text
        if not text.isidentifier() or text in self._reserved:
            text = f"{text if text.isidentifier() else 'some'}_value"
        name, number = text, 1
        while name in self._taken:
            number += 1
            name = f"{text}{'_' * text[-1].isdigit()}{number}"
        self._taken.add(name)
        return name
