"""Loads a generated library, and makes an op of each of its entries."""

import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from derivgen.diagnostics import suggest
from derivgen.errors import UsageError
from derivgen.ir.schema import Argument, Schema
from derivgen.verify.facts import Facts
from derivgen.verify.inputs.cases import Case, inexact_of, placed, tensors_of
from derivgen.verify.inputs.opinfo import record_calls
from derivgen.verify.op import Arguments, CheckedOp, Function, Parameter
from derivgen.verify.process.jobs import Entry, Job, Source
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import is_inexact

_LIBRARY_SUFFIXES = (".so", ".dylib", ".dll", ".pyd")
_NUM_RECORDED_CALLS = 8


class InvalidSource(Exception):
    def __init__(self, place: Place, summary: str, cause: Exception) -> None:
        super().__init__(summary)
        self.failure = Failure("invalid-sample", place, summary, first_line(cause))


def usable_device(name: str | torch.device) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except Exception as error:
        raise UsageError(
            f"cannot use the device `{name}`: {first_line(error)}"
        ) from None
    return probe.device


def _import_folder(name: str, folder: str) -> ModuleType:
    found = importlib.util.spec_from_file_location(name, Path(folder) / "__init__.py")
    assert found and found.loader
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _by_name(
    function: Callable[..., Any], schema: Schema, keywords: Sequence[str] = ()
) -> Function:
    """`keywords` holds the function's own name for each argument, if those differ."""
    names = [item.name for item in schema.arguments]
    num_positional = sum(not item.is_keyword_only for item in schema.arguments)
    positional = names[:num_positional]
    named = list(zip(keywords or names, names, strict=True))[num_positional:]
    return lambda arguments: function(
        *[arguments[name] for name in positional],
        **{keyword: arguments[name] for keyword, name in named},
    )


def _overload(namespace: str, schema: Schema) -> Any:
    packet = getattr(getattr(torch.ops, namespace), schema.name)
    return getattr(packet, schema.overload or "default")


@cache
def _calls_of_all_ops() -> Mapping[str, Sequence[Any]]:
    return record_calls(limit=_NUM_RECORDED_CALLS)


def _recorded_samples(schema: Schema) -> list[dict[str, Any]]:
    """They do not depend on which other ops are verified, so `--op` repeats a run."""
    name = schema.full_name
    try:
        own = record_calls([name], _NUM_RECORDED_CALLS, only_own=True)
    except ImportError:  # PyTorch's samples need NumPy and expecttest.
        return []
    names = [item.name for item in schema.arguments]
    calls = own.get(name) or _calls_of_all_ops().get(name, ())
    samples = [
        dict(zip(names, call.args, strict=False)) | call.kwargs for call in calls
    ]
    # The complex cases are made from the real ones.
    real = [item for item in samples if not Case(item, 0).is_complex]
    samples = real or samples
    firsts = [next(iter(tensors_of(item).values())) for item in samples]
    if not any(tensor.numel() for tensor in firsts):
        samples += [tree_map_only(Tensor, _with_elements, item) for item in samples]
    return samples


def _with_elements(tensor: Tensor) -> Tensor:
    """Some OpInfos begin with a long run of empty batches."""
    shape = [size or 2 for size in tensor.shape]
    return tensor if tensor.numel() else tensor.new_ones(shape)


def _as_tensor(value: Any) -> Tensor:
    """Of a tensor, a number, or nested lists of either."""
    if isinstance(value, Tensor):
        return value
    if any(isinstance(leaf, Tensor) for leaf in tree_leaves(value)):
        return torch.stack([_as_tensor(item) for item in value])
    dtype = torch.tensor(value).dtype
    if dtype.is_floating_point or dtype.is_complex:
        dtype = torch.promote_types(dtype, torch.float64)
    return torch.tensor(value, dtype=dtype)


class Library:
    def __init__(self, job: Job) -> None:
        self.job, self.options = job, job.options
        self.device = usable_device(job.options.device)
        if job.options.uses_triton and self.device.type == "cpu":
            os.environ["TRITON_INTERPRET"] = "1"  # Or no kernel would run.
        sys.path[:0] = job.search_path
        for name in job.options.imports:
            try:
                if name.endswith(_LIBRARY_SUFFIXES):
                    torch.ops.load_library(name)  # type: ignore[no-untyped-call]
                else:
                    importlib.import_module(name)
            except Exception as error:
                raise UsageError(f"cannot import {name}: {first_line(error)}") from None
        self.formulas = _import_folder("_derivgen_formulas", job.formulas)
        try:
            if job.options.target == "python":
                self.module = _import_folder("_derivgen_nodes", job.library)
            else:
                torch.ops.load_library(job.library)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise UsageError(
                f"cannot load the nodes of `{job.namespace}`: {first_line(error)}"
            ) from None

    def checked_op(self, entry: Entry) -> CheckedOp:
        """Raises `InvalidSource`."""
        schema = entry.schema
        defaults = self._values(entry.defaults)
        torch.manual_seed(self.options.seed % 2**63)
        samples = list(self._samples(entry))
        is_recorded = entry.is_twin and not entry.samples
        if is_recorded:
            samples = [self._coerced(entry, item) for item in _recorded_samples(schema)]
        original = (
            _by_name(_overload("aten", schema), schema) if entry.is_twin else None
        )
        traced = entry.forward and self._formula(entry.forward)
        reference = entry.reference and self._reference(entry.reference, schema)
        if entry.dtypes and "float64" not in entry.dtypes:
            reference = reference or traced  # Which has float64, though the op has not.
        return CheckedOp(
            **{item.name: getattr(entry, item.name) for item in fields(Facts)},
            function=self._function(entry),
            parameters=[
                Parameter(
                    item.name,
                    item.type,
                    item.name in defaults,
                    defaults.get(item.name),
                    item.name in entry.differentiable,
                    item.is_mutated,
                    item.name in entry.derived,
                )
                for item in schema.arguments
            ],
            device=self.device,
            seed=self.options.seed,
            samples=samples,
            has_recorded_samples=is_recorded,
            reference=reference,
            traced=traced or original,
            domain=partial(self._inside, entry.domain) if entry.domain else None,
            dtypes=[getattr(torch, name) for name in entry.dtypes],
            namespace=self.job.namespace,
            may_fuse=self.options.may_fuse,
            is_quick=self.options.is_quick,
            original=original,
        )

    def _function(self, entry: Entry) -> Function:
        """What users of this back end call. Every output that a formula covers is returned."""
        schema = entry.schema
        if self.options.target == "python":
            public = getattr(self.module, entry.function_name)
            function = _by_name(
                public, schema, list(inspect.signature(public).parameters)
            )
        else:
            # Looked up late, so that a missing op is the forward's error, as in Python.
            def op(*positional: Any, **keywords: Any) -> Any:
                result = _overload(self.job.namespace, schema)(*positional, **keywords)
                if entry.shown is None:
                    return result
                shown = tuple(result[at] for at in entry.shown)
                return shown[0] if len(shown) == 1 else shown

            function = _by_name(op, schema)
        if schema.returns:
            return function
        mutated = [item.name for item in schema.arguments if item.is_mutated]

        def with_outputs(arguments: Arguments) -> Any:
            function(arguments)
            outputs = tuple(arguments[name] for name in mutated)
            return outputs[0] if len(outputs) == 1 else outputs

        return with_outputs

    def _values(self, source: Source) -> dict[str, Any]:
        return dict(
            zip(source.names, getattr(self.formulas, source.function)(), strict=True)
        )

    def _formula(self, source: Source) -> Function:
        formula = getattr(self.formulas, source.function)
        return lambda arguments: formula(*arguments.values())

    def _inside(self, domain: Mapping[str, Source], arguments: Arguments) -> Arguments:
        """Every formula reads the drawn values, in float32 at least."""
        drawn = inexact_of(arguments)
        wide = {
            key: item.to(torch.promote_types(item.dtype, torch.float32))
            for key, item in drawn.items()
        }
        inside = {**arguments} | {
            name: self._formula(source)(placed(arguments, wide))
            for name, source in domain.items()
            if arguments[name] is not None
        }
        found = inexact_of(inside).items()
        return placed(
            inside, {key: at.to(drawn[key].dtype) for key, at in found if key in drawn}
        )

    def _reference(self, source: Source, schema: Schema) -> Function:
        if ":" not in source.function:
            return self._formula(source)
        try:
            return _by_name(pkgutil.resolve_name(source.function), schema)
        except Exception as error:
            raise InvalidSource(
                Place("reference"), "the reference cannot be loaded", error
            ) from None

    def _samples(self, entry: Entry) -> Iterator[Arguments]:
        for number, source in enumerate(entry.samples):
            is_users = ":" in source.function
            try:
                given = (
                    list(pkgutil.resolve_name(source.function)())
                    if is_users
                    else [self._values(source)]
                )
                if not given:
                    raise ValueError(f"{source.function} gave none")
                samples = [self._coerced(entry, sample) for sample in given]
            except Exception as error:
                place = Place("sample", "" if is_users else str(number))
                raise InvalidSource(
                    place, "the samples cannot be evaluated", error
                ) from None
            yield from samples

    def _coerced(self, entry: Entry, sample: Any) -> Arguments:
        if not isinstance(sample, Mapping):
            raise TypeError(
                f"a sample maps argument names to values, and is no {type(sample).__name__}"
            )
        arguments = entry.schema.by_name
        for name in sample:
            if name not in arguments:
                help = suggest(str(name), arguments)
                raise ValueError(
                    "; ".join(filter(None, [f"there is no argument `{name}`", help]))
                )
        floating = entry.differentiable - entry.derived
        return {
            name: self._value(arguments[name], value, name in floating)
            for name, value in sample.items()
        }

    def _value(self, argument: Argument, value: Any, is_floating: bool) -> Any:
        def tensor(item: Any) -> Tensor | None:
            if item is None:
                return None
            found = _as_tensor(item).detach().to_dense().contiguous()
            return found.double() if is_floating and not is_inexact(found) else found

        if value is None or not argument.type.has_tensors:
            return value
        if not argument.type.required.is_list:
            return tensor(value)
        return [
            tensor(item) for item in ([value] if isinstance(value, Tensor) else value)
        ]
