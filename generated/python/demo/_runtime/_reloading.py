"""`importlib.reload` of the package, after it has been generated again."""

import importlib
import sys
from functools import partial

import torch

from . import _internals
from ._autograd import AutogradKernel

# A kernel for a key that is never set keeps an op's place in the dispatcher.
_UNUSED_KEY = "TESTING_ONLY_GenericMode"


def _kept(namespace):
    """A place that outlasts this module."""
    return vars(getattr(torch.ops, namespace)).setdefault("__derivgen_kept__", {})


def lasting_library(namespace):
    kept = _kept(namespace)
    if "library" not in kept:
        kept["library"] = torch.library.Library(namespace, "FRAGMENT")
    return kept["library"]


def unregister(library, operators):
    """The user and the dispatcher both hold each op's Python object, so that must live on."""
    for operator in operators:
        op, kept = operator.op, _kept(operator.namespace)
        if not _internals.has_kernel(op.name(), _UNUSED_KEY):
            lasting = lasting_library(operator.namespace)
            lasting.impl(op, torch.library.fallthrough_kernel, _UNUSED_KEY)
        kept[operator.name, operator.overload] = op
        # A graph that exists already goes on calling the ops that it was built with.
        node = operator.nodes.get("Default")
        operator.stand_in = (
            partial(AutogradKernel(operator, node), None)
            if node
            else partial(_apply, operator.kernel)
        )
    library._destroy()
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def _apply(kernel, arguments):
    return kernel(*arguments)


def refresh(operator):
    """Makes an op that has been defined again the same object as before."""
    old = _kept(operator.namespace).get((operator.name, operator.overload))
    if old is not None:
        namespace, packet = getattr(torch.ops, operator.namespace), old.overloadpacket
        new = vars(operator.op) | {"_overloadpacket": packet}
        vars(old).clear()
        vars(old).update(new)
        vars(packet).update(vars(getattr(namespace, operator.name)))
        setattr(packet, operator.overload or "default", old)
        setattr(namespace, operator.name, packet)
        operator.op = old


def import_nodes(package):
    for name in [name for name in sys.modules if name.startswith(f"{package}._")]:
        del sys.modules[name]
        vars(sys.modules[package]).pop(name.removeprefix(f"{package}."), None)
    importlib.invalidate_caches()
    return importlib.import_module(f"{package}._nodes")
