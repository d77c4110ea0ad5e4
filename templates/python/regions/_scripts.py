"""Turns a plan into a function with no loop, since even one would show in a small op's time."""

import copy
import functools
import textwrap

import torch

from . import _devices, _internals
from ._releases import private

_empty_on_cpu = private("_C._dynamo.guards._empty_strided_cpu")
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
        self.lines, self._constants = [], []
        self._parameters = [f"given{at}" for at in range(num_arguments)]
        self._names = {}

    def constant(self, value):
        self._constants.append(value)
        return f"constant{len(self._constants) - 1}"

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
        fields = memory.sizes, memory.strides
        if self.device.type == "cpu":
            empty = functools.partial(_empty_on_cpu, *fields, memory.dtype)
        else:
            options = {"dtype": memory.dtype, "device": self.device}
            empty = functools.partial(torch.empty_strided, *fields, **options)
        return f"{self.constant(empty)}()"

    def write(self, call, write_launches):
        self._names = dict(zip(call.arguments, self._parameters, strict=True))
        write_launches(self)
        outputs = [at and self.tensor(at, fills=True) for at in call.outputs]
        self.lines.append(f"return True, {', '.join(map(str, outputs))}")
        if self.device.type != "cpu":
            pairs = self._names.items()
            tensor = next(name for at, name in pairs if at.strides is not None)
            header = f"with {self.constant(_devices.current)}([{tensor}]):"
            self.lines = [header, *(f"    {line}" for line in self.lines)]

    def function(self):
        body = "\n".join(self.lines)
        make = _maker(", ".join(self._parameters), len(self._constants), body)
        return make(*self._constants)

    def function_for(self, arguments):
        """One that gives None for a call that is not like this. None if it could not tell."""
        tensors = [item for item in arguments if isinstance(item, torch.Tensor)]
        if len(set(map(id, tensors))) < len(tensors):
            return None
        script = copy.copy(self)
        script._constants, constant = list(self._constants), script.constant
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


@functools.lru_cache(1024)
def _maker(parameters, num_constants, body):
    constants, scope = ", ".join(f"constant{at}" for at in range(num_constants)), {}
    function = f"def run({parameters}):\n{textwrap.indent(body, '    ')}\nreturn run"
    source = f"def make({constants}):\n{textwrap.indent(function, '    ')}"
    exec(compile(source, "<plan of a region>", "exec"), {}, scope)
    return scope["make"]
