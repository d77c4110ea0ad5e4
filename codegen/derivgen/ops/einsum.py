"""The formulas of `einsum`. They depend on the equation, so no record can hold them."""

import re
from string import ascii_letters
from typing import NamedTuple

_DOTS = "..."
_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"({_SUBSCRIPTS}(?:,{_SUBSCRIPTS})*)(?:->({_SUBSCRIPTS}))?")


class _Operand(NamedTuple):
    subscripts: str  # With one dot for an ellipsis.
    formula: str


def einsum_fields(equation: str, may_reorder: bool) -> dict[str, object]:
    """As a record's: a `rule` for up to two operands, or else a `body` that takes two at a time.

    Neither if ATen would refuse the equation.
    """
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if not match:
        return {}
    inputs, output = match[1].split(","), match[2]
    if output is None:
        once = sorted(item for item in ascii_letters if match[1].count(item) == 1)
        output = _DOTS * (_DOTS in match[1]) + "".join(once)
    if len(inputs) > 2:
        return {"body": _body(inputs, output.replace(_DOTS, "."), may_reorder)}
    gradients = (_gradient(inputs, output, at) for at in range(len(inputs)))
    return {"rule": {"tensors": f"[{', '.join(gradients)}]"}}


def _body(inputs: list[str], output: str, may_reorder: bool) -> str:
    operands = [
        _Operand(item.replace(_DOTS, "."), f"tensors[{at}]")
        for at, item in enumerate(inputs)
    ]
    sizes = {
        letter: _size(letter, item)
        for item in operands[::-1]
        for letter in item.subscripts
    }
    # From the left, but with no outer product that can wait.
    while len(operands) > (3 if may_reorder else 1):
        own = {*operands[0].subscripts} - {*output}
        others = range(1, len(operands))
        near = (at for at in others if not own.isdisjoint(operands[at].subscripts))
        operands = _after((0, next(near, 1)), operands, output)
    refusal = 'not_implemented("einsum", "its equation has other operands")'
    cheapest = (
        _cheapest(operands, output, sizes) if may_reorder else operands[0].formula
    )
    return f"({cheapest}) if len(tensors) == {len(inputs)} else {refusal}"


def _size(letter: str, operand: _Operand) -> str:
    subscripts, tensor = operand
    before, _, after = subscripts.partition(".")
    if letter == ".":
        return f"math.prod({tensor}.shape[{len(before)}:{-len(after) or ''}])"
    at = subscripts.index(letter)
    return f"{tensor}.size({at if letter in before else at - len(subscripts)})"


def _after(
    pair: tuple[int, int], operands: list[_Operand], output: str
) -> list[_Operand]:
    """The product of the two at `pair`, and then the others."""
    left, right = (operands[at] for at in pair)
    others = [item for at, item in enumerate(operands) if at not in pair]
    if others:
        later = output + "".join(item.subscripts for item in others)
        letters = dict.fromkeys(left.subscripts + right.subscripts)
        output = "".join(letter for letter in letters if letter in later)
    equation = f"{left.subscripts},{right.subscripts}->{output}".replace(".", _DOTS)
    formula = f'einsum("{equation}", [{left.formula}, {right.formula}])'
    return [_Operand(output, formula), *others]


def _cheapest(operands: list[_Operand], output: str, sizes: dict[str, str]) -> str:
    """Of three. ATen's order is from the left, and another must halve the work to be chosen."""
    orders: list[tuple[list[set[str]], str]] = []
    for pair in (0, 1), (1, 2), (0, 2):
        rest = _after(pair, operands, output)
        steps = [operands[at] for at in pair], rest
        work = [{*first.subscripts, *second.subscripts} for first, second in steps]
        # It cannot if each step of an earlier order is within one of its own.
        if not any(
            all(step <= work[0] or step <= work[1] for step in other)
            for other, _ in orders
        ):
            orders.append((work, _after((0, 1), rest, output)[0].formula))
    shared = set.intersection(*(step for work, _ in orders for step in work))

    def cost(work: list[set[str]]) -> str:
        factors = ([sizes[letter] for letter in sorted(step - shared)] for step in work)
        return f"({' + '.join(' * '.join(item) or '1' for item in factors)})"

    costs = [cost(work) + " * 2" * bool(at) for at, (work, _) in enumerate(orders)]
    formula = orders[-1][1]
    for at in reversed(range(len(orders) - 1)):
        is_least = " and ".join(f"{costs[at]} <= {other}" for other in costs[at + 1 :])
        formula = f"{orders[at][1]} if {is_least} else {formula}"
    return formula


def _gradient(inputs: list[str], output: str, position: int) -> str:
    """An `einsum` in which this operand and the output trade places."""
    operand = f"tensors[{position}]"
    sources = [(output, "grad")] + [
        (subscripts, f"tensors[{at}].conj().to(grad.dtype)")
        for at, subscripts in enumerate(inputs)
        if at != position
    ]
    before, dots, after = inputs[position].partition(_DOTS)
    unused = (item for item in ascii_letters if item not in "".join(inputs))
    letters = ""
    for at, letter in enumerate(before + after):
        # A repeated letter reads a diagonal, and an identity matrix writes one.
        if letter in letters:
            letters += next(unused)
            size = f"{operand}.size({at if at < len(before) else at - len(before + after)})"
            sources.append((letter + letters[-1], f"identity({size}, grad)"))
        else:
            letters += letter
    present = "".join(subscripts for subscripts, _ in sources)
    kept = "".join(letter for letter in letters if letter in present)
    # The dots go first, where the dimensions that this operand lacks can be summed.
    target = dots * (_DOTS in present) + kept
    symbols = [{*item.replace(_DOTS, ".")} for item in inputs]
    if all(
        sum(item in own for own in symbols) < 2 or item in output
        for item in "".join(inputs)
    ):
        # Forward has no matrix product for autocast to narrow, so this must have none.
        others = "".join(item for item in output if item not in kept + ".")
        target = others + _DOTS * (_DOTS in present) + kept
    subscripts, tensors = zip(*sources, strict=True)
    formula = f'einsum("{",".join(subscripts)}->{target}", [{", ".join(tensors)}])'
    # Along a letter that only this operand has, the gradient is the same everywhere.
    for at, letter in reversed(list(enumerate(letters, -len(letters)))):
        if letter not in present:
            formula += f".unsqueeze({at})"
    if not (dots and before):
        return f"as_operand({formula}, {operand}.shape, {operand}.dtype)"
    leading = list(range(len(before)))
    moved = [at - len(letters) for at in leading]
    sizes = f"{operand}.movedim({leading}, {moved}).shape"
    return (
        f"as_operand({formula}, {sizes}, {operand}.dtype).movedim({moved}, {leading})"
    )
