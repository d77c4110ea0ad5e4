"""Each rule and body as a derived op, and the calls on which it can be compared."""

from itertools import compress, filterfalse

from torch.utils._pytree import tree_leaves

from tests.ops import entries
from tests.ops.entries import covered_overloads, with_field
from tests.ops.sampling import builtin, calls_of, has_complex, run

# These read one triangle of a Hermitian matrix, so only Hermitian changes mean anything.
_HERMITIAN = (
    "cholesky",
    "linalg_cholesky",
    "linalg_cholesky_ex",
    "linalg_eigh",
    "linalg_eigvalsh",
)
# Their vectors have an arbitrary phase, so only the sizes of the elements mean anything.
_UP_TO_PHASE = ("linalg_eig", "linalg_eigh", "linalg_svd", "svd")
# The calls that raise on purpose.
REFUSED = {
    "lift_fresh": has_complex,  # ATen's own kernel, if the tensor requires a gradient.
    "binary_cross_entropy": lambda call: call["self"].shape != call["target"].shape,
    "rrelu": lambda call: call.get("training"),
    "embedding_bag": lambda call: call.get("scale_grad_by_freq"),
    "scaled_dot_product_attention": lambda call: call.get("dropout_p"),
}


def is_partial(name):
    """Whether the rule is that of a backward kernel, for its incoming gradient alone."""
    rule = covered_overloads()[name].get("rule")
    tensors = [
        item.name for item in entries.schema_of(name).arguments if item.type.is_tensor
    ]
    return bool(rule) and "backward" in name and not set(tensors) <= set(rule)


# These have no kernel for the CPU, or no floating input with a derivative off a kink.
_UNTESTED = (
    "mm.dtype",
    "bmm.dtype",
    "addmm.dtype",
    "baddbmm.dtype",
    "where.Scalar",
    "heaviside",
    "special_zeta.other_scalar",
)
DERIVED = [
    name
    for name in with_field("rule", "body")
    if name not in _UNTESTED and entries.can_be_entry(name)
]


def entry_for(name):
    entry = entries.derived_entry(name)
    rule = covered_overloads()[name].get("rule", {})
    # `derive` would report an argument that the rule leaves out.
    tensors = [
        item.name for item in entries.schema_of(name).arguments if item.type.has_tensors
    ]
    return entry | {
        key: "non_differentiable" for key in tensors if rule and key not in rule
    }


def meaningful(function, name):
    """`function` of a call, with what has no defined derivative taken out."""
    base = name.partition(".")[0]

    def apply(call):
        if base in _HERMITIAN:
            call = call | {"self": (call["self"] + call["self"].mH) / 2}
        outputs = run(function, builtin(name)._schema, call)
        if base in _UP_TO_PHASE:
            return [(item * item.conj()).real for item in outputs]
        # Part of the second output is memory that the kernel never writes.
        return outputs[0] if base == "_ctc_loss" else outputs

    return apply


def held_in(name, call):
    """The arguments for which the rule has no gradient."""
    rule = covered_overloads()[name].get("rule")
    return tree_leaves(
        [
            value
            for key, value in call.items()
            if rule and rule.get(key, "non_differentiable") == "non_differentiable"
        ]
    )


def unrefused(name, calls):
    return filterfalse(REFUSED.get(name.partition(".")[0], lambda call: False), calls)


def calls_for(name, limit):
    return calls_of(name, covered_overloads()[name]["names"], limit)


def as_assumed(function, name):
    """For finite differences: `function` under what its rule assumes, as autograd's does."""
    base, rule = name.partition(".")[0], covered_overloads()[name].get("rule", {})

    def apply(call):
        if base == "cholesky_inverse":  # The factor stays one.
            factor = call["self"].triu() if call.get("upper") else call["self"].tril()
            diagonal = factor.diagonal(0, -2, -1)
            call = call | {"self": factor - (diagonal - diagonal.real).diag_embed()}
        elif base in ("ctc_loss", "_ctc_loss"):  # The probabilities sum to one.
            call = call | {"log_probs": call["log_probs"].log_softmax(-1)}
        outputs = function(call)
        if base == "native_layer_norm":  # Its statistics are constants.
            return outputs[0]
        if isinstance(outputs, tuple) and "output_differentiability" in rule:
            return list(compress(outputs, rule["output_differentiability"]))
        return outputs

    return apply
