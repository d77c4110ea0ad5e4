"""A seeded spec with every fused primitive, and random formulas made of them."""

import functools
import random

import yaml

from derivgen.emit.cpp.fusion import PRIMITIVES
from derivgen.output.files import locked, write_if_changed
from tests.support.libraries import OUTPUT, load

NUM_RANDOM_OPS = 24
_ON_TRUTHS = ("bitwise_", "logical_")
_TRUTH_POSITIONS = {"where": 0, "masked_fill": 1, "masked_fill_": 1}


def _use(name, form):
    """A call on operands that are calls too, so that there is something to fuse."""
    tensors = iter(["(-first)", "(second * 2)", "(-second)"])
    truths = iter(["(first > second)", "mask"])
    numbers = iter(["0.5", "1.5"])
    operands = []
    for position, kind in enumerate(form):
        is_truth = name.startswith(_ON_TRUTHS) or _TRUTH_POSITIONS.get(name) == position
        operands.append(
            next(numbers if kind == "n" else truths if is_truth else tensors)
        )
    if name == "conj":
        return "-conj(-first)"
    if name == "masked_fill_":
        return "(first * second).masked_fill_(first > 0, 0.5)"
    return f"{name}({', '.join(operands)})"


USES = [_use(name, form) for name, forms in PRIMITIVES.items() for form in forms]
USES += [f"(-first) ** {power}" for power in (0, 1, 2, 3, 4, -1, -2, -0.5, 2.5)]
USES += ["(-first).clamp(min=0.5)", "(-first).clamp(max=0.5)", "-first * (second > 0)"]
# An op has a limit on its returns.
GROUPS = [USES[start : start + 50] for start in range(0, len(USES), 50)]


def _factor(generator, depth):
    """Stays near 1 for inputs near 1, so that rounding stays small."""
    if depth == 0:
        return generator.choice(["first", "second", "first", "result"])
    left, right = (_factor(generator, generator.randrange(depth)) for _ in range(2))
    unary = generator.choice(["sin", "cos", "tanh", "sigmoid", "erf", "atan", "abs"])
    return generator.choice(
        [
            f"({left} + {right})",
            f"({left} - {right} * scale)",
            f"({left} * {right})",
            f"({left} / ({right} ** 2 + 1))",
            f"{left}.{unary}()",
            f"(1.5 - {left})",
            f"where(first > 0.25, {left}, {right})",
            f"maximum({left}, {right})",
            f"({left} if scale > 1 else {right}.{unary}())",
            f"({left} * {right}.sum().tanh())",
            f"({left} * first.unsqueeze(-1).{unary}().mean(-1))",
        ]
    )


def _random_op(number):
    generator = random.Random(number)
    return {
        "name": f"random{number}(Tensor first, Tensor second, float scale) -> Tensor",
        "forward": f"first * second + {_factor(generator, 2).replace('result', 'second')}",
        "let": {"shared": _factor(generator, 3)},
        "first": f"grad * shared * {_factor(generator, 3)}",
        "second": f"grad * ({_factor(generator, 3)} + shared) * scale",
    }


def _group_op(number, uses):
    returns = ", ".join(["Tensor"] * len(uses))
    return {
        "name": f"group{number}(Tensor first, Tensor second, Tensor mask) -> ({returns})",
        "forward": f"({', '.join(uses)})",
        "output_differentiability": [False] * len(uses),
    }


_WRITTEN = """
- name: siblings(Tensor first, Tensor second) -> Tensor
  forward: first * second.sigmoid()
  let:
    opening: second.sigmoid()
  first: grad * opening
  second: grad * first * opening * (1 - opening)
  result: first_t * second_p.sigmoid() + second_t * result * (1 - second_p.sigmoid())
- name: late_write(Tensor first) -> Tensor
  forward: first * 1
  let:
    base: first.flip(0)
    before: base * 2 + 1
    after: base.add_(1)  # derivgen: ignore[unsafe-in-place]
  first: grad * (before + after)
- name: tie(Tensor first) -> Tensor
  forward: first * 0.3
  first: grad * 0.3 * (first * 0.3 == result)
"""


@functools.cache
def load_fused(target):
    ops = [_group_op(number, uses) for number, uses in enumerate(GROUPS)]
    ops += map(_random_op, range(NUM_RANDOM_OPS))
    folder = OUTPUT / "specs"
    folder.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump({"namespace": "fused", "ops": ops}, sort_keys=False)
    with locked(folder):
        write_if_changed(folder / "fused.yaml", (text + _WRITTEN).encode())
    return load(folder / "fused.yaml", "fused", target)
