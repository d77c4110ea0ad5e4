"""Ways to differentiate a derivative, each of which is run on an op and on its own text."""

from pathlib import Path

import pytest
import torch
from torch.func import grad, jvp, vjp, vmap

from tests.support import libraries
from tests.support.plain import Plain

SPEC = Path(__file__).with_name("ops.yaml")
PLAIN = Plain(SPEC.read_text())
NAMES = [name for name, entry in PLAIN.entries.items() if "shapes" in entry]
WHOLLY_FUSED = NAMES[: NAMES.index("two_layers")]
# Autograd cannot differentiate the tangents of `softmax`, `log_softmax` and `logsumexp`.
PLAIN.names["soft_maximum"] = lambda input: (input / 0.3).exp().sum(-1).log()
PLAIN.names["capped_loss"] = lambda input, target: torch.nn.functional.nll_loss(
    (shares := (3 * (input / 3).tanh()).exp()).div(shares.sum(1, True)).log(), target
)


def _attending(input, other):
    scores = (input.tanh() * input @ other.mT / other.shape[-1] ** 0.5).exp()
    return scores / scores.sum(-1, keepdim=True) @ (other.sin() * other)


PLAIN.names["attending"] = _attending
TARGETS = pytest.mark.parametrize("target", libraries.TARGETS)


def load(name, target):
    return libraries.load(SPEC, "second", target, has_kernels=True).function(name)


def arguments_for(name, seed=0, dtype=torch.float64, leading=(3, 2), **sizes):
    sizes, found = {"N": 11, "D": 19} | sizes, []
    generator = torch.Generator().manual_seed(seed)
    for key, declared in PLAIN.entries[name]["shapes"].items():
        shape = [sizes.get(size, size) for size in declared]
        shape = [*leading, *shape[1:]] if shape[0] == "..." else shape
        values = torch.rand(shape, generator=generator, dtype=torch.float64)
        if key == "index":
            found.append((values * sizes["N"]).long())
        elif key == "target":
            found.append((values * sizes["D"]).long())
            found[-1][1::3] = -100
        else:
            values = values + 0.5 if key == "scale" else 2 * values - 1
            found.append(values.to(dtype).requires_grad_())
    return found


def pattern(tensor):
    steps = torch.arange(tensor.numel(), dtype=torch.float64)
    return (steps * 0.7).cos().view(tensor.shape).to(tensor.dtype)


def first_result(function):
    def own(*arguments):
        result = function(*arguments)
        return result[0] if isinstance(result, tuple) else result

    return own


def loss_of(function):
    """It is not linear, so the gradient that the op receives has a history."""
    return lambda *arguments: first_result(function)(*arguments).sin().sum()


def moving(arguments):
    return [item for item in arguments if getattr(item, "requires_grad", False)]


def gradients(outputs, inputs, **options):
    if not (outputs := moving(outputs)):
        return [torch.zeros_like(item) for item in inputs]
    seeds = list(map(pattern, outputs))
    return torch.autograd.grad(
        outputs, inputs, seeds, materialize_grads=True, **options
    )


def of_first(function, arguments):
    return lambda first: function(first, *arguments[1:])


def on_gradients(function, arguments):
    inputs = moving(arguments)
    first = gradients([loss_of(function)(*arguments)], inputs, create_graph=True)
    return [*first, *gradients(first, inputs)]


def on_one_gradient(function, arguments):
    inputs = moving(arguments)
    first = gradients([loss_of(function)(*arguments)], inputs[-1:], create_graph=True)
    return [*first, *gradients(first, inputs)]


def third_order(function, arguments):
    inputs, found = moving(arguments), [loss_of(function)(*arguments)]
    for _ in range(3):
        found = gradients(found, inputs, create_graph=True)
    return found


def on_tangents(function, arguments):
    """The tangents have a history of their own, as those of a later layer do."""
    forward, inputs = torch.autograd.forward_ad, moving(arguments)
    with forward.dual_level():
        duals = [
            forward.make_dual(at, at.cos()) if moving([at]) else at for at in arguments
        ]
        pair = forward.unpack_dual(first_result(function)(*duals))
    return [*pair, *gradients(pair, inputs)]


def on_jvp(function, arguments):
    own, first = of_first(first_result(function), arguments), arguments[0]
    _, tangent = jvp(own, (first,), (pattern(first),))
    return [tangent, *gradients([tangent], moving(arguments))]


def on_grad(function, arguments):
    first = grad(loss_of(function))(*arguments)
    return [first, *gradients([first], moving(arguments))]


def batch_of(tensor, dim=0):
    return torch.stack([tensor, tensor * 0.9, tensor * 1.2], dim)


def on_each_sample(function, arguments):
    places = tuple(at for at, item in enumerate(arguments) if moving([item]))
    each = of_first(grad(loss_of(function), places), arguments)
    first = vmap(each, in_dims=-1)(batch_of(arguments[0], -1))
    return [*first, *gradients(first, moving(arguments))]


def through_vmap(function, arguments):
    def batched(first, *others):
        return vmap(lambda sample: first_result(function)(sample, *others))(
            batch_of(first)
        )

    return [*on_gradients(batched, arguments), *on_jvp(batched, arguments)]


def on_jacobians(function, arguments):
    """The inner batch has only gradients, and the outer only inputs."""

    def rows(first):
        result, pull = vjp(of_first(first_result(function), arguments), first)
        return vmap(pull)(batch_of(pattern(result)))[0]

    first = vmap(rows)(batch_of(arguments[0]))
    return [first, *gradients([first], moving(arguments))]


def nested(function, arguments):
    own, first = of_first(loss_of(function), arguments), arguments[0]

    def slope(inner):
        return lambda point: jvp(inner, (point,), (point.cos(),))[1]

    def over_batch(point):
        return vmap(slope(own))(batch_of(point)).sum()

    return [
        slope(grad(own))(first),
        slope(slope(own))(first),
        slope(over_batch)(first),
        grad(slope(own))(first),
        grad(lambda point: grad(own)(point).square().sum())(first),
    ]


def untracked(function, arguments):
    """Only the transforms differentiate."""
    arguments = [item.detach() for item in arguments]
    own, first = of_first(loss_of(function), arguments), arguments[0]

    def by_hand(point):
        (slope,) = torch.autograd.grad(own(point), point, create_graph=True)
        return slope.square().sum()

    def pulled(point):
        return vjp(own, point)[1](point.new_ones(()))[0]

    return [
        grad(own)(first),
        pulled(first),
        *jvp(own, (first,), (pattern(first),)),
        vmap(grad(own))(batch_of(first)),
        vmap(lambda point: jvp(own, (first,), (point,))[1])(batch_of(first)),
        grad(lambda point: vmap(own)(batch_of(point)).sum())(first),
        grad(by_hand)(first),
        grad(lambda point: pulled(point).square().sum())(first),
        *nested(function, arguments),
    ]


def batched_gradients(function, arguments):
    result = first_result(function)(*arguments)
    seeds, inputs = batch_of(pattern(result)), moving(arguments)[:1]
    options = {"is_grads_batched": True, "create_graph": True}
    first = torch.autograd.grad(result, inputs, seeds, **options)
    return [*first, *gradients(first, inputs)]


def assert_agrees(function, name, arguments, measures, **tolerance):
    def seeded(measure, function):
        torch.manual_seed(0)
        return measure(function, arguments)

    for measure in measures:
        torch.testing.assert_close(
            seeded(measure, function),
            seeded(measure, PLAIN[name]),
            msg=lambda text, name=measure.__name__: f"{name}: {text}",
            **{"rtol": 1e-8, "atol": 1e-9} | tolerance,
        )
