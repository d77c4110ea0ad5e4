import sys

import pytest

from tests.emit.triton.loading import interpreting, with_kernels, without_kernels


@pytest.fixture(autouse=True)
def _triton():
    if sys.platform != "linux":
        pytest.skip("Triton has wheels only for Linux")
    import triton  # noqa: F401  Other tests get it as it is without the interpreter.

    with interpreting():
        yield


@pytest.fixture
def fused():
    return with_kernels("fused")


@pytest.fixture
def unfused():
    return without_kernels("fused")
