"""Each rule and body gives autograd's derivatives, on PyTorch's OpInfo samples.

DERIVGEN_ALL_SAMPLES=1 tries every sample, where the default takes a few of each function.
"""

import functools
import os

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import derivgen
from tests.ops import entries
from tests.ops.comparing import GRADIENTS, SECOND, STAGES, VALUES, Trial, outline
from tests.ops.entries import covered_overloads, op_name, with_field, write_spec
from tests.ops.sampling import builtin, calls_of, is_inexact, run
from tests.support.libraries import OUTPUT, load

_LIMIT = None if os.environ.get("DERIVGEN_ALL_SAMPLES") else 4
# These read one triangle of a Hermitian matrix, so only Hermitian changes mean anything.
_HERMITIAN = (
    "cholesky",
    "linalg_cholesky",
    "linalg_cholesky_ex",
    "linalg_eigh",
    "linalg_eigvalsh",
)
# Their vectors have an arbitrary phase, so only the sizes of the elements mean anything.
_UP_TO_PHASE = ("linalg_eig", "linalg_eigh", "linalg_svd", "svd")
# The calls that raise on purpose.
_REFUSED = {
    "rrelu": lambda call: call.get("training"),
    "embedding_bag": lambda call: call.get("scale_grad_by_freq"),
    "scaled_dot_product_attention": lambda call: call.get("dropout_p"),
}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def _is_partial(name):
    """Whether the rule is that of a backward kernel, for its incoming gradient alone."""
    rule = covered_overloads()[name].get("rule")
    tensors = [
        item.name for item in entries.schema_of(name).arguments if item.type.is_tensor
    ]
    return bool(rule) and "backward" in name and not set(tensors) <= set(rule)


# These have no kernel for the CPU, no floating input, or no derivative in autograd.
_UNTESTED = (
    "mm.dtype",
    "bmm.dtype",
    "addmm.dtype",
    "baddbmm.dtype",
    "where.Scalar",
    "heaviside",
)
DERIVED = [
    name
    for name in with_field("rule", "body")
    if name not in _UNTESTED and entries.can_be_entry(name)
]


def _entry(name):
    entry = entries.derived_entry(name)
    rule = covered_overloads()[name].get("rule", {})
    # `derive` would report an argument that the rule leaves out.
    tensors = [
        item.name for item in entries.schema_of(name).arguments if item.type.has_tensors
    ]
    return entry | {
        key: "non_differentiable" for key in tensors if rule and key not in rule
    }


@functools.cache
def _derived(target):
    spec = write_spec(OUTPUT / "derived_rules.yaml", map(_entry, DERIVED))
    return load(spec, "rules", target)


def _meaningful(function, name):
    """`function` of a call, with what has no defined derivative taken out."""
    base = name.partition(".")[0]

    def apply(call):
        if base in _HERMITIAN:
            call = call | {"self": (call["self"] + call["self"].mH) / 2}
        outputs = run(function, builtin(name)._schema, call)
        if base in _UP_TO_PHASE:
            return [(item * item.conj()).real for item in outputs]
        # Part of the second output is memory that the kernel never writes.
        return outputs[0] if base == "_ctc_loss" else outputs

    return apply


def _with_ties(call):
    """Whole numbers, which tie with each other and land on kinks."""
    return tree_map(
        lambda leaf: (
            (leaf / 2).round() if is_inexact(leaf) and not leaf.is_complex() else leaf
        ),
        call,
    )


def differences(function, name, calls, stages):
    ours, theirs = _meaningful(function, name), _meaningful(builtin(name), name)
    is_refused = _REFUSED.get(name.partition(".")[0], lambda call: False)
    rule = covered_overloads()[name].get("rule")
    if name == "_weight_norm":  # Autograd's fails `gradgradcheck`.
        stages = [stage for stage in stages if stage != SECOND]
    for call in calls:
        if not is_refused(call):
            held = [call[key] for key in call if _is_partial(name) and key not in rule]
            found = Trial(call).differences(ours, theirs, stages, tree_leaves(held))
            yield from ((stage, message, call) for stage, message in found.items())


def _calls(name, limit):
    return calls_of(name, covered_overloads()[name]["names"], limit)


def _assert_agrees(function, name, calls, stages=STAGES):
    found = list(differences(function, name, calls, stages))
    failures = [
        f"{stage}: {message}: {outline(call)}"
        for stage, message, call in found
        if message
    ]
    assert not failures, failures[0]
    return {stage for stage, _, _ in found}


@pytest.mark.parametrize("name", DERIVED)
def test_derivatives_match_autograd(name):
    function = _derived("python").function(op_name(name))
    calls = _calls(name, _LIMIT)
    assert GRADIENTS in _assert_agrees(function, name, calls)
    if not name.startswith(("linalg", "cholesky", "svd", "qr", "lu_")):
        _assert_agrees(function, name, map(_with_ties, calls), [GRADIENTS])


def test_einsum_matches_autograd():
    calls = _calls("einsum", None)
    equations = sorted({call["equation"] for call in calls})
    ops = [
        {
            "name": f"f{at}(Tensor[] tensors) -> Tensor",
            "forward": f'einsum("{equation}", tensors)',
            "derive": True,
            "complex": True,
        }
        for at, equation in enumerate(equations)
    ]
    library = load(write_spec(OUTPUT / "einsums.yaml", ops), "einsums", "python")

    def function(equation, tensors, path=None):
        return library.function(f"f{equations.index(equation)}")(tensors)

    assert _assert_agrees(function, "einsum", calls) == set(STAGES)


@pytest.mark.cpp
def test_the_rules_build_and_agree_in_cpp():
    library = _derived("cpp")
    for name in DERIVED:
        _assert_agrees(library.function(op_name(name)), name, _calls(name, 1))


def test_a_body_gives_its_functions_value():
    names = with_field("body")
    spec = write_spec(OUTPUT / "bodies.yaml", map(entries.body_entry, names), True)
    library = load(spec, "bodies", "python")
    for name in names:
        # Beside a rule, a body serves only the loops, which take no empty tensor.
        calls = [
            call
            for call in _calls(name, _LIMIT)
            if "rule" not in covered_overloads()[name]
            or all(leaf.numel() for leaf in tree_leaves(call) if torch.is_tensor(leaf))
        ]
        _assert_agrees(library.function(f"body_{op_name(name)}"), name, calls, [VALUES])


def test_the_rules_lint_clean():
    rules = map(entries.rule_entry, filter(entries.can_be_entry, with_field("rule")))
    bodies = map(entries.body_entry, with_field("body"))
    spec = write_spec(OUTPUT / "rules.yaml", [*rules, *bodies], True)
    # A body has no formulas, and a backward kernel has only one.
    found = [item for item in derivgen.check(spec) if item.rule != "missing-gradient"]
    assert [(item.op, item.rule, item.message) for item in found] == []
