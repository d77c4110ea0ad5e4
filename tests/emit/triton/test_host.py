"""What a call costs the host: no planning for a new size, and Triton's launcher called directly."""

import os
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

from tests.emit.triton.calls import (
    SMALL,
    arguments_of,
    shaped_arguments,
    values_and_gradients,
)
from tests.emit.triton.loading import Ops, package_of, with_kernels, without_kernels
from tests.emit.triton.test_shaped import compare
from tests.support.libraries import OUTPUT, open_library, run_in_child


def counting_plans(ops):
    kind = ops.part("_launching").Region
    return patch.object(kind, "_script", autospec=True, side_effect=kind._script)


@pytest.mark.parametrize(
    ("library", "name"),
    [("demo", "swiglu"), ("demo", "rms_norm"), ("layers", "cross_entropy")],
)
def test_a_new_batch_size_plans_nothing(library, name):
    ops = with_kernels(library)

    def run(*batch):
        arguments = arguments_of(ops.module, name, (*batch, 17), torch.float32)
        with ops.only_kernels():
            results = values_and_gradients(getattr(ops, name), arguments)
        plain = getattr(without_kernels(library), name)
        assert_close(results, values_and_gradients(plain, arguments))

    with ops.with_limits(**SMALL):
        run(3)
        with counting_plans(ops) as plan:
            for size in 2, 5, 9, 16:
                run(size)
            assert plan.call_count == 0
            run(1)
            assert plan.call_count == 2


def test_a_new_number_plans_nothing_unless_the_guard_goes_another_way():
    ops, input = with_kernels("corners"), torch.tensor([1.0, -2.0])
    with ops.with_limits(), counting_plans(ops) as plan:
        for divisor, num_launches in (0.0, 0), (2.0, 1), (-3.5, 1), (0.0, 0), (4.0, 1):
            with ops.launches() as names:
                assert_close(ops.scaled_down(input, divisor), input.sin() / divisor)
            assert len(names) == num_launches
        assert plan.call_count == 2


@pytest.mark.slow
def test_sizes_that_change_the_tiles_or_break_the_guard_are_planned_anew():
    ops = with_kernels("shaped")
    with ops.with_limits(**SMALL), ops.only_kernels():
        for sizes in {"D": 3}, {"D": 4, "B": 3}, {"D": 33}, {"D": 3, "T": 9}:
            compare("modulated_norm", shaped_arguments("modulated_norm", sizes=sizes))
    input, shift, scale = shaped_arguments("modulated_norm")
    ops.modulated_norm(input, shift, scale)
    with pytest.raises(RuntimeError, match="must match the size"):
        ops.modulated_norm(input, shift[:, :5].contiguous(), scale)


def launch_directly():
    """Through Triton's real launcher, into a driver that does nothing."""
    import triton

    from benchmarks.without_gpu import launch_into_nothing, taking

    triton.knobs.cache.dir = str(OUTPUT / "triton")
    num_launches = launch_into_nothing()
    ops = Ops(open_library("python", *package_of("demo")))
    runtime, driver = taking(ops.module, "cpu"), triton.runtime.driver.active
    input, weight = torch.randn(2 * 512 + 1), torch.randn(512)
    aligned, shifted = input[:-1].view(2, 512), input[1:].view(2, 512)

    def kinds(item):
        if isinstance(item, tuple):
            return tuple(map(kinds, item))
        address = item.data_ptr() if torch.is_tensor(item) else item
        is_address = type(address) is int and address > 2**20
        return "new" if is_address and address != aligned.data_ptr() else address

    def run(rows):
        """What the launcher got but for Triton's hooks, and how often Triton chose a build."""
        launcher = driver.launcher_cls
        with (
            patch.object(runtime, "launch", wraps=runtime.launch) as chosen,
            patch.object(
                launcher, "__call__", autospec=True, side_effect=launcher.__call__
            ) as got,
        ):
            values_and_gradients(ops.module.rms_norm, [rows, weight])
        given = [kinds(at.args[:7] + at.args[10:]) for at in got.call_args_list]
        return given, chosen.call_count

    (first, num_first), (second, num_second) = run(aligned), run(aligned)
    assert (num_first, num_second, num_launches.value) == (3, 0, 6)
    assert first == second and aligned.data_ptr() in first[0]
    assert run(shifted)[1] == 2  # `add_up` does not read it.
    assert run(aligned) == (first, 0)
    triton.knobs.runtime.launch_enter_hook.add(lambda _: None)
    assert run(aligned)[1] == 3


@pytest.mark.slow
@pytest.mark.cpp
def test_a_repeated_call_launches_what_triton_chose_for_the_first():
    with_kernels("demo")
    with patch.dict(os.environ, TRITON_INTERPRET="0"):
        run_in_child("from tests.emit.triton.test_host import *; launch_directly()")
