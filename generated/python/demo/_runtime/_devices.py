"""The state that PyTorch keeps for each type of device: autocast, and the current one."""

import contextlib

import torch

from . import _internals

_ANYWHERE = contextlib.nullcontext()


def type_of(backend):
    """From the name in a dispatch key. A plug-in can rename its device at any time."""
    return _internals.own_device_type() if backend == "PrivateUse1" else backend.lower()


def is_autocast_enabled():
    return (
        _internals.is_common_autocast_enabled()
        or torch.is_autocast_enabled("mps")
        or torch.is_autocast_enabled("maia")
    )


def autocast_state():
    """Each device type that has autocast on, with its dtype. None if it is unknown."""
    if _internals.is_transforming():  # It hides the state, and runs backward itself.
        return None
    if not is_autocast_enabled():
        return ()
    devices = map(type_of, _internals.keys_of("Autocast").values())
    return tuple(
        (device, torch.get_autocast_dtype(device))
        for device in filter(torch.is_autocast_enabled, devices)
    )


def call_under(state, function, arguments):
    """Calls `function` under just the autocast that `autocast_state` gave."""
    if state is not None and is_autocast_enabled():
        with _internals.WithoutAutocast():
            return _enabling(state, function, arguments)
    return _enabling(state, function, arguments)


def _enabling(state, function, arguments):
    if not state:
        return function(*arguments)
    with torch.autocast(*state[0], cache_enabled=False):
        return _enabling(state[1:], function, arguments)


def _other_index(tensors):
    """The index of the first accelerator among the tensors, unless it is current."""
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and not tensor.is_cpu:
            device, accelerator = tensor.device, torch.accelerator.current_accelerator()
            # A fake tensor may name a device that the machine does not have.
            if accelerator and device.type == accelerator.type and _is_real(tensor):
                is_current = device.index == torch.accelerator.current_device_index()
                return None if is_current else device.index
    return None


def _is_real(tensor):
    return not (_internals.is_tracing() or hasattr(tensor, "fake_mode"))


def current(tensors):
    """Makes the tensors' device current, since a kernel is launched on that one."""
    index = _other_index(tensors)
    return _ANYWHERE if index is None else torch.accelerator.device_index(index)


def is_ready_for(*tensors):
    """Whether a kernel can be called on these as things stand."""
    return not is_autocast_enabled() and _other_index(tensors) is None
