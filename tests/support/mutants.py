"""Small specs as they are in the middle of an edit, drawn from real ones by a seed."""

import random
import re

MARKS = [
    *"()[]{},:;?!*&|#'\"\\.-+<>=@%~`\t\r\0\x1b\xa0\u2028é",
    *("->", "::", "/*", "*/", "...", "**", "//", ": ", "- ", "\n", "\n  ", "<<: "),
    *("&a ", "*a", "---\n", "{{", "}}", " if ", " else ", " for ", " is None", "[0]"),
]
NAMES = [
    *("grad", "grads", "grads[1]", "grad_output", "result", "result1", "result_t"),
    *(
        "self",
        "self_t",
        "input_p",
        "original_self_p",
        "grad_input_mask",
        "None",
        "true",
    ),
    *("auto_linear", "auto_element_wise", "non_differentiable", "class", "lambda"),
    *("torch", "at", "std", "ctx", "new", "_", "__init__", "not_implemented('x')"),
]
NUMBERS = ["0", "1", "-1", "2.5", "1e999", "1j", "9223372036854775807", "[]", "''"]
TYPES = [
    *("Tensor", "Tensor?", "Tensor[]", "Tensor?[]", "Tensor(a!)", "Tensor(a)", "int"),
    *("int?", "int[2]", "SymInt[]", "float", "float?", "bool", "Scalar", "Scalar[]"),
    *("str", "ScalarType?", "Device", "Generator?", "Unknown", "()"),
]
LINES = [
    *("hidden: result", "hidden: result1", "contiguous: grad", "autocast: float16"),
    *("complex: true", "output_differentiability: [false]", "let: {a: grad}"),
    *("dispatch: {AutogradCPU: {}}", "result: auto_linear", "forward: (1, 2)"),
]


def entries_of(text, indentation):
    text = re.sub(r"(?m)^ *#.*\n", "", text)
    return re.findall(rf"(?m)^{indentation}- name:.*\n(?:{indentation} .*\n)*", text)


def library_specs(text):
    """Each entry as a spec of its own, with the helpers that it needs."""
    helpers, ops = (entries_of(part, "  ") for part in text.split("\nops:\n"))
    specs = []
    for op in ops:
        needed = ""
        for helper in reversed(helpers):
            if re.search(r"name: (\w+\()", helper)[1] in needed + op:
                needed = helper + needed
        specs.append(f"namespace: demo\nhelpers:\n{needed}ops:\n{op}")
    return specs


def _mutate(generator, text, other):
    token, line = r"\w+|[^\w\n]", r".*\n"
    word, method = r"(?<![\w.])[a-z_]\w*\b(?![(:])", r"(?<=\.)[a-z_]\w*"
    indentation = "    " if text.startswith("namespace") else "  "
    # What is replaced, and by what. Most keep the YAML valid, to reach later stages.
    pattern, choices = generator.choice(
        [
            (token, MARKS),
            (token, [""]),
            (line, ["", *re.findall(line, text), *re.findall(line, other)]),
            (r"(?s)(?<=.{20}).", [None]),
            (r"\Z", [f"{indentation}{item}\n" for item in LINES]),
            (word, NAMES),
            (word, NUMBERS),
            *[(word, re.findall(word, text))] * 2,
            (method, re.findall(method, text + other)),
            (r"\b[0-9][0-9.]*", NUMBERS),
            (
                r" [-+*/@<>] ",
                [
                    f" {mark} "
                    for mark in [
                        "+",
                        "-",
                        "*",
                        "/",
                        "//",
                        "%",
                        "**",
                        "@",
                        "<",
                        "==",
                        "&",
                    ]
                ],
            ),
            *[(r"\b(Tensor|Scalar|SymInt|int|float|bool)\b[^ ,]*(?=\s)", TYPES)] * 2,
            (r"(?<==)[^ ,)]+", NUMBERS + NAMES),
            (None, NAMES),
        ]
    )
    if pattern is None:  # Renames one thing everywhere.
        name = generator.choice(re.findall(r"\b(\w+)[,=()]", text) or ["x"])
        return re.sub(rf"\b{name}(?=\b|_[pt]\b)", generator.choice(choices), text)
    matches = list(re.finditer(pattern, text))
    if not matches or not choices:
        return text
    match, replacement = generator.choice(matches), generator.choice(choices)
    if replacement is None:  # The file is half saved.
        return text[: match.start()]
    return text[: match.start()] + replacement + text[match.end() :]


def mutants(specs, seed, number):
    generator = random.Random(seed)
    for _ in range(number):
        text = original = generator.choice(specs)
        while text == original or generator.random() < 0.3:
            text = _mutate(generator, text, generator.choice(specs))
        yield text
