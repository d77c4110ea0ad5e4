"""What the records claim of each function holds in PyTorch itself."""

from collections import Counter
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from derivgen.ops.signatures import Flag, packaged_table
from tests.ops.comparing import GRADIENTS, Trial, mismatch, noise, outline
from tests.ops.entries import covered_overloads, named_records, schema_of, with_field
from tests.ops.sampling import DTYPES, builtin, calls_of, has_complex, is_inexact, run

_TRAITS = "kind linear unless nearly_linear shape_only gives constant view writes slow"
_TRAITS += " costly wrapped widens widens_tangent grows flat_above flat_below"
_FIELDS = {
    *_TRAITS.split(),
    "also",
    "names",
    "rule",
    "native",
    "body",
    "accepts",
    "loop",
}
pytestmark = pytest.mark.filterwarnings("ignore")


def _evaluate(name, call):
    torch.default_generator.manual_seed(0)
    function = builtin(name)
    return tree_leaves(run(function, function._schema, call))


def _copied(call):
    return tree_map_only(torch.Tensor, torch.clone, call)


def _check_claims(field, is_kept, at_least):
    """`is_kept` takes an overload's name, the field's value and one call."""
    failures, checked = {}, set()
    for name in with_field(field):
        record = covered_overloads()[name]
        for call in calls_of(name, record["names"], limit=5):
            checked.add(name)
            if not is_kept(name, record[field], _copied(call)):
                failures[name] = outline(call)
    assert len(checked) >= at_least
    assert not failures, failures


def test_each_name_is_atens_and_has_one_record():
    table = packaged_table()
    counts = Counter(name for name, _ in named_records())
    assert [name for name, count in counts.items() if count > 1] == []
    names = [name.removesuffix(".default") for name in counts]
    assert [
        name for name in names if not (table.overloads(name) or table.find(name))
    ] == []


def test_fields_are_known_and_name_parameters():
    for name, record in named_records():
        assert set(record) <= _FIELDS, name
    parameters = {}
    for name, record in covered_overloads().items():
        parameters.setdefault(record["names"][0], set()).update(schema_of(name).by_name)
    for name, known in parameters.items():
        record = dict(named_records())[name]
        used = [factor for term in _terms(record.get("linear", 0)) for factor in term]
        for field in (
            "unless",
            "shape_only",
            "writes",
            "widens",
            "widens_tangent",
            "rule",
        ):
            used += record.get(field, ())
        known |= {"grad_output"} if "grad" in known else set()
        assert set(used) - {"let", "output_differentiability"} <= known, name


def _terms(linear):
    text = str(linear).removeprefix("product(").removesuffix(")").replace(" ", "")
    return [term.split("*") for term in text.split("+") if term != "0"]


def _is_variable(value):
    return is_inexact(value) or type(value) in (bool, int, float, complex)


def _mixed(value, own, other, seed):
    """A real combination of `value` and of noise in its shape."""

    def mix(leaf):
        if not _is_variable(leaf):
            return leaf
        if not torch.is_tensor(leaf):
            return own * leaf + other * seed
        return own * leaf.nan_to_num(0, 0, 0) + other * noise(leaf, seed)

    return tree_map(mix, value)


def _is_linear_along(name, vary):
    """`vary` gives a call from the weights of the sample's values and of noise."""
    first, second, both, none = (
        [
            item.to_dense().cdouble()
            for item in _evaluate(name, _copied(vary(*weights)))
            if is_inexact(item)
        ]
        for weights in ((1, 0), (0, 1), (2, -3), (0, 0))
    )
    combined = [2 * one - 3 * other for one, other in zip(first, second, strict=True)]
    is_zero = not any(item.nan_to_num(0, 0, 0).any() for item in none)
    return is_zero and not mismatch(both, combined, 1e-5)


def _with_item_mixed(call, key, at, *weights):
    items = call[key]
    return call | {key: [*items[:at], _mixed(items[at], *weights, 1), *items[at + 1 :]]}


def _with_factors_mixed(call, terms, at, *weights):
    """One factor of each term moves, and the sum is linear in those together."""
    keys = [term[at % len(term)] for term in terms]
    return call | {
        key: _mixed(call[key], *weights, seed) for seed, key in enumerate(keys, 1)
    }


def _is_linear(name, linear, call):
    exceptions = covered_overloads()[name].get("unless", ())
    if any(call.get(key) is not None for key in exceptions):
        return True
    if call.get("dtype") not in (None, *DTYPES):
        return True  # It rounds.
    terms = [term for term in _terms(linear) if set(term) <= set(call)]
    if str(linear).startswith("product"):
        ((key,),) = terms
        ways = [
            partial(_with_item_mixed, call, key, at) for at in range(len(call[key]))
        ]
    else:
        num_factors = max(map(len, terms), default=1)
        ways = [
            partial(_with_factors_mixed, call, terms, at) for at in range(num_factors)
        ]
    return all(_is_linear_along(name, vary) for vary in ways)


@pytest.mark.slow
def test_linear():
    _check_claims("linear", _is_linear, at_least=350)


@pytest.mark.slow
def test_the_check_of_linearity_can_fail():
    for name, claim in (
        ("sin", "self"),
        ("mul.Tensor", "self + other"),
        ("add.Tensor", "self"),
    ):
        assert not all(
            _is_linear(name, claim, call) for call in calls_of(name, limit=5)
        )


def _has_kind(name, kind, call):
    result = _evaluate(name, _copied(call))[0]
    tensors = list(filter(torch.is_tensor, tree_leaves(call)))
    if kind == "same_shape":
        return result.shape == tensors[0].shape
    if kind == "reduction":
        dim, input = call.get("dim"), call["self"]
        if dim == [] and name.startswith(("all", "any")):
            return True  # The one exception, which has no gradient.
        expected = input.sum(dim, keepdim=call.get("keepdim", False))
        return result.shape == expected.shape
    if result.shape != torch.broadcast_shapes(*(item.shape for item in tensors)):
        return False
    if Flag.RANDOM in packaged_table().find(name).flags or not result.numel():
        return True
    # An element-wise function commutes with a shuffle.
    order = torch.randperm(result.numel())

    def shuffle(tensor):
        return tensor.expand(result.shape).flatten()[order] if tensor.ndim else tensor

    call.pop("memory_format", None)
    shuffled = _evaluate(name, tree_map_only(torch.Tensor, shuffle, call))[0]
    return not mismatch([shuffled * 1.0], [shuffle(result) * 1.0])


@pytest.mark.slow
def test_kind():
    _check_claims("kind", _has_kind, at_least=300)


def _is_constant(name, why, call):
    function = builtin(name)
    trial = Trial(call)
    for at, leaf in enumerate(trial.leaves):
        gradients = is_inexact(leaf) and trial.expected(
            lambda call: run(function, function._schema, call), GRADIENTS, [at]
        )
        if gradients and gradients[0].any():
            return False
    if why in ("shape", "finite") and not torch.is_tensor(call.get("high")):
        scaled = tree_map(lambda leaf: leaf * -3 if is_inexact(leaf) else leaf, call)
        before, after = (_evaluate(name, item)[0] for item in (call, scaled))
        return (
            torch.equal(before, after) if torch.is_tensor(before) else before == after
        )
    return True


@pytest.mark.slow
def test_constant():
    _check_claims("constant", _is_constant, at_least=60)


def _far_out(call, key, value):
    """`call` with one argument huge, and the other tensors ordinary and positive."""
    call = tree_map(lambda leaf: leaf.abs() + 2 if is_inexact(leaf) else leaf, call)
    call[key] = call[key].clone()
    call[key].view(-1)[:1] = value
    return call


def _is_flat(sign, name, keys, call):
    """At infinity, the slope is zero, or else not finite, which hides nothing."""
    function, bound = builtin(name), "max" if sign > 0 else "min"
    is_open = bound in schema_of(name).by_name and call.get(bound) is None
    for key in () if is_open or has_complex(call) or "dtype" in call else keys:
        if is_inexact(call.get(key)) and call[key].numel() > 1:
            far = _far_out(call, key, sign * torch.inf)
            leaf = far[key].requires_grad_()
            result = run(function, function._schema, far)
            (slopes,) = torch.autograd.grad(result, leaf, noise(result, 0))
            if 0 < slopes.flatten()[0].abs() < torch.inf:
                return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(("field", "sign"), [("flat_above", 1), ("flat_below", -1)])
def test_flat(field, sign):
    _check_claims(field, partial(_is_flat, sign), at_least=25)
    assert not _is_flat(sign, "abs", ["self"], {"self": torch.ones(2).double()})


def _grows(name, how, call):
    key = "exponent" if name == "pow.Scalar" else "self"
    if has_complex(call) or not call[key].numel() or call.get("self") is None:
        return True
    call = call | ({"self": 2} if key == "exponent" else {})
    high, low = (
        _evaluate(name, _far_out(call, key, far))[0] for far in (1e200, -1e200)
    )
    is_positive = not (high.isneginf().any() or low.isneginf().any())
    return high.isinf().any() and (is_positive or how != "positive")


@pytest.mark.slow
def test_grows():
    _check_claims("grows", _grows, at_least=9)


def _reads_only_shapes(name, keys, call):
    other = {key: noise(call[key], 0) for key in keys if is_inexact(call.get(key))}
    return not mismatch(_evaluate(name, call | other), _evaluate(name, call))


@pytest.mark.slow
def test_shape_only():
    _check_claims("shape_only", _reads_only_shapes, at_least=15)


@pytest.mark.slow
def test_aliases_writes_and_complex_results_are_all_declared():
    failures = {}
    for name, record in covered_overloads().items():
        function = packaged_table().find(name)
        may_alias = any(item.alias for item in function.schema.returns) or record.get(
            "view", Flag.COMPOSITE in function.flags
        )
        for original in calls_of(name, record["names"], limit=3):
            call = _copied(original)
            results = list(filter(torch.is_tensor, _evaluate(name, call)))
            inputs = list(filter(torch.is_tensor, tree_leaves(call)))
            if not may_alias and any(
                torch._C._is_alias_of(result, input)
                for result in results
                for input in inputs
            ):
                failures[name] = "needs `view: true`"
            for key in set(call) - set(record.get("writes", ())):
                if is_inexact(call[key]) and mismatch([call[key]], [original[key]], 0):
                    failures[name] = f"needs `writes: [{key}]`"
            is_cast = "dtype" in call or record.keys() & {"shape_only", "constant"}
            has_number = any(type(leaf) is complex for leaf in tree_leaves(call))
            gives, has_real = record.get("gives"), any(map(is_inexact, results))
            if has_complex(results):
                is_new = not (has_complex(call) or has_number or is_cast)
                if gives == "real" or (is_new and gives != "complex"):
                    failures[name] = "needs `gives: complex`"
            elif gives != "real" and has_complex(call) and has_real and not is_cast:
                failures[name] = "needs `gives: real`"
    assert not failures, failures
