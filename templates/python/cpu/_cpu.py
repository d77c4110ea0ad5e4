"""The back end that runs a region's plan as compiled C++ kernels.

A plan becomes a list of 64-bit words, which `derivgen_launcher.cpp` reads. So a region is one call
into C, however many kernels it has.
"""

import ctypes
import functools
import os
import struct
from pathlib import Path
from typing import NamedTuple

import torch

from ._host import DTYPES
from ._plans import STARTS, Memory, require

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_MAX_RANK = 8
_ACCESSES = ("read", "write", "sum", "sum_by_index", "max")
_FUNCTIONS = """torch_parallel_for torch_get_num_threads aoti_torch_empty_strided
    aoti_torch_get_data_ptr aoti_torch_delete_tensor_object aoti_torch_dtype_uint8
    aoti_torch_device_type_cpu"""


class Launch(NamedTuple):
    name: str
    precision: torch.dtype
    work: list
    uses: tuple
    numbers: list


def _word(item):
    return 1 + DTYPES.index(item) if type(item) is torch.dtype else int(item or 0)


def _listed(items):
    return [len(items), *map(_word, items)]


def launch_on_cpu(call, name, work, uses, integers, reals):
    """It takes what `launch` in `derivgen_host.h` takes."""
    leading, _, _, precision, *_ = work
    require(len(leading or ()) <= _MAX_RANK)
    require(all(-(2**63) <= _word(item) < 2**63 for item in integers))
    bits = struct.unpack(f"{len(reals)}q", struct.pack(f"{len(reals)}d", *reals))
    work = [*_listed(leading or ()), leading is not None, *map(_word, work[1:])]
    numbers = _listed(integers) + _listed(bits)
    call.launches.append(Launch(name, precision, work, uses, numbers))
    return True


@functools.cache
def _runner(library):
    """The launcher's function, once it has been handed torch's."""
    host = ctypes.CDLL("torch_cpu" if os.name == "nt" else torch._C.__file__)
    functions = (getattr(host, name, None) for name in _FUNCTIONS.split())
    addresses = [ctypes.cast(item, ctypes.c_void_p).value or 0 for item in functions]
    library.derivgen_start.restype, library.derivgen_run.restype = None, ctypes.c_bool
    table = struct.pack(f"{len(addresses)}P", *addresses)
    library.derivgen_start(table, _CAPABILITY.encode())
    return library.derivgen_run


class CpuKernels:
    """`digest` names the library that `derivgen build` leaves in the package.

    Whoever can compile may set `libraries`, a function of the kernels' names, whether they compute
    in float64, whether a tensor is bfloat16, and the instruction set. It gives the launcher's library and theirs, or None.
    """

    device_types = ("cpu",)
    has_patterns = False
    takes_batches = True

    def __init__(self, digest):
        path = next(Path(__file__).parents[1].glob(f"*kernels-{digest}.*"), None)
        self.libraries = path and functools.cache(
            lambda *_: [ctypes.CDLL(str(path))] * 2
        )

    @property
    def has_kernels(self):
        return bool(self.libraries)

    def load(self, call):
        names = tuple(item.name for item in call.launches)
        if not names:  # Every output is an argument, or is not wanted.
            return None, ()
        is_double = any(item.precision == torch.float64 for item in call.launches)
        uses = (use for item in call.launches for use in item.uses)
        has_bfloat16 = any(tensor.dtype == torch.bfloat16 for tensor, *_ in uses)
        if not (
            libraries := self.libraries(names, is_double, has_bfloat16, _CAPABILITY)
        ):
            return None
        launcher, library = libraries
        tables = (ctypes.c_char.in_dll(library, f"kernel_{name}") for name in names)
        return _runner(launcher), list(map(ctypes.addressof, tables))

    def write(self, call, kernels, script):
        (run, tables), places, launches = kernels, {}, []

        def use(tensor, access, num_others=-1, is_vector=False):
            place = places.setdefault(tensor, len(places))
            return place, _ACCESSES.index(access), num_others, is_vector

        for table, item in zip(tables, call.launches, strict=True):
            uses = [word for fields in item.uses for word in use(*fields)]
            launches += [table, *item.work, len(item.uses), *uses, *item.numbers]
        words, addresses = [*_listed(call.batch_sizes), len(places)], []
        for tensor in places:
            is_new = type(tensor) is Memory and not tensor.source
            strides = tensor.strides or [0] * len(tensor.sizes)
            words += [_word(tensor.dtype), *_listed(tensor.sizes), *_listed(strides)]
            words += _listed(tensor.batch[1])
            words.append(STARTS.index(tensor.start) if is_new else -1)
            has_data = tensor.strides is not None
            addresses.append(f"{script.tensor(tensor)}.data_ptr()" if has_data else "0")
        words += [len(tables), *launches]
        plan = script.constant(struct.pack(f"{len(words)}q", *words))
        pack = script.constant(struct.Struct(f"{len(addresses)}P").pack)
        ran = f"{script.constant(run)}({plan}, {pack}({', '.join(addresses)}))"
        if tables:
            script.lines.append(f"if not {ran}: {script.constant(require)}(False)")
