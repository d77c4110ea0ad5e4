"""Which releases of PyTorch these nodes run on."""

import functools
import os
import re

import torch

OLDEST, LATEST = (2, 8), (2, 16)
RELEASE = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
_allows_any = bool(os.environ.get("DERIVGEN_ALLOW_ANY_TORCH"))
NEEDS_CHECK = bool(os.environ.get("DERIVGEN_CHECK_TORCH")) or (
    RELEASE > LATEST and not _allows_any
)
missing = []  # The private APIs that this release lacks.

if RELEASE < OLDEST and not _allows_any:
    raise ImportError(
        f"these nodes need torch {OLDEST[0]}.{OLDEST[1]} or later, not "
        f"{torch.__version__}. To try it anyway, set DERIVGEN_ALLOW_ANY_TORCH=1 and "
        "run `derivgen verify`."
    )


def refusal(change):
    return ImportError(
        f"these nodes cannot run on torch {torch.__version__}: {change}. Generate them "
        f"with a later derivgen, or use torch {LATEST[0]}.{LATEST[1]}."
    )


def private(path):
    """`torch.PATH`, or a stand-in that raises when it is called."""
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        missing.append(f"torch.{path}")

    def absent(*arguments, **keywords):
        raise refusal(f"it has no `torch.{path}`")

    return absent


def name_missing_function(title, error):
    """Raises in place of an `AttributeError` that came from calling PyTorch by name."""
    owner = error.obj
    if isinstance(owner, torch.Tensor):
        prefix = "Tensor"
    elif isinstance(owner, torch._ops.OpOverloadPacket):
        prefix = f"torch.ops.{owner}"
    else:
        prefix = str(getattr(owner, "__name__", ""))
    if prefix.partition(".")[0] in ("torch", "Tensor"):
        raise RuntimeError(
            f"{title} calls `{prefix}.{error.name}`, which torch "
            f"{torch.__version__} does not have"
        ) from error
