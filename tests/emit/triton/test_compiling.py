"""The interpreter accepts code that the compiler refuses, so each kernel is compiled too."""

import os
import re
from unittest.mock import patch

import pytest
import torch

import derivgen
from tests.emit.loops.fused_spec import ALONG_ROWS, ELEMENT_WISE
from tests.emit.triton.calls import (
    arguments_of,
    shaped_arguments,
    tangents,
    values_and_gradients,
)
from tests.emit.triton.loading import SPECS, region_of, with_kernels
from tests.loops import judging
from tests.support.libraries import IS_EXHAUSTIVE, run_in_child

pytestmark = pytest.mark.slow
BINARIES = {"sm_90": "cubin", "gfx942": "hsaco"}
LIBRARIES = {
    "compile_root_spec": ["demo"],
    "compile_the_rest": ["fused", "corners"],
    "compile_shaped": ["shaped"],
    "compile_loops": ["loops", "scans"],
    "compile_once_for_every_batch": ["demo", "layers"],
}
SHAPED = [
    "rotary",
    "group_norm_silu",
    "rotate",
    "token_shift",
    "chamfer",
    "message_passing",
]


def in_child(check, target):
    for name in LIBRARIES[check.__name__]:
        with_kernels(name)
    code = (
        f"from tests.emit.triton.test_compiling import *; {check.__name__}({target!r})"
    )
    with patch.dict(os.environ, TRITON_INTERPRET="0"):
        run_in_child(code)


def compiling(library, target):
    from tests.emit.triton.compiling import compiling_ops

    return compiling_ops(library, target)


def run(ops, name, shape=(4096, 4096), use=values_and_gradients):
    arguments = arguments_of(ops.module, name, shape, torch.bfloat16, "meta")
    use(getattr(ops.module, name), arguments)


def compile_root_spec(target):
    ops, compiled = compiling("demo", target)
    for op in derivgen.load(SPECS["demo"]()).ops:
        run(ops, op.name)
        if f"{op.name}_tangents" in ops.regions:
            run(ops, op.name, use=tangents)
    assert {region_of(kernel.name) for kernel in compiled} == {*ops.regions, "add_up"}
    for kernel in compiled:
        assert kernel.asm[BINARIES[target]]
        assert "atomic" not in kernel.asm["ttir"]
    if target == "sm_90":
        # Each pass of the source loads its inputs, but the machine code reads them once.
        codes = {kernel.name: kernel.asm["ptx"] for kernel in compiled}
        for name, num_loads in ("swiglu_backward", 6), ("rms_norm_backward", 3):
            assert codes[name].count("ld.global.v4.b32") == num_loads


def compile_the_rest(target):
    """Each function, and what a real launch turns into constants or makes 64 bits wide."""
    ops, compiled = compiling("fused", target)
    first = torch.empty(2, 3, dtype=torch.float16, device="meta")
    index = torch.empty(2, 1, dtype=torch.int64, device="meta")
    with ops.only_kernels():
        for number in range(len(ELEMENT_WISE)):
            getattr(ops.module, f"each{number}")(first, first, first > 0)
        for number in range(len(ALONG_ROWS)):
            getattr(ops.module, f"rows{number}")(first, first, index)
    # libdevice asks this to choose the code that flushes subnormals.
    assert not any(getattr(item.metadata, "enable_reflect_ftz", 0) for item in compiled)
    ops, compiled = compiling("corners", target)
    with ops.only_kernels():
        run(ops, "clash", (1, 1))
        run(ops, "clash", (2**18, 2**14 + 1))
        run(ops, "row_losses", (4096, 128_256))
    codes = {region_of(kernel.name): kernel.asm["ttir"] for kernel in compiled}
    assert "index out of bounds" in codes["row_losses_forward"]
    assert not re.search(r"tt\.addptr .*xi32>", codes["clash_forward"])


def compile_shaped(target):
    """One of each kind, and each way of adding up a total."""
    ops, compiled = compiling("shaped", target)
    sizes = dict.fromkeys("DEHLMNTW", 512) | {"C": 64}
    for name in SHAPED:
        arguments = shaped_arguments(name, torch.bfloat16, "meta", sizes)
        with ops.only_kernels():
            values_and_gradients(getattr(ops.module, name), arguments)
    atomic = {region_of(at.name) for at in compiled if "atomic" in at.asm["ttir"]}
    assert atomic == {"message_passing_forward", "message_passing_backward"}


def compile_loops(target):
    """A state's totals, checkpoints and masks, and scans along and across a tile."""
    ops, compiled = compiling("loops", target)
    for name in "state_space", "with_resets":
        given = judging.arguments_for(name, dtype=torch.bfloat16)
        with ops.only_kernels():
            values_and_gradients(
                getattr(ops.module, name), [at.to("meta") for at in given]
            )
    assert not any("atomic" in kernel.asm["ttir"] for kernel in compiled)
    ops, compiled = compiling("scans", target)
    first, second = (torch.empty(64, at, 64, device="meta") for at in (512, 1))
    ops.module.log_scans(
        first, second, torch.empty(5, dtype=torch.int64, device="meta")
    )
    assert any("tt.scan" in kernel.asm["ttir"] for kernel in compiled)


def compile_once_for_every_batch(target):
    for library, name in (
        ("demo", "swiglu"),
        ("demo", "snake"),
        ("demo", "rms_norm"),
        ("layers", "z_loss"),
    ):
        ops, compiled = compiling(library, target)
        kernels = []
        for num_rows in 4096, 2, 17, 48, 1001:
            run(ops, name, (num_rows, 4096))
            kernels.append([kernel.hash for kernel in compiled])
            compiled.clear()
        assert kernels[0] and kernels == kernels[:1] * 5, name


def test_a_new_batch_size_compiles_nothing():
    in_child(compile_once_for_every_batch, "sm_90")


CHECKS = [compile_the_rest, compile_loops, compile_root_spec, compile_shaped]


# Targets differ in their libraries of functions, their scans and their barriers.
@pytest.mark.parametrize(
    ("check", "target"),
    [(check, "sm_90") for check in CHECKS]
    + [(check, "gfx942") for check in CHECKS[: None if IS_EXHAUSTIVE else 2]],
)
def test_kernels_compile(check, target):
    in_child(check, target)
