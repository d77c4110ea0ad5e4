import pytest
import torch

from tests.emit.loops.fused_spec import load_fused


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def fused():
    return load_fused("cpp").ops


@pytest.fixture
def unfused():
    return load_fused("python").ops
