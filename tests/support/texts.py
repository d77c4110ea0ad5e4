"""Text that would become code wherever it was pasted in unescaped."""

import json

TEXTS = [
    '"); raise SystemExit; ("',
    "'''\"\"\"\nraise SystemExit\n\"\"\"'''",
    'ends with a quote"',
    "*/\n#error leaked\n/*",
    "ends with a backslash\\",
    "\\\n#error leaked",
    "a trigraph??/\n#error leaked",
    ')"; #error leaked R"(',
    "{{ 1 / 0 }} {% raise %} {# {name} %s",
    "\\N{DASH} \\x \\u12 \\0",
    "one\r#error leaked\rraise SystemExit",
    "\x01" + "1 \x0c\x1b[2J \x7f\x85\u2028\u202e é" + "a ∂ 😀",
    "derivgen_separator ** x[1:2] # fmt: off",
    "# -*- coding: utf-7 -*- +AAo-raise SystemExit",
    "    indented\n\ttabbed   " + "long " * 30,
]


def literal(text):
    """`text` as a string of a formula or a schema."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"}
    return f'"{text.translate(str.maketrans(escapes))}"'


def scalar(text):
    """`text` as a YAML scalar."""
    return "".join(
        mark if ord(mark) > 0xFFFF else json.dumps(mark)[1:-1] for mark in text
    ).join('""')


def entries_with(texts):
    """For each text, an op that gives its default's bytes, and backward its literal's.

    They call the helper `bytes_of(Tensor like, str text) -> Tensor`.
    """
    entries = []
    for number, text in enumerate(texts):
        schema = f"text{number}(Tensor input, str text={literal(text)}) -> Tensor"
        comment = f"/* {text.replace('*/', '')} */"
        gradient = f"grad * bytes_of(grad, {literal(text)}) {comment}"
        entries += [
            f"  - name: {scalar(schema)}\n",
            f"    doc: {scalar(text)}\n",
            "    forward: bytes_of(input, text)\n",
            f"    input: {scalar(gradient)}\n",
        ]
    return "".join(entries)


def assert_carries(function, text):
    import torch

    expected = [*text.encode()]
    input = torch.zeros(len(expected), requires_grad=True)
    output = function(input)
    assert output.tolist() == expected
    output.sum().backward()
    assert input.grad.tolist() == expected
