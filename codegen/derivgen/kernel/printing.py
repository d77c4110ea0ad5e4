"""The kernel IR as text, for `explain --graph` and for tests."""

import re
from collections.abc import Iterator

from derivgen.kernel.ir import (
    Counter,
    Expr,
    Load,
    Op,
    Polynomial,
    Reduce,
    Scan,
    Store,
    Symbol,
    Term,
    operands_of,
)
from derivgen.kernel.loops import Begin, Block, Kernel, Let, Loop, Stage, Update

_AXES = "ijklmnpqrs"
_COMBINERS = {None: "=", "sum": "+=", "max": "max="}


def plain_name(symbol: Symbol) -> str:
    """What follows a `#` only tells symbols apart. Temporaries keep their numbers."""
    return re.sub(r"#(?:(\d+)t|\w*)", r"\1", symbol.name)


def text_of(term: Term, names: dict[Expr, str] | None = None) -> str:
    def of(part: Term) -> str:
        return text_of(part, names)

    if not isinstance(term, Expr):
        return str(term)
    if names and term in names:
        return names[term]
    match term:
        case Symbol():
            return plain_name(term)
        case Polynomial():
            products = (
                " * ".join(
                    [str(factor)] * (factor != 1 or not atoms) + list(map(of, atoms))
                )
                for atoms, factor in term.terms.items()
            )
            return " + ".join(products).replace("+ -1 * ", "- ").replace("+ -", "- ")
        case Load():
            mask = "" if term.mask is True else f" if {of(term.mask)}"
            return f"{of(term.buffer.handle)}[{of(term.offset)}{mask}]"
        case Op(name="stride", operands=[owner, int(dim)]):
            return f"{of(owner)}.{-dim}"
        case Op(name="rounded" | "number" | "real", operands=[inner, *_]):
            return (
                f"rounded({of(inner)})" if operands_of(term, "rounded") else of(inner)
            )
        case Op():
            return f"{term.name}({', '.join(map(of, term.operands))})"
    return f"<{type(term).__name__}>"


def kernel_lines(kernel: Kernel) -> list[str]:
    """`x.2` is the stride of `x` along its second last dimension."""
    return list(_Printer(kernel).lines(kernel.body, ""))


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names: dict[Expr, str] = {}
        self._axes: dict[Expr, str] = {}
        self._values: dict[Expr, str] = {}

    def _text(self, term: Term) -> str:
        return text_of(term, self.names)

    def _name(self, value: Expr) -> str:
        self.names[value] = self._values.setdefault(value, f"%{len(self._values)}")
        return self.names[value]

    def lines(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block:
            match statement:
                case Loop():
                    yield from self._loop(statement, indent)
                case Begin(reduction):
                    yield f"{indent}{self._name(reduction)} = {reduction.combiner}"
                case Update(reduction):
                    is_scan = isinstance(reduction, Scan)
                    sign = "next" if is_scan else _COMBINERS[reduction.combiner]
                    yield f"{indent}{self.names[reduction]} {sign} {self._text(reduction.body)}"
                case Let(value) if not isinstance(value, Reduce):
                    text = self._text(value)
                    yield f"{indent}{self._name(value)} = {text}"
                case Stage(value, slot, True):
                    yield f"{indent}{self._name(value)} = staged {slot}"
                case Stage(value, slot, False):
                    yield f"{indent}stage {slot} = {self._text(value)}"
                case Store(buffer, offset, value, _, combiner):
                    target = f"{self._text(buffer.handle)}[{self._text(offset)}]"
                    yield f"{indent}{target} {_COMBINERS[combiner]} {self._text(value)}"

    def _loop(self, loop: Loop, indent: str) -> Iterator[str]:
        number = len(self._axes)
        name = self._axes.setdefault(loop.axis, _AXES[number % len(_AXES)])
        words = ["parallel"] * (loop in self.kernel.parallel) + [
            "vector"
        ] * loop.is_vector
        words += ["merged"] * (
            loop.extent is not loop.axis.extent and loop.extent != loop.axis.extent
        )
        bounds = f"{name} < {self._text(loop.axis.extent)}"
        if isinstance(loop.axis, Counter):
            name, words = loop.axis.name, ["parallel"] * (loop in self.kernel.parallel)
            start = f"{self._text(loop.start)} <= " * (loop.start != 0)
            bounds = (
                f"{start}{name} < {self._text(loop.extent)}"
                + ", reversed" * loop.is_reversed
            )
        yield f"{indent}{' '.join([*words, 'for'])} {bounds}:"
        outer, self.names = self.names, self.names | {loop.axis: name}
        yield from self.lines(loop.body, f"{indent}  ")
        self.names = outer
