"""No formula that parses may raise: a mistake in it is a finding."""

import random

from derivgen.checks.registry import RULES
from derivgen.checks.runner import run_checks
from derivgen.frontend.resolve.functional import definitions
from derivgen.frontend.resolve.functions import BUILTINS, FUNCTIONS, NUMBER_FUNCTIONS
from derivgen.frontend.resolve.members import ATTRIBUTES, METHODS
from derivgen.ir.graph import Graph
from derivgen.link.callees import Callees
from derivgen.link.linker import Source, link
from derivgen.ops.records import all_records
from derivgen.ops.signatures import packaged_table
from tests.checks.linting import library_form, pytorch_form, resolve

ARGUMENTS = (
    "Tensor x, Tensor? y, Tensor[] ts, Tensor?[] os, int n, SymInt s, float p, Scalar c, "
    "bool k, int? d, int[] dims, int[2]? pair, str m, ScalarType? t, Device v, float[] fs"
)
SCHEMAS = (
    f"f({ARGUMENTS}) -> Tensor",
    f"f({ARGUMENTS}) -> (Tensor a, Tensor b)",
    f"f({ARGUMENTS}) -> (Tensor[] a, int b, Tensor e)",
    f"f({ARGUMENTS.replace('Tensor x', 'Tensor(a!) x')}) -> Tensor(a!)",
    f"f({ARGUMENTS.replace('Tensor[] ts', 'Tensor(a!)[] ts')}) -> ()",
    f"f({ARGUMENTS.replace('int n', 'Dimname n')}) -> Tensor[]",
)
TENSORS = "x x y grad grad x_t x_p result a grads[0] grads[1] u w"
ATOMS = f"""{TENSORS} ts os n s p c k d dims pair m t v fs 0 1 -1 2 0.5 1j 1e999 True None
    "mean" "inf" [] {{}} () grads grad_a grad_b grad_input_mask i ts_t original_self_t
    torch.float32 torch.int8 at::kHalf std::nullopt M_PI kOther nothing x.shape x.options()
    x.dtype not_implemented("f") Tensor() auto_linear auto_element_wise"""
OPERATORS = "+ - * * / // % ** @ == != < >= & | ^ << and or is in"
CALLED = [
    *(
        *FUNCTIONS,
        *BUILTINS,
        *NUMBER_FUNCTIONS,
        "f",
        "h",
        "h",
        "kernel",
        "other_backward",
    ),
    *("std::get<0>", "std::get<5>", "std::vector<Tensor>", "std::tuple<Tensor, int>"),
    *("static_cast<int>", "std::optional<Tensor>", "Tensor", "IntArrayRef", "Scalar"),
    *("std::vector<int64_t>", "F.elu", "torch.einsum", "torch.ops.aten.sum.default"),
    *("handle_r_to_c", "maybe_multiply", "math.sqrt", "at::zeros", "torch.finfo", "to"),
    *[
        "zip",
        "enumerate",
        "reversed",
        "sorted",
        "sum",
        "any",
        "all",
        "min",
        "max",
        "round",
        "range",
    ]
    * 4,
    *(name for name in definitions() if not name.startswith("_")),
]
MEMBERS = [
    name for group in (*METHODS.values(), *ATTRIBUTES.values()) for name in group
]
MEMBERS += [
    "values",
    "max",
    "eps",
    "mul_",
    "copy_",
    "zero_",
    "add_",
    "norm",
    "to",
    "chunk",
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.aten = packaged_table().names()

    def pick(self, options):
        return self.random.choice(
            options.split() if isinstance(options, str) else options
        )

    def some(self, depth, most=3):
        number = self.random.randint(0, most)
        return ", ".join(self.formula(depth) for _ in range(number))

    def formula(self, depth):
        if depth == 0 or self.random.random() < 0.25:
            return self.pick(self.pick((ATOMS, ATOMS, TENSORS)))

        def one():
            return self.formula(depth - 1)

        def name(names):
            return self.pick(
                self.pick(
                    (
                        names,
                        names,
                        [name for name in all_records() if "." not in name],
                        self.aten,
                    )
                )
            )

        keyword = self.pick("dim dtype p self other")
        return self.pick(
            (
                lambda: f"({one()} {self.pick(OPERATORS)} {one()})",
                lambda: f"({one()} {self.pick(OPERATORS)} {one()})",
                lambda: f"({self.pick('- + ~ ! *')}{one()})",
                lambda: f"({self.pick((one(), 'k', 'y.defined()'))} ? {one()} : {one()})",
                lambda: f"{name(CALLED)}({self.some(depth - 1)})",
                lambda: f"{name(CALLED)}({one()}, {keyword}={one()})",
                lambda: f"({one()}).{name(MEMBERS)}({self.some(depth - 1, 2)})",
                lambda: f"{self.pick(TENSORS)}.{name(MEMBERS)}({self.some(depth - 1, 2)})",
                lambda: f"({one()}).{self.pick(MEMBERS)}",
                lambda: f"({one()})[{self.pick((one(), '...', ':', f'{one()}:{one()}'))}]",
                lambda: f"({one()})[{one()}, {self.pick((one(), '...', f'::{one()} '))}]",
                lambda: self.pick("[%s] {%s} (%s)") % self.some(depth - 1),
                lambda: f"[*{one()}, {one()}]",
                lambda: f"[{one()} for i in {one()}]",
                lambda: f"sum({one()} for i, w in {one()} if {one()})",
                lambda: f"[{one()} for i in ({one()}, {one()}) for u in {one()}]",
                lambda: f"({one()} < {one()} <= {one()})",
                lambda: f"{name(CALLED)}({one()}, *{one()})",
                lambda: f"fmap({one()}, [](int i){{return {one()};}})",
            )
        )()

    def spec(self):
        def formula():
            return self.formula(self.random.randint(1, 3))

        keys = {
            self.pick(("x", "x", "x, y", "ts")): formula(),
            self.pick(("result", "a", "a, b", "result0")): formula(),
            "let": {self.pick(("u", "u, w")): formula()},
            self.pick("forward doc reference output_differentiability"): formula(),
        }
        keys = dict(self.random.sample(list(keys.items()), self.random.randint(1, 4)))
        if self.random.random() < 0.4:
            return pytorch_form(self.pick(SCHEMAS), **keys)
        body = self.pick((formula(), "x * n", "x.mul_(n)"))
        helpers = [
            {"name": "h(Tensor x, int n=1) -> Tensor", "body": body},
            {"name": "kernel(Tensor x) -> (Tensor, Tensor)", "python": "a:b"},
        ]
        return library_form(self.pick(SCHEMAS), helpers, **keys)


def test_every_mistake_is_a_finding():
    writer = Writer(0)
    num_clean = 0
    for _ in range(1500):
        text = writer.spec()
        try:
            resolved = resolve(text)
            findings = run_checks(resolved, RULES)
            if not resolved.diagnostics:
                num_clean += 1
                for item in resolved.ops[0].variants[0].gradients:
                    link(Graph(), Callees(resolved), [Source(item.value)])
        except Exception as error:
            error.add_note(text)
            raise
        assert {finding.rule for finding in findings} <= set(RULES)
    assert num_clean > 80
