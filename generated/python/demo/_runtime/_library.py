"""Registers ops and their kernels with the dispatcher."""

import functools

import torch

from . import (
    _compiler,
    _devices,
    _internals,
    _looping,
    _needs,
    _releases,
    _reloading,
    _self_check,
    _tracing,
)
from ._autograd import AutogradKernel
from ._batching import BatchedNode, batched_kernel, batching_rule
from ._operators import Operator
from ._structure import changed, flatten, pick, placed, tensors_in
from ._tracking import is_differentiated


class Library:
    def __init__(self, namespace, module_spec=None):
        if module_spec and _releases.NEEDS_CHECK:
            _self_check.run(Library)
        if _internals.is_defined(f"{namespace}::_derivgen_cpp"):
            raise ImportError(
                f"the C++ back end already serves `{namespace}` in this process, "
                "and only one back end can"
            )
        self.namespace = namespace
        self._package = module_spec and module_spec.parent
        self._operators = []
        if module_spec:
            _tracing.add_to_cache_key(module_spec)
            _compiler.add_fake_rules()
        # The registrations last as long as these objects.
        self._library = torch.library.Library(namespace, "FRAGMENT")
        if not _internals.is_defined(f"{namespace}::_derivgen_python"):
            shared = _reloading.lasting_library(namespace)
            shared.define("_derivgen_python() -> ()")
        if not _internals.is_defined(f"{namespace}::_derivgen_inlined"):
            _tracing.define_inlined(_reloading.lasting_library(namespace))

    def remove(self):
        self._library._destroy()

    def reload(self):
        """Puts the package's files, as they are now, in place of this library."""
        _reloading.unregister(self._library, self._operators)
        return _reloading.import_nodes(self._package)

    def add(
        self,
        schema,
        *,
        wrapper=None,
        shown=(),
        choice=None,
        reads_needs=False,
        **options,
    ):
        """`wrapper`, `batched` and `functional` are the schemas of ops that serve this one."""
        operator = (self._add_needing if reads_needs else self._add)(schema, **options)
        if choice:  # The wrapper's kernel, which gives large calls to other ops.
            operator.choice = choice
            self._add_composite(operator, wrapper, lambda arguments: choice(*arguments))
        elif wrapper:
            self._add_wrapper(operator, wrapper, shown)
        return operator

    def _add(self, schema, batched=None, functional=None, **options):
        operator = Operator(self.namespace, schema, **options)
        signature = operator.signature
        _tracing.names.add(f"{self.namespace}::{operator.name}")
        if operator.kernel:
            self._define(schema, operator)
        self._add_autograd(operator)
        self._add_autocast(operator)
        if signature.mutated and not self._has(operator, "ADInplaceOrView"):
            self._register(operator, "ADInplaceOrView", _write_recorder(operator))
        if (operator.contiguous or operator.dtypes) and not operator.kernel:
            # It runs before the user's kernel even in inference mode, which skips autograd's.
            self._register_change(operator, "BackendSelect", operator.prepared)
        if operator.is_opaque:
            self._register_change(
                operator, "ZeroTensor", functools.partial(_dense_zeros, signature)
            )
        if operator.is_opaque and _looping.is_needed(operator):
            rule = functools.partial(_looping.looping_rule, operator)
            self._register(operator, "FuncTorchBatched", rule)
        if functional and not self._has(operator, "Functionalize"):
            self._add_functional(operator, functional)
        if batched:
            self._add_batched(operator, batched)
        return operator

    def _add_needing(self, schema, **options):
        inner = self._add(**_needs.private_options(schema, **options))
        public = self._add_composite(
            inner, schema, lambda arguments: inner.dispatch(*arguments, 0)
        )
        public.call = inner.memory.around(_needs.public_call(inner, public))
        return public

    def _name(self, operator):
        overload = f".{operator.overload}" if operator.overload else ""
        return f"{self.namespace}::{operator.name}{overload}"

    def _has(self, operator, key):
        return _internals.has_kernel(self._name(operator), key)

    def _register(self, operator, key, kernel):
        """`kernel` takes the dispatch keys and a list of every argument."""

        @_internals.skip_dynamo
        def bound(keys, /, *positional, **keywords):
            return kernel(keys, operator.actual_signature.bind(positional, keywords))

        self._library.impl(self._name(operator), bound, key, with_keyset=True)

    def _register_change(self, operator, key, change):
        """A kernel that only hands on `change(arguments)`."""
        self._register(
            operator,
            key,
            lambda keys, given: operator.redispatch(keys, key, change(given)),
        )

    def _define_schema(self, schema, operator):
        if _internals.is_defined(
            f"{self.namespace}::{operator.name}", operator.overload
        ):
            raise ImportError(f"{operator.title} is already defined in this process")
        self._operators.append(operator)
        # TorchScript merges equal calls, even of a random op, unless it is told to assume
        # the worst. It cannot be told that of a schema with alias marks.
        signature = operator.signature
        analysis = "FROM_SCHEMA" if signature.has_aliases else "CONSERVATIVE"
        tags = (torch.Tag.nondeterministic_seeded,) * operator.is_random
        self._library.define(schema, analysis, tags=tags)
        _reloading.refresh(operator)
        if operator.is_random and signature.views and not signature.mutated:
            self._register(
                operator, "Tracer", functools.partial(_untraceable, operator)
            )

    def _define(self, schema, operator):
        self._define_schema(schema, operator)
        self._register(
            operator,
            "CompositeExplicitAutograd",
            lambda _, arguments: operator.run(arguments),
        )

        def fake(*positional, **keywords):
            if operator.is_opaque and not operator.fake:
                message = f"{operator.title} has no `fake`, which tracing and meta tensors need"
                raise NotImplementedError(message)
            kernel = operator.fake and operator.conforming(operator.fake)
            return operator.run(operator.signature.bind(positional, keywords), kernel)

        fake = _compiler.hiding_inner_numbers(fake)
        _internals.register_fake(self._library, self._name(operator), fake)

    def _add_autograd(self, operator):
        kernels = {
            key: AutogradKernel(operator, node) for key, node in operator.nodes.items()
        }
        if default := kernels.pop("Default", None):
            # A composite kernel of the user's would win over the alias key `Autograd`.
            keys = ["Autograd"] if operator.kernel else _internals.keys_of("Autograd")
            kernels = dict.fromkeys(keys, default) | kernels
        for key, kernel in kernels.items():
            self._register(operator, key, kernel)

    def _add_autocast(self, operator):
        for key, backend in _internals.keys_of("Autocast").items():
            if operator.autocast:
                self._register(
                    operator, key, functools.partial(_cast, operator, backend)
                )
            elif operator.is_formula:
                self._register(
                    operator, key, functools.partial(_keep_autocast, operator, key)
                )

    def _add_wrapper(self, operator, schema, shown):
        def call(arguments):
            result = operator.dispatch(*arguments)
            outputs = pick(operator.signature.outputs_of(arguments, result), shown)
            return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)

        self._add_composite(operator, schema, call)

    def _add_composite(self, operator, schema, call):
        """An op that only calls `operator`."""
        public = Operator(
            self.namespace,
            schema,
            title=operator.title,
            kernel=lambda *arguments: call(arguments),
            nodes={},
            is_random=operator.is_random,
        )
        self._define_schema(schema, public)
        public.memory = operator.memory
        scoped = public.memory.around(public.given_kernel, is_dispatched=True)
        keys = ["CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"]
        for key in keys + ["FuncTorchVmapMode"] * operator.is_random:
            self._register(public, key, lambda _, arguments: scoped(*arguments))
        return public

    def _add_batched(self, operator, schema):
        batched = self.add(
            schema,
            title=operator.title,
            kernel=batched_kernel(operator),
            nodes={
                key: BatchedNode(operator, node) for key, node in operator.nodes.items()
            },
            may_alias=True,
            is_random=operator.is_random,
            autocast=operator.autocast,
            cast_back=operator.cast_back,
        )
        # A random op must see a vmap even if none of its arguments is batched.
        for key in ("FuncTorchBatched", "FuncTorchVmapMode")[: 1 + operator.is_random]:
            for owner in (operator, batched):
                self._register(
                    owner, key, functools.partial(batching_rule, owner, batched)
                )

    def _add_functional(self, operator, schema):
        """Tracing cannot hold an op that returns what it overwrote, so it gets a copying twin."""
        signature = operator.signature
        others = [
            at for at in range(signature.num_returns) if at not in signature.written
        ]

        def copying(*arguments):
            arguments = changed(arguments, signature.mutated, torch.clone)
            outputs = signature.outputs_of(arguments, operator.dispatch(*arguments))
            values = pick(arguments, signature.mutated) + pick(outputs, others)
            return functional.signature.result_of(values)

        functional = self.add(schema, title=operator.title, kernel=copying, nodes={})

        def differentiable(keys, arguments):
            # A traced graph may be differentiated later, through the op's own node.
            if is_differentiated(tensors_in(arguments, signature.tensors)):
                return copying(*arguments)
            with _internals.BelowAutograd():
                return functional.redispatch(keys, "AutogradOther", arguments)

        self._register(functional, "Autograd", differentiable)

        def kernel(_, arguments):
            values = functional.signature.outputs_of(
                arguments, functional.dispatch(*arguments)
            )
            num_mutated = len(signature.mutated)
            targets = flatten(pick(arguments, signature.mutated))[0]
            for target, value in zip(
                targets, flatten(values[:num_mutated])[0], strict=True
            ):
                if target is not None:
                    _internals.replace_values(target, value)
            outputs = placed(
                [None] * signature.num_returns, others, values[num_mutated:]
            )
            return signature.with_written(arguments, signature.result_of(outputs))

        self._register(operator, "Functionalize", kernel)
        if others and len(others) < signature.num_returns:
            operator.call_functionally = functools.partial(kernel, None)


def _untraceable(operator, *_):
    raise NotImplementedError(
        f"torch.jit.trace would merge calls of {operator.title}, which returns a "
        "random view; use torch.export"
    )


def _write_recorder(operator):
    """A kernel that writes raw memory bumps no version, so stale tensors would go unseen."""

    def kernel(keys, arguments):
        with _internals.below_writes():
            result = operator.redispatch(keys, "ADInplaceOrView", arguments)
        written = tensors_in(arguments, operator.signature.mutated)
        torch.autograd.graph.increment_version(written)
        return result

    return kernel


def _dense_zeros(signature, arguments):
    """PyTorch's symbolic zeros say that they are contiguous, then arrive expanded."""
    return changed(arguments, signature.tensors, _internals.with_storage)


def _cast(operator, backend, _, arguments):
    device = _devices.type_of(backend)

    given = []

    def cast(tensor):
        is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        if not is_eligible or tensor.device.type != device:
            return tensor
        given.append(tensor.dtype)
        return tensor.to(operator.autocast)

    def cast_back(tensor):
        return tensor.to(given[0]) if tensor.dtype == operator.autocast else tensor

    signature = operator.signature
    positions = [at for at in signature.tensors if at not in signature.mutated]
    with _internals.WithoutAutocast():
        casts = changed(arguments, positions, cast)
        operator.memory.offer_casts(arguments, casts)
        result = operator.dispatch(*casts)
        if not (operator.cast_back and given):
            return result
        outputs = signature.outputs_of(arguments, result)
        return signature.result_of(changed(outputs, operator.cast_back, cast_back))


def _keep_autocast(operator, key, keys, arguments):
    # As in `Operator.below_autograd`, which inference mode skips.
    if torch.is_inference_mode_enabled() and not _internals.is_transforming():
        return operator.run_inlined(arguments)
    return operator.redispatch(keys, key, arguments)
