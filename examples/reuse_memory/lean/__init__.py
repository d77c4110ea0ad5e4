from ._ops import cross_entropy, rms_norm, swiglu

__all__ = ["cross_entropy", "rms_norm", "swiglu"]
