"""`import_ops`: from a spec to its ops in one call, for notebooks and scripts."""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from derivgen.api import listed, load, write_nodes
from derivgen.compile.cache import digest_of, private_folder
from derivgen.compile.kernels import compile_on_demand
from derivgen.compile.shared_library import compile_library
from derivgen.compile.toolchain import CompileError
from derivgen.errors import UsageError
from derivgen.frontend.files import AnyPath
from derivgen.ir.spec import Spec
from derivgen.output.files import locked
from derivgen.output.folders import folder_of
from derivgen.version import __version__

_lock = threading.RLock()
# By namespace and target: the text that was last imported, and the C++ library's digest.
_texts: dict[tuple[str, str], list[str]] = {}
_digests: dict[str, str] = {}


def import_ops(
    spec: AnyPath,
    *,
    target: str = "python",
    sources: Iterable[AnyPath] = (),
    include_dirs: Iterable[AnyPath] = (),
    triton: bool = False,
) -> ModuleType:
    """The ops of `spec` as it is now, generated into derivgen's cache.

    For Python that is a package, whose kernels are compiled as calls need them.
    For C++ that is `torch.ops.NS`, built with the kernels in `sources`. Raises
    `SpecError` if the spec has errors, and `ImportError` if the C++ does not build or
    this process has loaded an earlier build of it.
    """
    if target not in ("python", "cpp"):
        raise UsageError(f"`target` takes 'python' or 'cpp', not {target!r}")
    import torch

    path, loaded = Path(spec).resolve(), load(spec)
    files = [Path(item).resolve() for item in listed(sources)]
    folders = [*(Path(item).resolve() for item in listed(include_dirs)), path.parent]
    owner = repr((path, files, folders, sys.prefix, torch.__version__, __version__))
    output = private_folder("imported") / digest_of(owner)
    output.mkdir(parents=True, exist_ok=True)
    namespace = loaded.namespace or ""
    texts = [owner, str(triton), *(source.text for source in loaded.sources)]
    with _lock, locked(output):
        key = namespace, target
        is_fresh = _texts.get(key) == texts
        if not (is_fresh and folder_of(output, target, namespace).is_dir()):
            _texts.pop(key, None)
            write_nodes(loaded, output, [target], triton=triton, has_cpu_kernels=True)
        if target == "cpp":
            module = _load_library(namespace, output, files, folders)
        else:
            known = sys.modules.get(f"derivgen_ops_{namespace}") if is_fresh else None
            module = known or _import_package(loaded, output, triton)
        _texts[key] = texts
    return module


def _import_package(spec: Spec, output: Path, triton: bool) -> ModuleType:
    """Running a package's `__init__.py` in a module that has run it before reloads it."""
    from derivgen.decorator.entries import specialize_on_demand

    namespace = spec.namespace or ""
    name = f"derivgen_ops_{namespace}"
    path = folder_of(output, "python", namespace) / "__init__.py"
    found = importlib.util.spec_from_file_location(name, path)
    assert found and found.loader
    new = importlib.util.module_from_spec(found)
    module = sys.modules.setdefault(name, new)
    for function in getattr(module, "__all__", ()):
        vars(module).pop(function, None)
    vars(module).update(vars(new))
    found.loader.exec_module(module)
    compile_on_demand(module)
    specialize_on_demand(module, spec, triton)
    return module


def _load_library(
    namespace: str, output: Path, sources: list[Path], include_dirs: list[Path]
) -> ModuleType:
    import torch

    ops: ModuleType = getattr(torch.ops, namespace)
    is_served = hasattr(ops, "_derivgen_python") or hasattr(ops, "_derivgen_cpp")
    if is_served and namespace not in _digests:
        raise ImportError(f"other nodes already serve `{namespace}` in this process")
    try:
        library = compile_library(
            folder_of(output, "cpp", namespace),
            output / "release",
            sources=sources,
            include_dirs=include_dirs,
        )
    except CompileError as error:
        raise ImportError(f"`{namespace}` does not build:\n{error.log}") from None
    digest = digest_of(library.read_bytes())
    if namespace not in _digests:
        torch.ops.load_library(os.fspath(library))  # type: ignore[no-untyped-call]
    if _digests.setdefault(namespace, digest) != digest:
        raise ImportError(
            f"`{namespace}` has changed, and a process cannot unload a C++ library: "
            "restart Python, or use target='python' while you edit"
        )
    return ops
