import pytest

from tests.emit.loops.fused_spec import load_fused


@pytest.fixture
def fused():
    return load_fused("cpp").ops


@pytest.fixture
def unfused():
    return load_fused("python").ops
