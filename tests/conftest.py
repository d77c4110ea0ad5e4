from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def pytorch_derivatives():
    """The path of PyTorch's own derivatives.yaml, in the installed wheel."""
    package = Path(find_spec("torchgen").origin).parent
    return package / "packaged/autograd/derivatives.yaml"
