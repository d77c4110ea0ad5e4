import pytest
import torch
from torch.testing import assert_close

from tests.emit.features.loading import leaf, load_features, reference, wave
from tests.support.libraries import TARGETS


@pytest.fixture(autouse=True)
def _repeatable():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def library(target):
    return load_features(target)


@pytest.fixture
def ops(library):
    """The feature spec's ops, as a user of the back end calls them."""

    class Ops:
        def __getattr__(self, name):
            return library.function(name)

    return Ops()


@pytest.fixture
def agrees(library, style):
    """Checks that `use(op, input, weight)` gives what it gives with built-in ops."""

    def check(use, dtype=torch.float64, **tolerance):
        results = []
        for op in (wave(library, style), reference(style)):
            torch.manual_seed(1)
            results.append(use(op, leaf(3, 4, dtype=dtype), leaf(4, dtype=dtype)))
        assert_close(*results, **tolerance)

    return check
