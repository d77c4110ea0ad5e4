"""Kernels that autograd and Dynamo cannot see into: NumPy on the tensors' own memory."""

import functools

import numpy
import torch

# The calls of `wave_backward`, and its last mask and addresses.
_log = [0, 0, 0, 0]


def _array(tensor):
    assert tensor.is_contiguous(), "a raw kernel was given a strided tensor"
    return tensor.numpy()


def _wave(input, weight, rounds):
    result = numpy.sin(_array(input)) * _array(weight)
    return numpy.asarray(result.round() if rounds else result)


def wave(input, weight, rounds):
    return torch.from_numpy(_wave(input, weight, rounds))


def wave_(input, weight, rounds):
    _array(input)[...] = _wave(input, weight, rounds)
    return input


def wave_and_sine(input, weight):
    return wave(input, weight, False), torch.from_numpy(numpy.sin(_array(input)))


def wave_backward(grad, input, weight, sine, mask):
    _log[:] = _log[0] + 1, mask[0] + 2 * mask[1], grad.data_ptr(), input.data_ptr()
    for_input = _array(grad) * _array(weight) * numpy.cos(_array(input))
    for_weight = (_array(grad) * _array(sine)).reshape(-1, weight.numel()).sum(0)
    return torch.from_numpy(for_input), torch.from_numpy(for_weight).view(weight.shape)


def add_to(total, input):
    _array(total)[...] += _array(input)


def combine(first, second):
    return torch.from_numpy(
        _array(first) + (100 if second is None else 2 * _array(second))
    )


def identity(input):
    return input


def log(like):
    return torch.tensor(_log)


def jitter(input):
    return input + torch.rand_like(input)


def current_device(like):
    return torch.accelerator.current_device_index()


def cosine(input):
    return input.cos()


@functools.cache
def define_support():
    """An op of another library, for an `op` helper."""
    library = torch.library.Library("features_support", "DEF")
    library.define("cosine(Tensor input) -> Tensor")
    library.impl(
        "cosine",
        lambda input: torch.from_numpy(numpy.cos(input.detach().numpy())),
        "CPU",
    )
    torch.library.register_fake(
        "features_support::cosine", torch.empty_like, lib=library
    )
    return library


def _double_(input):
    _array(input.detach())[...] *= 2
    return input


def _external_wave(input, weight, rounds=False):
    return wave(input.detach(), weight.detach(), rounds)


@functools.cache
def define_external(namespace):
    """The user's own ops, for the entries with no `forward`."""
    library = torch.library.Library(namespace, "FRAGMENT")
    library.define(
        "external_wave(Tensor input, Tensor weight, bool rounds=False) -> Tensor"
    )
    library.impl("external_wave", _external_wave, "CPU")
    torch.library.register_fake(
        f"{namespace}::external_wave",
        lambda input, *_: input.new_empty(input.shape),
        lib=library,
    )
    library.define("external_double_(Tensor(a!) input) -> Tensor(a!)")
    library.impl("external_double_", _double_, "CPU")
    library.define("external_hidden(Tensor input) -> (Tensor output, Tensor slope)")
    library.impl("external_hidden", lambda input: (input.sin(), input.cos()), "CPU")
    return library
