"""Draws arguments for the ops in `ops.yaml`, and tells whether a call ran in blocks."""

from pathlib import Path

import torch

from tests.support.plain import Plain

SPEC = Path(__file__).with_name("ops.yaml")
PLAIN = Plain(SPEC.read_text())
NAMES = list(PLAIN.entries)


def arguments_for(name, seed=0, dtype=torch.float64, **sizes):
    """Some labels are ignored, and some rows are fully masked."""
    sizes = {"B": 2, "H": 3, "N": 11, "V": 13, "D": 3, "E": 4, "...": 2} | sizes
    shapes, found = PLAIN.entries[name]["shapes"], []
    generator = torch.Generator().manual_seed(seed)
    for item in PLAIN.schema(name).arguments:
        if item.name not in shapes:
            is_flag = isinstance(item.default_value, bool)
            found.append(seed % 2 == 0 if is_flag else item.default_value)
            continue
        shape = [sizes.get(size, size) for size in shapes[item.name]]
        values = torch.rand(shape, generator=generator, dtype=torch.float64)
        if item.name == "mask":
            mask = values < 0.7
            mask[..., 0, :] = False
            found.append(mask)
        elif item.name in ("target", "ids"):
            labels = (values * sizes["V"]).long()
            if item.name == "target":
                labels[..., 2::3] = -100
            found.append(labels)
        elif item.name == "partner":
            found.append(((2 * values - 1) * sizes["N"]).long())
        elif item.name == "group":
            found.append((values * 3).long())
        elif item.name == "share":
            found.append(values.to(dtype))
        else:
            found.append((2 * values - 1).to(dtype).requires_grad_())
    return found


def ran_in_blocks(result):
    first = result[0] if isinstance(result, tuple) else result
    return "InBlocks" in first.grad_fn.name()
