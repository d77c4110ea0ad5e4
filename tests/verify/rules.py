"""Runs `derivgen verify` on an op derived from each rule.

`python -m tests.verify.rules [GLOB ...]` takes them all, where the test takes a few.
"""

import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from tests.ops import entries
from tests.ops.derived import DERIVED, entry_for, unrefused
from tests.ops.sampling import calls_of, has_complex, has_elements, spread
from tests.verify.verifying import ROOT, verify

RULES = [name for name in DERIVED if "rule" in entries.covered_overloads()[name]]
_NUM_SAMPLES = 4

# Drawn values stay small beside a diagonal whose steps keep the singular values apart.
_DIAGONAL = (
    "torch.eye({0}.size(-2), {0}.size(-1), dtype={0}.dtype)"
    " * torch.arange(1, {0}.size(-1) + 1)"
)
_REGULAR = "{0} / (1 + {0}.abs().square()) / max({0}.shape[-2:] + [2]) + " + _DIAGONAL
_HERMITIAN = f"(({_REGULAR}) + ({_REGULAR}).mH) / 2"
_FACTOR = f"({_HERMITIAN}).triu() if upper else ({_HERMITIAN}).tril()"
# What a rule assumes of an argument, as autograd's does.
_DOMAINS = {
    "cholesky": {"self": _HERMITIAN},
    "linalg_cholesky": {"self": _HERMITIAN},
    "linalg_cholesky_ex": {"self": _HERMITIAN},
    "linalg_eigh": {"self": _HERMITIAN},
    "linalg_eigvalsh": {"self": _HERMITIAN},
    "cholesky_inverse": {"self": _FACTOR},
    "cholesky_solve": {"input2": _FACTOR},
    "linalg_eig": {"self": _REGULAR},
    "linalg_lstsq": {"self": _REGULAR},
    "linalg_lu": {"A": _REGULAR},
    "linalg_lu_factor_ex": {"A": _REGULAR},
    "linalg_qr": {"A": _REGULAR},
    "linalg_svd": {"A": _REGULAR},
    "svd": {"self": _REGULAR},
    "_ctc_loss": {"log_probs": "log_probs.log_softmax(-1)"},
    "linalg_pinv.rcond_tensor": {"rcond": "rcond * 0 + 1e-12"},
    "special_zeta": {"other": "other.abs() + 0.5"},
    # ATen's backward kernel crashes when it reflects an infinite position.
    "grid_sampler_2d": {"grid": "grid.tanh() * 2"},
}
# The arguments that replace a sample's.
_FIXED = {
    # No singular value is cut off, and no vector is arbitrary.
    "pinverse": {"rcond": 1e-15},
    "linalg_pinv.atol_rtol_tensor": {"atol": None, "rtol": None, "hermitian": False},
    "linalg_lstsq": {"rcond": None},
    "linalg_svd": {"full_matrices": False},
    "svd": {"some": True},
    "special_zeta.self_scalar": {"self": 2.5},
    "_ctc_loss": {"blank": 0, "zero_infinity": True},  # No target is the blank.
    # On purpose, these gradients are not the derivative.
    "embedding": {"padding_idx": -1, "scale_grad_by_freq": False},
}
# The phase of their vectors is arbitrary.
_UP_TO_PHASE = ("linalg_eig", "linalg_eigh", "linalg_svd", "svd")
# Their forward reads memory by its layout. In ATen's `median`, that is a fault.
_CONTIGUOUS = ("as_strided", "as_strided_copy", "_reshape_alias", "median", "nanmedian")
# Forward takes complex numbers only on a short cut, and backward raises.
_REAL = ("_adaptive_avg_pool2d", "adaptive_avg_pool3d")


def _about(name, table):
    return table.get(name) or table.get(name.partition(".")[0], {})


def trusts_its_caller(name):
    """Such a kernel checks no sizes, so a grown input would read past its memory."""
    return "backward" in name or name.startswith("_fft")


def _meant_for(name, call):
    call = call | _about(name, _FIXED)
    # The statistics would be overwritten, which the schema does not say.
    if "running_mean" in call and (call.get("training") or call.get("use_input_stats")):
        call |= {"running_mean": None, "running_var": None}
    if name == "scaled_dot_product_attention":  # It takes a mask or the flag.
        call |= {"attn_mask": None} if call.get("is_causal") else {"is_causal": False}
    return call


def _is_distinct(indices, num_spatial):
    """And long enough in each dimension for `verify` to tell what a repeat does."""
    is_long = min(indices.shape[-num_spatial:]) > 1
    return is_long and indices.flatten(-num_spatial).sort().values.diff().all()


def _samples(name):
    found = calls_of(name, entries.covered_overloads()[name]["names"])
    calls = [_meant_for(name, call) for call in unrefused(name, found)]
    calls = [call for call in calls if not has_complex(call)] or calls
    if name.startswith("max_unpool"):  # A repeated index overwrites a value.
        calls = [call for call in calls if _is_distinct(call["indices"], int(name[-2]))]
    return spread(list(filter(has_elements, calls)), _NUM_SAMPLES)


def __getattr__(op):
    """The spec names a function of this module for each op's samples."""
    for name in RULES:
        if entries.op_name(name) == op:
            return partial(_samples, name)
    raise AttributeError(op)


def _entry(name):
    entry, base = entry_for(name), name.partition(".")[0]
    entry["samples"] = f"tests.verify.rules:{entries.op_name(name)}"
    if domain := _about(name, _DOMAINS):
        entry["domain"] = {key: text.format(key) for key, text in domain.items()}
    if base in _UP_TO_PHASE:
        parts = [f"part{at}" for at in range(len(entries.schema_of(name).returns))]
        entry["let"] = {", ".join(parts): entry["forward"]}
        entry["forward"] = f"({', '.join(f'real({at} * {at}.conj())' for at in parts)})"
    elif base == "_ctc_loss":  # Part of its second output is never written.
        entry["name"] = entry["name"].rpartition("->")[0] + "-> Tensor"
        entry["forward"] += "[0]"
    elif base == "linalg_lstsq":  # As in PyTorch, its singular values are constants.
        entry["output_differentiability"] = [True, True, False, False]
    elif base == "grid_sampler_2d":  # ATen's kernel crashes on a large float16 image.
        entry["dtypes"] = ["float64", "float32"]
    if base in _CONTIGUOUS:
        entry["contiguous"] = "self"
    elif "max_pool" in base and trusts_its_caller(name):
        entry["contiguous"] = "indices"
    return entry | {"complex": base not in _REAL}


def runs(names, folder):
    for is_quick in False, True:
        if chosen := [name for name in names if trusts_its_caller(name) == is_quick]:
            spec = entries.write_spec(folder / "rules.yaml", map(_entry, chosen))
            yield verify(spec, cwd=ROOT, is_quick=is_quick)


def main():
    patterns = sys.argv[1:] or ["*"]
    names = [name for name in RULES if any(fnmatchcase(name, at) for at in patterns)]
    counts, status = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        for run in runs(names, Path(folder)):
            status |= run.status
            counts.update(row["result"] for row in run.table.values())
            for item in run.diagnostics:
                message = item["message"].replace("\n", "; ")
                print(f"{item['severity']}[{item['rule']}]: {message}", flush=True)
    print(dict(counts))
    return status


if __name__ == "__main__":
    sys.exit(main())
