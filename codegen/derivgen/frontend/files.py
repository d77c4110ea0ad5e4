"""Reads a spec, and the files that give its names their meaning."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from json import detect_encoding
from pathlib import Path
from typing import NamedTuple

from derivgen.frontend.resolve.headers import Declared, declared_functions
from derivgen.frontend.spec.derived import with_derived
from derivgen.frontend.spec.includes import with_included
from derivgen.frontend.spec.reader import read_spec
from derivgen.ir.spec import Spec
from derivgen.limits import MAX_FILE_SIZE
from derivgen.ops import signatures

AnyPath = str | os.PathLike[str]


class Context(NamedTuple):
    """What a spec's formulas may call, beyond its own helpers."""

    helper_files: Sequence[Spec] = ()
    table: signatures.AtenTable | None = None
    declared: Declared | None = None  # C++ helpers. None if any may exist.


def read_bytes(path: AnyPath) -> bytes:
    """A spec's bytes. Of a file over the limit, only enough to tell that it is."""
    with open(path, "rb") as file:
        return file.read(MAX_FILE_SIZE + 1)


def load_spec(
    path: str,
    data: bytes | None = None,
    *,
    entries_key: str | None = None,
    extra_keys: Collection[str] = (),
    is_helper_file: bool = False,
    unsaved: Mapping[str, bytes] | None = None,
) -> Spec:
    """A spec with the files that it includes. `unsaved` stands in for some, by real path."""
    spec = read_spec(
        path,
        read_bytes(path) if data is None else data,
        entries_key=entries_key,
        extra_keys=extra_keys,
        is_helper_file=is_helper_file,
    )
    if not spec.includes:
        return spec

    def read(path: str) -> Spec:
        data = (unsaved or {}).get(os.path.realpath(path))
        data = read_bytes(path) if data is None else data
        return read_spec(path, data, extra_keys=extra_keys)

    whole = with_included(spec, read)
    return replace(whole, ops=with_derived(whole.ops, spec.derives))


def _read_header(path: AnyPath) -> str:
    data = Path(path).read_bytes()
    # Only names matter, so a comment in a legacy encoding does no harm.
    return data.decode(detect_encoding(data), "replace")


def read_context(
    helpers: Sequence[AnyPath] = (),
    headers: Sequence[AnyPath] = (),
    native_functions: AnyPath | None = None,
) -> Context:
    helper_files = [
        load_spec(path, is_helper_file=True)
        for path in dict.fromkeys(os.fspath(item) for item in helpers)
    ]
    table = declared = None
    if native_functions is not None:
        path = os.fspath(native_functions)
        table = signatures.read_native_functions(path, Path(path).read_bytes())
    if headers:
        declared = declared_functions(*map(_read_header, headers))
    return Context(helper_files, table, declared)
