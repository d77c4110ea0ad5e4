from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value == "cpp" for value in parameters):
        item.add_marker("cpp")


@pytest.fixture(scope="session")
def pytorch_derivatives():
    """The path of PyTorch's own derivatives.yaml, in the installed wheel."""
    package = Path(find_spec("torchgen").origin).parent
    return package / "packaged/autograd/derivatives.yaml"


@pytest.fixture(scope="session")
def num_pytorch_entries(pytorch_derivatives):
    """687 in torch 2.13."""
    return len(yaml.load(pytorch_derivatives.read_bytes(), yaml.CSafeLoader))
