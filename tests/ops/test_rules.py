"""Each rule and body gives autograd's derivatives, on PyTorch's OpInfo samples.

DERIVGEN_ALL_SAMPLES=1 tries every sample in Python, and every function in C++. The default
takes a few samples of each function, and compiles some of the functions.
"""

import functools
import math
import re
from collections import Counter
from itertools import filterfalse

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import derivgen
from tests.ops import entries
from tests.ops.comparing import (
    GRADIENTS,
    SECOND,
    STAGES,
    TANGENTS,
    VALUES,
    Trial,
    mismatch,
    noise,
    outline,
)
from tests.ops.derived import (
    DERIVED,
    REFUSED,
    as_assumed,
    calls_for,
    entry_for,
    held_in,
    is_partial,
    meaningful,
    unrefused,
)
from tests.ops.entries import covered_overloads, op_name, with_field, write_spec
from tests.ops.sampling import (
    builtin,
    has_complex,
    has_elements,
    is_inexact,
)
from tests.support.libraries import IS_EXHAUSTIVE, OUTPUT, load

_LIMIT = None if IS_EXHAUSTIVE else 4
_WRONG_IN_AUTOGRAD = {
    "_weight_norm": [SECOND],
    "cholesky_inverse": [TANGENTS],
    "det": [GRADIENTS],  # It is zero for a singular matrix.
    "logcumsumexp": [TANGENTS],  # For widely spread values.
    "polar": [GRADIENTS],  # Unless `abs` is positive.
    "triangular_solve": [TANGENTS],  # It reads both triangles of the tangent.
}
_NO_DERIVATIVE = re.compile(
    "raises .*(derivative for .* is not implemented|not support automatic differentiation)"
)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


# All take too long to compile. These have what C++ spells in its own way, in this order:
# numbers, optionals, strings, masks, tuples, lists, indexing, comprehensions and sizes.
_OWN_SPELLINGS = """
    pow.Scalar pow.Tensor_Scalar clamp sum.dim_IntList gelu div.Tensor_mode
    grid_sampler_2d_backward linalg_slogdet var_mean.correction cat split.Tensor
    index.Tensor cartesian_prod logcumsumexp constant_pad_nd
""".split()  # noqa: SIM905
_IN_CPP = [
    name
    for at, name in enumerate(DERIVED)
    if _LIMIT is None or name in _OWN_SPELLINGS or at % 20 == 0
]


@functools.cache
def _derived(target):
    names = DERIVED if target == "python" else _IN_CPP
    spec = write_spec(OUTPUT / f"derived_rules_{target}.yaml", map(entry_for, names))
    return load(spec, "rules", target)


def _with_ties(name, call):
    """Whole numbers, which tie with each other and land on kinks."""
    tied = tree_map(
        lambda leaf: (
            (leaf / 2).round() if is_inexact(leaf) and not leaf.is_complex() else leaf
        ),
        call,
    )
    # Autograd gives a share to an element that takes no part, and then drops it.
    # test_edges.py has that tie.
    if call.get("include_self") is False and call["reduce"] in ("amin", "amax"):
        tied["self"] = tied["self"] + 0.5
    # So it has these, at which autograd's value is no slope of the function at all.
    if torch.is_tensor(call.get("min")) and torch.is_tensor(call.get("max")):
        tied["max"] = torch.where(tied["max"] == tied["min"], 0.5, 0) + tied["max"]
    elif call.get("lambd") == 0 or name == "nextafter":
        tied["self"] = tied["self"] + 0.5
    elif call.get("p") == math.inf and "dist" in name and name != "dist":
        return call
    return tied


# Autograd's tangent there is not its own gradient's, or whole numbers reach a singularity.
_NO_ONE_ANSWER_AT_TIES = {"clamp", "clip", "fmax", "prelu", "_prelu_kernel"}
_NO_ONE_ANSWER_AT_TIES |= {"polar", "pow", "float_power", "det", "triangular_solve"}


def differences(function, name, calls, has_ties=False):
    """Finite differences stand in where autograd is wrong or, off a kink, has no answer."""
    base = name.partition(".")[0]
    pair = meaningful(function, name), meaningful(builtin(name), name)
    assumed = [as_assumed(item, name) for item in pair]
    stages = [GRADIENTS] if has_ties and base in _NO_ONE_ANSWER_AT_TIES else STAGES
    for call in unrefused(name, calls):
        faults = _WRONG_IN_AUTOGRAD.get(base, ())
        if base == "scatter_reduce" and call["reduce"] == "prod":
            faults = [TANGENTS]  # As docs/conformance.md says.
        wrong = [stage for stage in stages if stage in faults]
        trusted = [stage for stage in stages if stage not in wrong]
        trial, held = Trial(call), held_in(name, call)
        found = trial.differences(*pair, trusted, held if is_partial(name) else ())
        rest = [stage for stage in stages if stage not in (VALUES, *found)]
        finite = trial.finite_differences(*assumed, wrong if has_ties else rest, held)
        # Backward may call a kernel that PyTorch cannot differentiate, and says so.
        if _NO_DERIVATIVE.search(finite.get(SECOND) or ""):
            del finite[SECOND]
        yield from ((*item, call) for item in (found | finite).items())


def _assert_agrees(function, name, calls, has_ties=False):
    found = list(differences(function, name, calls, has_ties))
    failures = [
        f"{stage}: {message}: {outline(call)}"
        for stage, message, call in found
        if message
    ]
    assert not failures, failures[0]
    return Counter(stage for stage, _, _ in found)


@pytest.mark.parametrize(
    ("target", "name"),
    [("python", name) for name in DERIVED] + [("cpp", name) for name in _IN_CPP],
)
def test_derivatives_match_autograd(target, name, record_property):
    function = _derived(target).function(op_name(name))
    calls = calls_for(name, _LIMIT if target == "python" or name in REFUSED else 2)
    assert any(map(has_elements, calls))
    compared = _assert_agrees(function, name, calls)
    assert compared[GRADIENTS] and compared[TANGENTS]
    if not name.startswith(("linalg", "cholesky", "svd", "qr", "lu_")):
        tied = [_with_ties(name, call) for call in calls]
        compared += _assert_agrees(function, name, tied, True)
    record_property("comparisons", dict(compared))


_PRODUCTS = [
    "torch.einsum('ij,jk,kl->il', x, y, x)",
    "torch.linalg.multi_dot([x, y, x, y])",
]


def _batched_gradients(function, call, positions):
    trial = Trial(call)
    inputs = {at: trial.leaves[at].clone().requires_grad_() for at in positions}
    roots = [item for item in trial.call(function, inputs) if item.requires_grad]
    weights = [torch.stack([noise(item, 0), noise(item, 1)]) for item in roots]
    found = torch.autograd.grad(
        roots, [*inputs.values()], weights, is_grads_batched=True, allow_unused=True
    )
    return [
        torch.zeros_like(item).expand(2, *item.shape) if own is None else own
        for own, item in zip(found, inputs.values(), strict=True)
    ]


def _assert_batches(function, name, calls):
    """`is_grads_batched` has a vmap of its own, which lacks some views and takes no list."""
    ours, theirs = (meaningful(item, name) for item in (function, builtin(name)))
    is_trusted = GRADIENTS not in _WRONG_IN_AUTOGRAD.get(name.partition(".")[0], ())
    for call in unrefused(name, calls):
        positions = Trial(call).moving(theirs, held_in(name, call))
        try:
            expected = _batched_gradients(theirs, call, positions)
        except (RuntimeError, ValueError, IndexError):
            continue
        found = _batched_gradients(ours, call, positions)
        assert not (is_trusted and mismatch(found, expected, 1e-8)), outline(call)


@pytest.mark.parametrize("name", DERIVED)
def test_batched_gradients_match_autograd(name):
    function = _derived("python").function(op_name(name))
    _assert_batches(function, name, calls_for(name, _LIMIT))


@pytest.mark.parametrize("target", ["python", "cpp"])
@pytest.mark.parametrize("at", range(len(_PRODUCTS)))
def test_batched_gradients_go_through_a_product_of_a_list(at, target):
    signature = "(Tensor x, Tensor y) -> Tensor"
    ops = [
        {"name": f"f{number}{signature}", "forward": formula, "derive": True}
        for number, formula in enumerate(_PRODUCTS)
    ]
    library = load(write_spec(OUTPUT / "lists.yaml", ops), "lists", target)
    x, y = (torch.randn(3, 3, dtype=torch.float64, requires_grad=True) for _ in "xy")
    weights = torch.randn(2, 3, 3, dtype=torch.float64)
    found, expected = (
        torch.autograd.grad(result, (x, y), weights, is_grads_batched=True)
        for result in (library.function(f"f{at}")(x, y), eval(_PRODUCTS[at]))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["tensordot", "linalg_multi_dot", "chain_matmul"])
def test_a_product_that_autocast_narrows_inside(name):
    inputs = [torch.rand(3, 3, requires_grad=True) for _ in range(2)]
    arguments = (*inputs, [1], [0]) if name == "tensordot" else (inputs,)
    with torch.autocast("cpu"):
        output = _derived("python").function(op_name(name))(*arguments)
    totals = output.sum(), (inputs[0] @ inputs[1]).sum()
    found, expected = (torch.autograd.grad(total, inputs) for total in totals)
    torch.testing.assert_close(found, expected, rtol=2e-2, atol=2e-2)


_AUTOCAST = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", [at for at in DERIVED if f"aten::{at}" in _AUTOCAST])
def test_backward_after_autocast_runs_where_autograds_does(name, dtype):
    def gradients(function, call):
        given = tree_map(
            lambda leaf: leaf.to(dtype).requires_grad_() if is_inexact(leaf) else leaf,
            call,
        )
        for item in filter(is_inexact, held_in(name, given)):
            item.requires_grad_(False)
        with torch.autocast("cpu"):
            outputs = tree_leaves(meaningful(function, name)(given))
        total = sum(item.abs().sum() for item in outputs if item.requires_grad)
        inputs = [
            item
            for item in filter(is_inexact, tree_leaves(given))
            if item.requires_grad
        ]
        return [
            item.dtype
            for item in torch.autograd.grad(total, inputs, materialize_grads=True)
        ]

    calls = filter(has_elements, filterfalse(has_complex, calls_for(name, _LIMIT)))
    ours, num_compared = _derived("python").function(op_name(name)), 0
    for call in unrefused(name, calls):
        try:
            expected = gradients(builtin(name), call)
        except RuntimeError:
            continue
        assert gradients(ours, call) == expected
        num_compared += 1
    if not num_compared:
        pytest.skip("autograd raises on every call")


def test_a_rule_for_only_a_number_is_refused(tmp_path):
    entry = entries.derived_entry("special_zeta.other_scalar")
    (found,) = derivgen.check(write_spec(tmp_path / "zeta.yaml", [entry]))
    assert "has no derivative rule for `self`" in found.message


def test_einsum_matches_autograd():
    calls = calls_for("einsum", None)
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

    assert set(_assert_agrees(function, "einsum", calls)) == set(STAGES)
    _assert_batches(function, "einsum", calls)


def test_a_body_gives_its_functions_value():
    names = with_field("body")
    spec = write_spec(OUTPUT / "bodies.yaml", map(entries.body_entry, names), True)
    library = load(spec, "bodies", "python")
    for name in names:
        # Beside a rule, a body serves only the loops, which take no empty tensor.
        calls = [
            call
            for call in calls_for(name, _LIMIT)
            if "rule" not in covered_overloads()[name]
            or all(leaf.numel() for leaf in tree_leaves(call) if torch.is_tensor(leaf))
        ]
        ours = meaningful(library.function(f"body_{op_name(name)}"), name)
        theirs = meaningful(builtin(name), name)
        for call in unrefused(name, calls):
            trial = Trial(call)
            message = mismatch(trial.call(ours, {}), trial.call(theirs, {}))
            assert not message, f"{name}: {message}: {outline(call)}"


def test_the_rules_lint_clean():
    rules = map(entries.rule_entry, filter(entries.can_be_entry, with_field("rule")))
    bodies = [
        *map(entries.body_entry, with_field("body")),
        *map(entries.accepts_entry, with_field("accepts")),
    ]
    # The rule of `einsum` is written for each equation, and has a helper of its own.
    einsum = {
        "name": "product(Tensor a) -> Tensor",
        "forward": "a.sum()",
        "a": "as_operand(grad, a.shape, a.dtype)",
    }
    spec = write_spec(OUTPUT / "rules.yaml", [*rules, *bodies, einsum], True)
    # A body has no formulas, and a backward kernel has only one.
    found = [item for item in derivgen.check(spec) if item.rule != "missing-gradient"]
    natives = str(
        [covered_overloads()[name]["native"] for name in with_field("native")]
    )
    found = [
        at for at in found if at.rule != "unused-helper" or f"{at.op}(" not in natives
    ]
    assert [(item.op, item.rule, item.message) for item in found] == []
