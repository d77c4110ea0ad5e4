"""Turns a plan into a function with no loop, since even one would show in a small op's time."""

import copy
import functools
import textwrap

import torch

from . import _internals
from ._patterns import traced
from ._releases import private

# These skip the dispatcher, and allocate on the current device.
_EMPTY = {
    at: private(f"_C._dynamo.guards._empty_strided_{at}") for at in ("cpu", "cuda")
}
_UNIQUE = (type(None), bool, torch.dtype, torch.layout)
_SETTINGS = (
    torch.is_grad_enabled,
    torch.get_default_dtype,
    private("_C._get_deterministic_algorithms"),
)


class Script:
    """The lines that allocate and launch. Plans that differ only in numbers share their code."""

    def __init__(self, num_arguments, device, attempt):
        self.device = device
        self.attempt = attempt
        self.lines, self.constants = [], []
        self._parameters = [f"given{at}" for at in range(num_arguments)]
        self._names = {}

    def constant(self, value):
        self.constants.append(value)
        return f"constant{len(self.constants) - 1}"

    def tensor(self, item, fills=False):
        """Its name. One of the plan's own is made when it is first named."""
        if item not in self._names:
            text = self._made(item)
            if fills and item.start is not None:
                text += f".fill_({self.constant(item.start)})"
            self._names[item] = f"tensor{len(self._names)}"
            self.lines.append(f"{self._names[item]} = {text}")
        return self._names[item]

    def _made(self, memory):
        if memory.source:
            return f"{self.tensor(memory.source)}.detach().contiguous()"
        fields = (*memory.batch[0], *memory.sizes), (*memory.batch[1], *memory.strides)
        empty = _EMPTY.get(self.device.type, functools.partial(_empty_on, self.device))
        empty = traced(functools.partial, empty, *fields, memory.dtype)
        return f"{self.constant(empty)}()"

    def write(self, call, write_launches):
        self._names = dict(zip(call.arguments, self._parameters, strict=True))
        write_launches(self)
        outputs = [at and self.tensor(at, fills=True) for at in call.outputs]
        self.lines.append(f"return True, {', '.join(map(str, outputs))}")
        if self.device.type == "cuda":
            index = self.constant(self.device.index)
            self.lines[:0] = [
                f"if {self.constant(torch.accelerator.current_device_index)}() != {index}:",
                f"    with {self.constant(torch.accelerator.device_index)}({index}):",
                f"        return run({', '.join(self._parameters)})",
            ]

    def having(self, constants):
        script = copy.copy(self)
        script.constants = list(constants)
        return script

    def function(self):
        body = "\n".join(self.lines)
        make = _maker(", ".join(self._parameters), len(self.constants), body)
        return make(*self.constants)

    def function_for(self, arguments):
        """One that gives None for a call that is not like this. None if it could not tell."""
        tensors = [item for item in arguments if isinstance(item, torch.Tensor)]
        if len(set(map(id, tensors))) < len(tensors):
            return None
        script = self.having(self.constants)
        constant = script.constant
        names, tests = [], []
        for name, item in zip(self._parameters, arguments, strict=True):
            if isinstance(item, torch.Tensor):
                names.append(name)
            elif type(item) in _UNIQUE:
                tests.append(f"{name} is {constant(item)}")
            else:
                tests.append(f"type({name}) is {constant(type(item))}")
                if type(item) is float and not abs(item) > 0:
                    name, item = f"{name}.hex()", item.hex()
                tests.append(f"{name} == {constant(copy.copy(item))}")
        matches = constant(_internals.matcher(tensors, is_exact=True))
        tests.insert(0, f"{matches}({', '.join(names)})")
        tests += (f"{constant(read)}() is {constant(read())}" for read in _SETTINGS)
        script.lines = [f"if not ({' and '.join(tests)}): return None", *self.lines]
        return script.function()


def _empty_on(device, sizes, strides, dtype):
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


@functools.lru_cache(1024)
def _maker(parameters, num_constants, body):
    constants, scope = ", ".join(f"constant{at}" for at in range(num_constants)), {}
    function = f"def run({parameters}):\n{textwrap.indent(body, '    ')}\nreturn run"
    source = f"def make({constants}):\n{textwrap.indent(function, '    ')}"
    exec(compile(source, "<plan of a region>", "exec"), {}, scope)
    return scope["make"]
