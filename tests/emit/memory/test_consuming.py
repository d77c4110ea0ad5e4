"""`consumes` reuses memory where that is safe, and gives the right gradient everywhere."""

import copy
import pickle
from contextlib import nullcontext, suppress

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, grad
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from tests.emit.memory.kernels import WRITTEN

FACTOR = torch.tensor([2.0, 3.0, 5.0])
PLAIN = {
    "product": lambda x: x * FACTOR,
    "both": lambda x: x * FACTOR,
    "doubled": lambda x: x * 2,
    "loss": lambda x: x.square().sum(),
    "branching_loss": lambda x: x.square().sum(),
    "referenced": lambda x: x.square().sum(),
    "derived": lambda x: (x * 2).sin(),
    "reread": lambda x: x.square().sum(),
    "square": torch.square,
    "saved_square": torch.square,
    "viewing": torch.square,
}


def leaf():
    return torch.linspace(-1, 2, 6).reshape(2, 3).clone().requires_grad_()


def unary(ops, name):
    op = ops(name) if callable(ops) else getattr(ops, name)
    return (lambda x: op(x, FACTOR)) if name in ("product", "both") else op


def residual(op, x):
    branch = x * 4
    return grad(((op(x * 1) + branch) * 3).sum(), x)


def residual_through_a_view(op, x):
    branch = (x * 4).view(-1)
    return grad(((op(x * 1).view(-1) + branch) * 3).sum(), x)


def callers_gradient(op, x):
    output = op(x * 1)
    given = torch.full_like(output, 3)
    return grad(output, x, given), given


def gradient_asked_for(op, x):
    output = op(x * 1)
    return grad((output * 3).sum(), [x, output])


def hook_that_keeps(change):
    def use(op, x):
        output, kept = op(x * 1), []
        output.register_hook(lambda gradient: kept.append(change(gradient)))
        return grad((output * 3).sum(), x), kept

    return use


def given_by_a_hook(op, x):
    output = op(x * 1)
    array = torch.full_like(output, 3).numpy().copy()
    output.register_hook(lambda _: torch.from_numpy(array))
    return grad(output.sum(), x), array


def in_an_array(op, x):
    array = torch.zeros_like(x).detach().numpy().copy()
    output = op(torch.from_numpy(array).add_(x))
    return grad((output * 3).sum(), x), array


def expanded_gradient(op, x):
    return grad(op(x * 1).sum(), x)


def retained(op, x):
    total = (op(x * 1) * 3).sum()
    return grad(total, x, retain_graph=True), grad(total, x)


def with_graph(op, x):
    total = (op(x * 1) * 3).sum()
    return grad(total, x, create_graph=True), grad(total, x)


def batched_gradients(op, x):
    output = op(x * 1)
    given = torch.stack([torch.full_like(output, 2), torch.full_like(output, 3)])
    return grad(output, x, given, is_grads_batched=True)


def subclass_gradient(op, x):
    output = op(x * 1)
    given = TwoTensor(torch.full_like(output, 2), torch.full_like(output, 3))
    (found,) = grad(output, x, given)
    return found.a, found.b


def on_a_leaf(op, x):
    return grad(op(x).sum(), x), grad(op(x.view(1, 2, 3)).sum(), x), x


def on_a_constant(op, x):
    constant = x.detach() * 1
    return op(constant), constant


def without_grad(op, x):
    hidden = x * 1
    with torch.no_grad():
        return op(hidden), hidden


def expanded_input(op, x):
    row = x[0] * 1
    return grad(op(row.expand(2, 3)).sum(), x), row


def part_of_an_input(op, x):
    whole = x * 1
    return grad(op(whole[0]).sum() + whole[1].sum(), x)


def saved_as_an_output(op, x):
    return grad(op(x.exp()).sum(), x), grad(op(x.exp().view(1, 2, 3)).sum(), x)


def saved_as_an_input(op, x):
    first, second = x * 1, x * 2
    total = first.sin().sum() + second.sin().sum()
    return grad(total + op(first).sum() + op(second.view(1, 2, 3)).sum(), x)


def with_another_view(op, x):
    hidden = x * 1
    other = hidden.detach()
    return grad(op(hidden).sum(), x), other


def under_hooks(op, x):
    with saved_tensors_hooks(lambda item: item, lambda item: item):
        hidden = x * 1
        total = hidden.sin().sum() + op(hidden).sum() + op(x.exp()).sum()
    return grad(total, x, retain_graph=True), grad(total, x), hidden


def checkpointed(is_reentrant):
    def use(op, x):
        hidden = x * 1
        output = checkpoint(
            lambda item: op(item) + op(item.exp()), hidden, use_reentrant=is_reentrant
        )
        output.sum().backward()
        return x.grad, hidden

    return use


def transformed(op, x):
    def total(x):
        return op(x * 1).sum()

    return func.grad(total)(x), func.vmap(func.grad(total))(x), func.jacrev(op)(x), x


USES = {
    "kept_by_a_hook": hook_that_keeps(lambda gradient: gradient),
    "viewed_by_a_hook": hook_that_keeps(lambda gradient: gradient.view(-1)),
    "numpy_in_a_hook": hook_that_keeps(lambda gradient: gradient.numpy()),
    "reentrant_checkpoint": checkpointed(True),
    "checkpoint": checkpointed(False),
} | {
    use.__name__: use
    for use in (
        *(residual, residual_through_a_view, callers_gradient, gradient_asked_for),
        *(expanded_gradient, retained, with_graph, batched_gradients),
        *(subclass_gradient, on_a_leaf, on_a_constant, without_grad, expanded_input),
        *(part_of_an_input, saved_as_an_output, saved_as_an_input, with_another_view),
        *(under_hooks, transformed, given_by_a_hook, in_an_array),
    )
}


@pytest.mark.parametrize("use", USES)
def test_an_unsafe_reuse_gives_the_right_values(library, use):
    for name, plain in PLAIN.items():
        for way in library.function, library.overload:
            actual = USES[use](unary(way, name), leaf())
            assert_close(actual, USES[use](plain, leaf()), msg=f"{name}: {{}}".format)


def saved_by_a_hook(hidden):
    with saved_tensors_hooks(lambda item: item, lambda item: item):
        return hidden.sin()


class Stashing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden):
        ctx.hidden = hidden
        return hidden.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.hidden.cos()


@pytest.mark.parametrize(
    "sine",
    [
        saved_by_a_hook,
        Stashing.apply,
        lambda hidden: checkpoint(torch.sin, hidden, use_reentrant=False),
    ],
)
@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (1, 1)])
def test_a_holder_that_no_count_shows_is_right_or_raises(ops, sine, shape):
    x = torch.ones(shape, requires_grad=True)
    hidden = x * 1
    total = sine(hidden).sum() + ops.loss(hidden)
    with suppress(RuntimeError):
        assert_close(grad(total, x)[0], x.cos() + 2 * x)


@pytest.mark.parametrize("alias", [lambda item: item, lambda item: item.view(-1)])
def test_an_argument_that_aliases_another_is_copied(ops, alias):
    x = leaf()
    hidden = x * 1
    total = ops.paired(hidden, alias(hidden))
    assert_close((total, hidden), (x.square().sum() + x.sum(), x))
    assert_close(grad(total, x)[0], 2 * x + 1)


def test_a_reference_reads_the_original_value(ops):
    x = leaf()
    (first,) = grad(ops.referenced(x * 1), x, create_graph=True)
    assert_close(grad(first.square().sum(), x)[0], 8 * x)


@pytest.mark.filterwarnings("ignore:To copy construct", "ignore:torch.asarray")
@pytest.mark.parametrize("alias", [lambda item: item, lambda item: item.view(-1)])
def test_no_use_of_a_consumed_tensor_crashes_or_gives_its_new_values(ops, alias):
    uses = [
        *(torch.clone, torch.Tensor.zero_, pickle.dumps, lambda item: item[0] + 1),
        lambda item: item.detach().numpy().copy(),
        lambda item: copy.deepcopy(item.detach()).sum(),
        lambda item: item.data.sum(),
        lambda item: torch.cat([item, item]),
        lambda item: item @ item.T,
        lambda item: torch.from_dlpack(item.detach()).sum(),
        lambda item: item.untyped_storage().clone(),
        *(torch.tensor, torch.ones(1).new_tensor),
        lambda item: torch.nn.Parameter(item).sum(),
        lambda item: torch.Tensor(item).sum(),
        lambda item: torch.asarray(item, copy=True),
        lambda item: torch.as_tensor(item, dtype=torch.float64),
        lambda item: torch.cat(tensors=[item]),
        lambda item: (leaf() * 2).backward(item),
        ops.loss,
        ops.square,
    ]
    for use in uses:
        logits = leaf() * 1
        ops.loss(alias(logits))
        with pytest.raises(RuntimeError, match="consumed"):
            use(logits)


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("retains", [False, True])
def test_a_consumed_tensor_keeps_its_place_in_the_graph(ops, retains):
    x, seen = leaf(), []
    logits = x * 3
    logits.register_hook(lambda gradient: seen.append(gradient.clone()))
    if retains:
        logits.retain_grad()
    total = ops.loss(logits)
    assert (logits.shape, logits.device, logits.dtype) == (x.shape, x.device, x.dtype)
    assert logits.grad_fn.name() == "MulBackward0"
    assert_close(grad(total, [logits], retain_graph=True)[0], 6 * x)
    total.backward()
    assert_close([seen[-1], x.grad], [6 * x, 18 * x])
    with suppress(RuntimeError):
        assert_close(torch.tensor(logits), 3 * x)


def test_a_branch_that_only_reads_costs_no_copy(ops):
    logits = leaf() * 1
    address = logits.data_ptr()
    ops.branching_loss(logits).backward()
    assert [address, address] == WRITTEN


def test_the_copy_that_autocast_makes_is_reused(ops):
    x = leaf()
    logits = x.bfloat16()
    with torch.autocast("cpu"), torch.profiler.profile() as profile:
        total = ops.branching_loss(logits)
    assert "aten::clone" not in {event.name for event in profile.events()}
    assert_close(grad(total, x)[0], 2 * logits.float())


def test_a_gradient_that_is_also_read_keeps_its_value(ops):
    x, factor = leaf(), leaf()
    assert_close(grad((ops.both(x, factor) * 3).sum(), [x, factor]), (3 * x, 3 * x))


@pytest.mark.parametrize("name", ["product", "doubled"])
@pytest.mark.parametrize("shape", [(2, 3), (6,)])
def test_a_gradient_with_one_owner_is_reused(ops, name, shape):
    x, seen = leaf(), []
    output = unary(ops, name)(x)
    output.register_hook(lambda gradient: seen.append(gradient.data_ptr()))
    (found,) = grad((output.view(shape) * 3).sum(), x)
    assert [found.data_ptr()] == seen
    assert_close(found, grad((PLAIN[name](x) * 3).sum(), x)[0])


@pytest.mark.parametrize("name", ["square", "saved_square"])
def test_a_saved_value_is_reused_once_the_caller_drops_it(ops, name):
    x = leaf()
    hidden = x * 1
    address, output = hidden.data_ptr(), unary(ops, name)(hidden)
    del hidden
    assert_close(grad(output.sum(), x)[0], 2 * x)
    assert [address] == WRITTEN


@pytest.mark.parametrize("name", ["square", "saved_square"])
def test_a_saved_value_that_the_caller_names_is_copied(ops, name):
    x = leaf()
    hidden = x * 1
    assert_close(grad(unary(ops, name)(hidden).sum(), x)[0], 2 * x)
    assert_close(hidden, x)


@pytest.mark.parametrize("mode", [nullcontext, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("way", ["function", "overload"])
def test_a_named_argument_is_reused_and_then_raises(library, way, is_view, mode):
    x = leaf()
    logits = x * 1
    address = logits.data_ptr()
    with mode():
        loss = getattr(library, way)("loss")(logits.view(-1) if is_view else logits)
    assert logits.shape == (2, 3)
    for use in (torch.sum, torch.Tensor.tolist, lambda item: item.view(-1) * 2):
        with pytest.raises(RuntimeError, match="consumed as `x`"):
            use(logits)
    assert_close(grad(loss * 3, [x, logits]), (6 * x, 6 * x))
    assert [address, address] == WRITTEN


def test_a_tangent_reads_the_original_value(ops):
    x = leaf()
    with forward_ad.dual_level():
        loss = ops.loss(forward_ad.make_dual(x * 1, torch.ones(2, 3)))
        assert_close(forward_ad.unpack_dual(loss).tangent, 2 * x.sum())


@pytest.mark.parametrize("name", ["product", "loss", "square", "doubled"])
def test_compiled(ops, name):
    def run(op, x):
        return op(x).sum() + x.sin().sum()

    x, op = leaf(), unary(ops, name)
    hidden = x * 1
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    actual = grad(compiled(op, hidden), x)
    assert_close((actual, hidden), (grad(run(PLAIN[name], x), x), x))


@pytest.mark.parametrize("name", ["square", "viewing"])
def test_a_hidden_view_is_no_copy_and_notices_a_write(ops, name):
    hidden, saved = leaf() * 1, []
    with saved_tensors_hooks(lambda item: saved.append(item.data_ptr()), print):
        unary(ops, name)(hidden)
    assert saved == [hidden.data_ptr()]
    output = unary(ops, name)(hidden)
    hidden.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_a_visible_view_is_independent(ops):
    x = leaf()
    ops.shown(x)[1].zero_()
    assert_close(x, leaf())
