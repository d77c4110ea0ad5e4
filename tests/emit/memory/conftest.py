from pathlib import Path

import pytest

from tests.emit.memory import kernels
from tests.support.libraries import load


@pytest.fixture
def library(target):
    kernels.define()
    kernels.WRITTEN.clear()
    return load(Path(__file__).with_name("derivatives.yaml"), "memory", target)
