from ._ops import rms_norm

__all__ = ["rms_norm"]
