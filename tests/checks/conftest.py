import pytest


@pytest.fixture(scope="session")
def pytorch_header(pytorch_derivatives):
    """The header that declares the C++ helpers of PyTorch's formulas."""
    site_packages = pytorch_derivatives.parents[3]
    return site_packages / "torch/include/torch/csrc/autograd/FunctionsManual.h"
