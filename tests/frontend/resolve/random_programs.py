"""Draws blocks of statements: valid ones, which Python runs too, and damaged ones.

`python -m tests.frontend.resolve.random_programs SECONDS [SEED]` keeps drawing.
"""

import itertools
import linecache
import random
import re
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import torch

import derivgen
from derivgen.frontend.python.reading import read
from tests.checks.linting import lint
from tests.frontend.resolve.programs import (
    as_python,
    calls,
    module_of,
    outcome,
    spec_of,
)

_TENSORS, _LISTS, _NUMBERS = ("a", "c", "d"), ("ts", "us"), ("i", "j")
_START = "a, c, d = x * 1, y + 0, x * y\nts, us = [a, c], [d * 2]\ni, j = n, 1\n"
# T is a tensor of shape [3, 4], t a name of one, L a list, N a number, C a condition.
_FORMS = {
    "T": """{t}; {t}; {t}; {t}; x; y; {T} + {T}; {T} * {t}; ({T}).sin(); {t} * {N}; {t} - p
        {L}[0]; {L}[-1]; sum({L}); ({T} if {C} else {T}); {t}.flip(0); {t}.clone(); {t}[:]
        {t}.T.T; {t}.double(); {t}.detach(); torch.stack({L}).mean(0); {f}({T}); {f}({t})
        {t}.add_({T}); {t}.tanh_(); F.relu({t}, inplace=True); torch.zeros_like(x)
        ({t} if b is None else {t} * b); torch.rand_like(x); (lambda u: u * {t})({T})
        sum([u * {N} for u in {L}]); {t}.view(4, 3).view(3, 4)""",
    "N": "{i}; {i}; 2; n; {i} + 1; {i} % 2; len({L}); ({i} - 3) // 2; ({N} if {C} else 0); x.shape[0]",
    "C": """k; k; not k; n > 1; {i} == 2; b is None; b is not None; {C} and {C}; ({C} or {C}); {i}
        len({L}) > 2; True; False; {t}.sum() > 0.1; 0 < {i} < 3""",
    "I": "0; -1; 1:; :, 1; ..., ::2; 1, 2; None, 0; [0, 2]; x > 0; {i} % 3; :; 1:, [0, 3]",
    "S": """{t} = {T}; {t} = {T}; {t} = {T}; {t} = {t} = {T}; {t}, {t} = {T}, {T}; {t} += {T}
        {t} *= {T}; {t} -= {N}; {t}[{P}] = ({T})[{P}]; {t}[{I}] = {N}; {t}[{P}] += ({T})[{P}]
        {t}.mul_({T}); {t}[{I}].zero_(); {t}.T[1] *= 2; {i} = {N}; {i} += {N}; {f}({t})
        {L}.append({T}); {L}.append({t}); {L} = {L}; {L} = [{T}, {t}]; {L} += [{T}]
        {L}[0] = {T}; {L}[-1] += {T}; {L} = {L} + [{t}]; {L} = {L}[::-1]; {L}.reverse()
        {t}, *_ = {L}; *{L}, {t} = [{t}, *{L}]; {L} = [u * 2 for u in {L}]; {L} = list({L})
        {L}, {L} = {L}, {L}; assert n < 9; assert {C} or {i} < 99; pass; {t} = {f}({t})""",
    "B": """if {C}:; if {C}:; if {C}:; for {i} in range(2):; for {t} in ({T}, {t}):
        for {i}, {t} in enumerate([{t}, {T}]):; for {t} in list({L}):; with torch.no_grad():""",
}
_CHOICES = {key: re.split(r"; |\n +", text) for key, text in _FORMS.items()}
_NOISE = [
    *"()[]{}:,.*=\n\t'\"#\\@-",
    *["    ", "return ", "lambda: ", "del ", "None", "[]", "()", "...", " if k else "],
    *[
        "def ",
        "for ",
        " in ",
        "else:",
        "yield ",
        "**",
        "+=",
        "[::0]",
        "1e999",
        "é",
        "ts",
    ],
    *[
        "x.shape",
        "range(99)",
        "0",
        "-1",
        "[0]",
        "f",
        "b",
        "torch.",
        ".pop()",
        "*ts",
        "p",
    ],
]


class _Drawer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.functions = ["torch.tanh"]
        # Each program uses a share of the forms, or nearly all would be refused.
        self.forms = {
            key: [
                form
                for at, form in enumerate(forms)
                if not at or self.random.random() < 0.5
            ]
            for key, forms in _CHOICES.items()
        }

    def draw(self, kind, depth=0):
        names = {"t": _TENSORS, "L": _LISTS, "i": _NUMBERS, "f": self.functions}
        if kind in names:
            return self.random.choice(names[kind])
        form = self.random.choice(self.forms[kind][: 1 if depth > 2 else None])
        if "{P}" in form:
            form = form.replace("{P}", self.draw("I"))
        return re.sub(r"\{(\w)\}", lambda match: self.draw(match[1], depth + 1), form)

    def block(self, size, depth=0):
        lines = []
        for _ in range(self.random.randint(1, size)):
            if depth < 2 and self.random.random() < 0.25:
                lines.append(head := self.draw("B"))
                lines.append(self.indented(3, depth + 1))
                if head.startswith("if") and self.random.random() < 0.5:
                    lines += ["else:", self.indented(3, depth + 1)]
            else:
                lines.append(self.draw("S"))
        if depth and self.random.random() < 0.15:
            lines.append(f"return {self.draw('T')}")
        return "\n".join(lines)

    def indented(self, size, depth):
        return textwrap.indent(self.block(size, depth), "    ")

    def program(self):
        text = _START
        if self.random.random() < 0.5:
            start = "c, d, i, j = a * 2, a + y, 0, 1\nus = [c]\n"
            body = self.block(3).replace("ts", "us") + f"\nreturn {self.draw('T')}"
            text += f"def g(a):\n{textwrap.indent(start + body, '    ')}\n"
            self.functions.append("g")
        return (
            f"{text}{self.block(7)}\nreturn a + c * 2 + d * 3 + sum(ts) - us[-1] * i\n"
        )


def random_program(seed):
    return _Drawer(seed).program()


def damaged_program(seed):
    draw, text = random.Random(seed), random_program(seed)
    words = re.findall(r"\w+|\s+|.", text)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(words))
        words[at : at + draw.randint(0, 2)] = [
            draw.choice(draw.choice([_NOISE, words]))
        ]
    return "".join(words)


def check_damaged(seed):
    """Whatever the text, linting it ends with findings that have a place."""
    for finding in lint(spec_of({"f": damaged_program(seed)})):
        assert finding.message
        assert finding.line > 0


def _compare(op, text, arguments):
    """False if Python itself refuses the call."""
    try:
        expected = outcome(as_python(text), arguments)
    except (RuntimeError, IndexError, AssertionError):
        return False
    torch.testing.assert_close(outcome(op, arguments), expected, equal_nan=True)
    return True


def check_valid(seed, folder):
    """As a spec. The number of calls that were compared, which is 0 if it is refused."""
    text = random_program(seed)
    try:
        op = module_of(spec_of({"f": text}), folder).f
    except derivgen.SpecError:
        return 0
    return sum(_compare(op, text, arguments) for arguments in calls())


def check_function(seed, folder):
    """The same as a Python function, for one call."""
    text, path = random_program(seed), f"<program {seed}>"
    source = "def f(x, y, b, n, p, k):\n" + textwrap.indent(text, "    ")
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    names = dict(as_python("pass").__globals__)
    exec(compile(source, path, "exec"), names)
    arguments = random.Random(seed).choice([*calls()])
    try:
        reading = read(names["f"], arguments, {})
        op = module_of(reading.text("demo"), folder).f
    except derivgen.SpecError:
        return 0

    def call(x, y, b, n, p, k):
        given = locals()
        return op(*(given[item.source] for item in reading.inputs))

    return _compare(call, text, arguments)


def main(seconds, first="0"):
    end, counts = time.monotonic() + float(seconds), [0, 0, 0, 0, 0]
    for seed in itertools.count(int(first)):
        if time.monotonic() > end:
            break
        with tempfile.TemporaryDirectory() as folder:
            checks = [(check_damaged, seed * 8 + at) for at in range(8)]
            checks += [
                (check, seed, Path(folder)) for check in (check_valid, check_function)
            ]
            for check, *arguments in checks:
                try:
                    is_compared = check(*arguments)
                    counts[
                        [check_damaged, check_valid, check_function].index(check)
                    ] += (bool(is_compared) or check is check_damaged)
                except Exception as error:
                    counts[3] += 1
                    print(check.__name__, arguments[0], repr(error)[:150], flush=True)
        counts[4] += 1
    print(
        "{} damaged, {} specs and {} functions compared, {} failures, {} seeds".format(
            *counts
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
