"""Prints a variant's guard and launches as straight-line code. A back end gives the syntax."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from derivgen.emit.kernel_text import (
    AND,
    COMPARE,
    INFIX,
    NOT,
    OR,
    SIGNS,
    UNARY,
    Identifiers,
    Text,
    called,
    infix,
    polynomial,
    sides,
)
from derivgen.kernel.ir import CALL, Expr, Op, Polynomial, Symbol, Term, in_order
from derivgen.kernel.launches import Define, Require
from derivgen.kernel.regions import Region

# These cost nothing, or have no type of their own.
_UNNAMED = """list not dtype size stride rank flag integer number scalar is_present is_zero
    is_nonnegative is_floating has_size access address"""


class HostPrinter:
    """For one function. What several of its `steps` compute is named before the first."""

    AND, OR, NOT, END = "&&", "||", "!", ";"
    UNNAMED = frozenset(_UNNAMED.split())

    def __init__(
        self,
        region: Region,
        steps: Sequence[Define | Require],
        reserved: Collection[str],
    ) -> None:
        self.region, self.steps = region, steps
        self.identifiers = Identifiers([*reserved, CALL.name], {})
        self.names: dict[Expr, str] = {CALL: CALL.name}
        roots = [
            step.value if isinstance(step, Define) else step.condition for step in steps
        ]
        self.expressions = in_order(roots)
        self._uses = Counter(part for item in self.expressions for part in item.parts)
        self._uses.update(root for root in roots if isinstance(root, Expr))

    def lines(self) -> Iterator[str]:
        for position, handle in enumerate(self.region.arguments):
            if handle in self._uses:
                self.names[handle] = self.identifiers.new(handle)
                yield self.argument(self.names[handle], position)
        for step in self.steps:
            root = step.value if isinstance(step, Define) else step.condition
            for item in in_order([root], self.names.__contains__):
                is_shared = (
                    isinstance(item, Op)
                    and item.name not in self.UNNAMED
                    and self._uses[item] > 1
                )
                if is_shared and item not in self.names:
                    yield self._define(item, item)
            if isinstance(step, Define):
                is_read = step.symbol in self._uses
                yield (
                    self._define(step.symbol, root)
                    if is_read
                    else self.text(root).text + self.END
                )
            else:
                yield from self.refusal(
                    self.text(Op("not", step.condition.kind, step.condition))
                )

    def _define(self, target: Expr, value: Term) -> str:
        text = self.text(value)
        self.names[target] = self.identifiers.new(target)
        return self.definition(self.names[target], target, text)

    def text(self, term: Term) -> Text:
        if not isinstance(term, Expr):
            return self.constant(term)
        if term in self.names:
            return Text(self.names[term])
        if isinstance(term, Symbol):
            return Text(term.name)
        if isinstance(term, Polynomial):
            return polynomial(term, self.text)
        assert isinstance(term, Op)
        name, operands = term.name, term.operands
        if name == "not" and operands[0] not in self.names:
            match operands[0]:
                case Op(name="is_zero" | "is_nonnegative" as test, operands=[size]):
                    return self._compared("!=" if test == "is_zero" else "<", size)
                case Op(name="not", operands=[inner]):
                    return self.text(inner)
        if name in ("is_zero", "is_nonnegative"):
            return self._compared("==" if name == "is_zero" else ">=", operands[0])
        return self.operation(name, operands)

    def _compared(self, sign: str, size: Any) -> Text:
        left, right = (self.text(side).at(COMPARE + 1) for side in sides(size))
        return Text(f"{left} {sign} {right}", COMPARE)

    def operation(self, name: str, operands: Sequence[Term]) -> Text:
        texts = list(map(self.text, operands))
        if name in INFIX:
            return infix(*INFIX[name], *texts)
        if name in SIGNS or name == "xor":
            left, right = (item.at(COMPARE + 1) for item in texts)
            return Text(f"{left} {SIGNS.get(name, '!=')} {right}", COMPARE)
        if name in ("and", "or"):
            sign = self.AND if name == "and" else self.OR
            return Text(
                f" {sign} ".join(item.at(NOT) for item in texts),
                AND if name == "and" else OR,
            )
        if name in ("not", "neg"):
            is_not = name == "not"
            return Text(
                (self.NOT if is_not else "-") + texts[0].at(UNARY + 1),
                NOT if is_not else UNARY,
            )
        return called(name, texts)

    def constant(self, value: bool | int | float | str | None) -> Text:
        raise NotImplementedError

    def argument(self, name: str, position: int) -> str:
        raise NotImplementedError

    def definition(self, name: str, target: Expr, value: Text) -> str:
        raise NotImplementedError

    def refusal(self, condition: Text) -> Iterator[str]:
        raise NotImplementedError
