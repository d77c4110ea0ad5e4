import compileall
import gc
import os
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml


def pytest_configure():
    # Two workers share two cores, so a thread that spins takes the time of one that works.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Inductor would try each instruction set, and precompile a header for a few small kernels.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    os.environ.setdefault("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    # By this, the workers and their children know what one of them has already built.
    os.environ.setdefault("DERIVGEN_TEST_RUN", uuid.uuid4().hex)
    # Under PYTHONDONTWRITEBYTECODE, each of hundreds of children would compile derivgen.
    compileall.compile_dir(Path(__file__).parents[1] / "codegen", quiet=2)
    # Generating makes millions of objects that last, which the collector would keep visiting.
    gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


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
