"""Liger's kernels, under the names and with the arguments of the benchmarks' ops."""

from liger_kernel.transformers import functional

swiglu = functional.liger_swiglu
cross_entropy = functional.liger_cross_entropy


def rms_norm(input, weight, eps=1e-6):
    # By default it overwrites the gradient that it is given, which the next step uses again.
    return functional.liger_rms_norm(input, weight, eps, in_place=False)


def layer_norm(input, weight, bias, eps=1e-5):
    return functional.liger_layer_norm(input, weight, bias, eps)
