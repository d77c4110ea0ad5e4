"""Turns derivative formulas in YAML into C++ and Python autograd nodes for PyTorch.

The names here and `derivgen.testing` are public. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from derivgen.version import __version__

if TYPE_CHECKING:
    from derivgen.api import check, generate, load
    from derivgen.checks.grad_usage import GradUsage, check_grad_usage, grad_usage
    from derivgen.decorator.wrapping import op
    from derivgen.diagnostics import Diagnostic
    from derivgen.errors import SpecError
    from derivgen.importing import import_ops
    from derivgen.ir.spec import Spec

__all__ = [
    "Diagnostic",
    "GradUsage",
    "Spec",
    "SpecError",
    "__version__",
    "check",
    "check_grad_usage",
    "generate",
    "grad_usage",
    "import_ops",
    "load",
    "op",
]

# Each name is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "Diagnostic": "diagnostics",
    "GradUsage": "checks.grad_usage",
    "Spec": "ir.spec",
    "SpecError": "errors",
    "check": "api",
    "check_grad_usage": "checks.grad_usage",
    "generate": "api",
    "grad_usage": "checks.grad_usage",
    "import_ops": "importing",
    "load": "api",
    "op": "decorator.wrapping",
}

if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'derivgen' has no attribute {name!r}")
        return getattr(import_module(f"derivgen.{_MODULES[name]}"), name)

    def __dir__():
        return sorted(__all__)
