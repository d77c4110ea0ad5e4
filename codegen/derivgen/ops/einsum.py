"""The rule of `einsum`. It depends on the equation, so no record can hold it."""

import re
from string import ascii_letters

_DOTS = "..."
_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"({_SUBSCRIPTS}(?:,{_SUBSCRIPTS})*)(?:->({_SUBSCRIPTS}))?")


def einsum_rule(equation: str) -> dict[str, str] | None:
    """As a record's `rule`. None if ATen would refuse the equation."""
    match = _EQUATION.fullmatch(equation.replace(" ", ""))
    if not match:
        return None
    inputs, output = match[1].split(","), match[2]
    if output is None:
        once = sorted(item for item in ascii_letters if match[1].count(item) == 1)
        output = _DOTS * (_DOTS in match[1]) + "".join(once)
    gradients = (_gradient(inputs, output, at) for at in range(len(inputs)))
    return {"tensors": f"[{', '.join(gradients)}]"}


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
