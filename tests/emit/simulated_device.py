"""A second type of device, with no hardware. Run in a process of its own.

Its tensors have shapes and dtypes but no values. Like a GPU, it refuses a tensor from the
CPU, and has an autocast of its own.
"""

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE = "simulated"
calls = []  # The name and the first argument's dtype of each.


class _Module(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


def empty(*shape, dtype=torch.float32):
    return torch._C._acc.create_empty_tensor(shape, dtype or torch.float32)


def _to_meta(item):
    if isinstance(item, torch.device):
        return torch.device("meta")
    if not isinstance(item, torch.Tensor):
        return item
    assert item.device.type == DEVICE or not item.dim(), "a tensor is on the CPU"
    return torch.empty(item.shape, dtype=item.dtype, device="meta")


def _run(op, *arguments, **keywords):
    calls.append((op.name(), getattr(tree_leaves(arguments)[0], "dtype", None)))
    if op is torch.ops.aten._copy_from.default:
        return arguments[1]
    if op._schema.is_mutable:
        tree_map(_to_meta, arguments)
        return keywords.get("out", arguments[0])
    result = op(*tree_map(_to_meta, arguments), **tree_map(_to_meta, keywords))
    return tree_map_only(
        torch.Tensor, lambda item: empty(*item.shape, dtype=item.dtype), result
    )


def _autocast_mm(first, second):
    dtype = torch.get_autocast_dtype(DEVICE)
    with torch.autocast(DEVICE, enabled=False):
        return first.to(dtype).mm(second.to(dtype))


backend_registration._setup_privateuseone_for_python_backend(DEVICE, _Module())
_fallbacks = torch.library.Library("_", "IMPL")
_fallbacks.fallback(_run, "PrivateUse1")
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("mm", _autocast_mm, "AutocastPrivateUse1")
for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith("aten::") and _name != "aten::mm":
        _aten.impl(_name, torch.library.fallthrough_kernel, "AutocastPrivateUse1")
