"""Gives a call the dtype that a GPU's autocast would. A kernel computes in float32 anyway."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from derivgen.kernel.facts import facts
from derivgen.kernel.ir import CALL, Condition, Kind, op
from derivgen.kernel.tensors import Tensor

# Of the functions that have a `loop`. tests/ops/test_gpu_autocast.py holds both to PyTorch.
_WIDENED = """acos arccos arcsin asin binary_cross_entropy_with_logits cdist cosh
    cosine_embedding_loss cosine_similarity cross_entropy_loss cumprod cumsum exp expm1 group_norm
    hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_norm linalg_vector_norm log
    log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss nll_loss nll_loss2d
    nll_loss_nd norm pairwise_distance poisson_nll_loss pow prod reciprocal rms_norm rsqrt sinh
    smooth_l1_loss soft_margin_loss softmax softplus special_expm1 special_log1p
    special_log_softmax special_logsumexp special_softmax square sum sum_to_size tan
    triplet_margin_loss upsample_nearest1d upsample_nearest2d"""
WIDENED = frozenset(_WIDENED.split())
# Their operands are widened if any is float32, even one with no dimensions.
_PROMOTED = "addcdiv addcmul arctan2 atan2 cross dot index_put scatter_add"
PROMOTED = frozenset(_PROMOTED.split())


def is_widening() -> Condition:
    """Whether the call is on a GPU, under its autocast."""
    return facts().backend.has_autocast and op("is_widening", CALL)


def _is_real(value: Any) -> bool:
    is_real = isinstance(value, Tensor) and value.kind is Kind.REAL
    return is_real and value.dtype is not None


def _is_cast(name: str, names: Collection[str]) -> bool:
    """Autocast does not look inside ATen's own kernels, which bodies stand for."""
    return name in names and is_widening() is not False and not facts().depth


def cast_operands(
    name: str, operand: Callable[[str], Any], parameters: Sequence[str]
) -> Callable[[str], Any]:
    """`operand` gives the lowered value of each of the function's `parameters`."""
    if not _is_cast(name, PROMOTED):
        return operand
    dtypes = dict.fromkeys(at.dtype for at in map(operand, parameters) if _is_real(at))
    is_mixed = op("or", *(op("is_same", dtype, "float32") for dtype in dtypes))

    def cast(parameter: str) -> Any:
        value = operand(parameter)
        if not _is_real(value) or len(dtypes) < 2:
            return value
        dtype = op("where", is_mixed, op("widened", CALL, value.dtype), value.dtype)
        return replace(value, dtype=dtype, promoted_from=())

    return cast


def cast_result(name: str, result: Any, first: Callable[[], Any]) -> Any:
    """For a call that is given no `dtype`. One that only gives its `first` operand casts nothing."""
    if not (_is_cast(name, WIDENED) and _is_real(result)) or result is first():
        return result
    dtype = op("widened", CALL, result.dtype)
    if result.dtype in facts().counts:
        facts().counts.add(dtype)
    return replace(result, dtype=dtype, promoted_from=())
