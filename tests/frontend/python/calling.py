"""Runs a reading on ATen, and compares it and its spec with the function itself."""

import inspect

import torch
import yaml
from torch.utils._pytree import tree_flatten, tree_map

from derivgen.frontend.python.exporting import spec_text
from derivgen.frontend.python.reading import read
from derivgen.ir.schema import parse_schema
from tests.frontend.resolve.programs import module_of


def unbound(function, args):
    """A module's `forward` takes the module first."""
    if isinstance(function, torch.nn.Module):
        return type(function).forward, (function, *args)
    return function, args


def names_of(reading, function, args, kwargs):
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    bound.apply_defaults()
    return reading.objects | bound.arguments


def holds(reading, function, *args, **kwargs):
    function, args = unbound(function, args)
    names = names_of(reading, function, args, kwargs)
    try:
        return all(eval(condition, names) for condition in reading.conditions)
    except Exception:
        return False


def reading_of(function, *args, **kwargs):
    return read(*unbound(function, args), kwargs)


def outcome(function, leaves):
    """What it returns, and the gradient of each of `leaves`."""
    torch.manual_seed(0)
    result = function()
    flat = [item for item in tree_flatten(result)[0] if torch.is_tensor(item)]
    total = sum(
        (item * torch.arange(item.numel()).view(item.shape).cos()).sum()
        for item in flat
    )
    total = total + 0 * sum(leaf.sum() for leaf in leaves)
    gradients = torch.autograd.grad(total, leaves)
    return (
        tree_map(lambda item: item.detach() if torch.is_tensor(item) else item, result),
        gradients,
    )


def assert_close(actual, expected, tolerance):
    (ours, our_shape), (theirs, their_shape) = map(tree_flatten, (actual, expected))
    assert our_shape == their_shape
    for first, second in zip(ours, theirs, strict=True):
        assert type(first) is type(second)
        torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance)


def check(folder, subject, *args, tolerance=1e-5, **kwargs):
    """Both the reading of this call, and the spec that would be shipped."""
    function, given = unbound(subject, args)
    reading = read(function, given, kwargs)
    assert holds(reading, subject, *args, **kwargs)
    names = names_of(reading, function, given, kwargs)
    inputs = [eval(item.source, names) for item in reading.inputs]
    leaves = [
        *tree_flatten((args, kwargs, inputs))[0],
        *getattr(subject, "parameters", list)(),
    ]
    leaves = [
        *{
            id(leaf): leaf for leaf in leaves if getattr(leaf, "requires_grad", 0)
        }.values()
    ]
    expected = outcome(lambda: subject(*args, **kwargs), leaves)

    op = getattr(module_of(reading.text("demo"), folder), reading.name)
    actual = outcome(
        lambda: eval(reading.result, names | {"_dg_result": op(*inputs)}), leaves
    )
    assert_close(actual, expected, tolerance)

    shapes = {
        item.name: list(value.shape)
        for item, value in zip(reading.inputs, inputs, strict=True)
        if torch.is_tensor(value)
    }
    text = spec_text("demo", [(reading, [shapes])])
    (entry,) = yaml.safe_load(text)["ops"]
    known = names | dict(
        zip((item.name for item in reading.inputs), inputs, strict=True)
    )
    schema = parse_schema(entry["name"])
    keywords = {
        item.name: known[item.name] for item in schema.arguments if item.name in known
    }
    op = getattr(module_of(text, folder), reading.name)

    def flat(pair):
        return (
            [item for item in tree_flatten(pair[0])[0] if item is not None],
            pair[1],
        )

    assert_close(
        flat(outcome(lambda: op(**keywords), leaves)), flat(expected), tolerance
    )
    return reading
