"""What a GPU's autocast does to each function that has a `loop`. Fake tensors need no GPU."""

from itertools import product

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

from derivgen.kernel.autocast import PROMOTED, WIDENED
from tests.emit.triton.loading import gpu_autocast
from tests.ops.entries import covered_overloads, with_field
from tests.ops.sampling import builtin, calls_of, has_complex, is_inexact, run

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


def _dtypes(name, call, others, is_scalar):
    """The first tensor is bfloat16. With `is_scalar`, the others have no dimensions."""
    seen = []

    def moved(tensor):
        if not is_inexact(tensor):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
        seen.append(tensor)
        shape = () if is_scalar and seen[1:] else tensor.shape
        return torch.empty(
            shape, dtype=others if seen[1:] else torch.bfloat16, device="cuda"
        )

    function, given = builtin(name), tree_map_only(torch.Tensor, moved, call)
    try:
        results = tree_leaves(run(function, function._schema, given))
    except Exception:  # It takes no such arguments, or needs their values.
        return None
    return {item.dtype for item in filter(is_inexact, results)}


def _is_widened(name, call, others=torch.bfloat16, is_scalar=False):
    plain = _dtypes(name, call, others, is_scalar)
    with gpu_autocast():
        cast = _dtypes(name, call, others, is_scalar)
    return plain in (None, {torch.bfloat16}) and cast == {torch.float32}


def test_the_lists_are_pytorch_s():
    widened, promoted = set(), set()
    for name in with_field("loop"):
        calls = calls_of(name, covered_overloads()[name]["names"], limit=3)
        real = [at for at in calls if not has_complex(at) and at.get("dtype") is None]
        mixed = product(real, [torch.float32], [False, True])
        with FakeTensorMode():
            if any(_is_widened(name, call) for call in real):
                widened.add(name.partition(".")[0])
            elif any(_is_widened(name, *given) for given in mixed):
                promoted.add(name.partition(".")[0])
    assert (widened ^ WIDENED, promoted ^ PROMOTED) == (set(), set())
