"""In-place ops, buffers and views. The kernels write raw memory, which bumps no version."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.testing import assert_close

from tests.emit.features.loading import leaf


def test_an_in_place_op_returns_its_input_with_a_new_history(ops):
    target = leaf(3) * 1
    assert ops.opaque_wave_(target, leaf(3)) is target
    assert target.grad_fn.name() == "OpaqueWaveBackward0"


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("name", ["opaque_wave_", "accumulate", "tally"])
def test_a_write_is_noticed_by_a_node_that_saved_the_tensor(ops, name, is_tracked):
    target, other = leaf(3).detach(), leaf(3).detach().requires_grad_(is_tracked)
    earlier = leaf(3) * target
    getattr(ops, name)(target, other)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.sum().backward()


@pytest.mark.parametrize("name", ["opaque_wave_", "accumulate"])
@pytest.mark.parametrize("part", [lambda tensor: tensor, lambda tensor: tensor[:]])
def test_a_leaf_is_refused_before_it_is_overwritten(ops, name, part):
    target = leaf(3)
    before = target.detach().clone()
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        getattr(ops, name)(part(target), leaf(3))
    assert target.equal(before)


def test_a_leaf_may_be_overwritten_without_gradients(ops):
    target = leaf(3)
    expected = target.detach() + 1
    with torch.no_grad():
        ops.accumulate(target, torch.ones_like(target))
    assert_close(target, expected)
    assert target.is_leaf


@pytest.mark.parametrize(
    "write",
    [
        lambda ops, target, weight: ops.opaque_wave_(target, weight),
        lambda ops, target, weight: ops.weigh_(weight, target),
        lambda ops, target, weight: ops.accumulate(target, weight * weight),
    ],
    ids=["first", "second", "no_return"],
)
@pytest.mark.parametrize("is_view", [False, True])
def test_the_written_tensor_is_differentiable(ops, write, is_view):
    def function(input, weight):
        whole = input.clone() if is_view else input[1].clone()
        write(ops, whole[1] if is_view else whole, weight)
        return whole

    assert gradcheck(function, (leaf(2, 3), leaf(3)))
    assert gradgradcheck(function, (leaf(2, 3), leaf(3)))
    assert gradcheck(function, (leaf(2, 3).detach(), leaf(3)))


def test_forward_mode_through_a_write_to_a_view(ops):
    def function(input, weight):
        whole = input.clone()
        ops.opaque_wave_(whole[1], weight)
        return whole

    assert gradcheck(function, (leaf(2, 3), leaf(3)), check_forward_ad=True)


def test_the_user_s_own_in_place_op(ops):
    assert gradcheck(lambda input: ops.external_double_(input.clone()), leaf(3))
    for target in leaf(3).detach(), leaf(3) * 1:
        earlier = leaf(3) * target
        ops.external_double_(target)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            earlier.sum().backward()


def test_original_self(ops):
    def function(input):
        return ops.square_(input.clone())

    assert gradcheck(function, leaf(3), check_forward_ad=True)
    assert gradgradcheck(function, leaf(3), check_fwd_over_rev=True)


def test_an_input_that_is_also_the_target(ops):
    input = leaf(3)
    target = input.clone()
    ops.opaque_wave_(target, target).sum().backward()
    assert_close(input.grad, input.sin() + input * input.cos())


def test_a_formula_sees_a_buffer_as_the_kernel_left_it(ops):
    input, count = leaf(2), torch.zeros(2, dtype=torch.float64)
    ops.counted(input, count).sum().backward()
    assert count.tolist() == input.grad.tolist() == [1, 1]
    assert not count.requires_grad


def test_a_saved_buffer_that_changes_again_is_noticed(ops):
    input, count = leaf(2), torch.zeros(2, dtype=torch.float64)
    first = ops.counted(input, count)
    ops.counted(input, count)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        first.sum().backward()


def test_a_write_with_no_formula_refuses_a_tensor_with_a_history(ops):
    target = leaf(3) * 1
    before = target.detach().clone()
    with pytest.raises(RuntimeError, match="::tally overwrites `total`"):
        ops.tally(target, before)
    assert target.equal(before)


def test_a_view_shares_memory_and_uses_its_formula(ops):
    input = leaf(2, 3)
    row = ops.first_row(input)
    assert row._base is input
    assert row.grad_fn.name() == "FirstRowBackward0"
    row.sum().backward()
    assert input.grad.tolist() == [[2, 2, 2], [0, 0, 0]]


def test_a_view_has_a_tangent(ops):
    tangent = leaf(2, 3).detach()
    with forward_ad.dual_level():
        row = ops.first_row(forward_ad.make_dual(torch.zeros_like(tangent), tangent))
        assert_close(forward_ad.unpack_dual(row).tangent, tangent[0])


def test_a_write_through_a_view_bumps_its_base(ops):
    base = torch.zeros(2, 3)
    ops.first_row(base).add_(1)
    assert base.sum() == 3
    assert base._version == 1


@pytest.mark.parametrize("written", ["view", "base"])
def test_a_write_never_replaces_a_view_s_formula(ops, written):
    base = leaf(2, 3) * 1
    row = ops.first_row(base)
    with pytest.raises(RuntimeError, match=r"(?s)view.*inplace"):
        (row if written == "view" else base).mul_(2)
        row.sum().backward()


def test_a_compiled_view_keeps_its_formula(ops):
    torch.compiler.reset()
    op, input = ops.first_row, leaf(2, 3)
    function = torch.compile(lambda input: op(input).sum(), backend="aot_eager")
    function(input).backward()
    assert input.grad.tolist() == [[2, 2, 2], [0, 0, 0]]


def test_a_view_under_torch_func_keeps_its_formula_or_raises(ops, target):
    function = torch.func.grad(lambda input: ops.first_row(input).sum())
    if target == "python":
        with pytest.raises(NotImplementedError, match="::first_row returns a view"):
            function(torch.ones(2, 1))
    else:
        assert function(torch.ones(2, 1)).tolist() == [[2], [0]]
