"""Numerical checks of derivatives, run in real PyTorch."""
