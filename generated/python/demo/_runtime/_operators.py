"""A dispatcher op, and the user's kernels that it may call."""

import contextlib
import functools
import importlib
import sys

import torch

from . import _devices, _internals, _memory, _numbers, _subclasses, _tracing
from ._direct import direct_call
from ._releases import name_missing_function
from ._signature import Signature, differ
from ._structure import changed, tensors_in


def _find(namespace, name, overload, title):
    packet = getattr(getattr(torch.ops, namespace), name, None)
    op = getattr(packet, overload or "default", None)
    if op is None:
        raise RuntimeError(
            f"{title} needs the op {namespace}::{name}, which is not defined; "
            "load the library that defines it first"
        )
    return op


def _attribute(module, path):
    for name in path.split("."):
        module = getattr(module, name)
    return module


@_internals.constant_for_dynamo
def _import(module, path, title):
    try:
        _attribute(importlib.import_module(module), path)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"{title} cannot load {module}:{path}: {error}") from error


def python_kernel(target, title):
    """The function `module:name`, imported when it is first called."""
    module, _, path = target.partition(":")
    _tracing.kernel_modules.add(module)

    def load(*arguments, **keywords):
        _import(module, path, title)
        function = _attribute(sys.modules[module], path)
        if not torch.compiler.is_dynamo_compiling():
            # From now on, a call runs no Python but the kernel's own.
            kernel.__setstate__((function, (), {}, None))
        return function(*arguments, **keywords)

    kernel = functools.partial(load)
    return kernel


def op_kernel(target, title):
    """The dispatcher's op `namespace::name.overload`, with every argument by position."""
    namespace, _, full_name = target.partition("::")
    name, _, overload = full_name.partition(".")

    @functools.cache
    def load():
        op = _find(namespace, name, overload, title)
        return op, Signature(_internals.schema_of(op))

    def kernel(*arguments, **keywords):
        op, signature = load()
        positional, keywords = signature.split(
            signature.bind((*arguments, *keywords.values()), {})
        )
        return op(*positional, **keywords)

    return kernel


def _unviewed(tensor):
    return tensor.detach() if _internals.is_view(tensor) else tensor


class Operator:
    def __init__(
        self,
        namespace,
        schema,
        *,
        title,
        kernel=None,
        nodes,
        fake=None,
        is_opaque=False,
        may_alias=False,
        is_random=False,
        is_block=False,
        allows_view_writes=False,
        delegate=None,
        contiguous=(),
        reused=(),
        lent=None,
        autocast=None,
        cast_back=(),
        dtypes=(),
    ):
        self.schema = _internals.parse_schema(schema)
        self.namespace = namespace
        self.name = self.schema.name
        self.overload = self.schema.overload_name
        self.signature = Signature(self.schema)
        self.title = title
        self.nodes = nodes
        if is_opaque:
            kernel, fake = _numbers.with_numbers_checked(self, kernel, fake)
        self.fake = fake
        self.is_opaque = is_opaque
        self.is_random = is_random
        self.allows_view_writes = allows_view_writes
        self.contiguous = contiguous
        self.autocast = autocast
        self.cast_back = cast_back
        self.dtypes = dtypes
        kernel = kernel and self.with_dtypes(kernel)
        # The helper that `kernel` only hands its arguments to.
        self.delegate = delegate if delegate and delegate.direct else None
        self.lacks_rule = False  # Whether DTensor has been seen to.
        self.may_alias = bool(kernel) and may_alias
        self.stand_in = None  # For the dispatcher, once the package has been reloaded.
        # The compiler refuses an op that returns both what it overwrote and something new.
        self.call_functionally = None
        # None for an op that the user's own library defines.
        self.given_kernel = kernel
        self.formula = (
            self._with_contiguous(kernel) if kernel and contiguous else kernel
        )
        self.kernel = kernel and self.finishing(self.formula)
        self.direct = direct_call(self)
        self.memory = _memory.Forward(self, reused, lent or {})
        self.call = self.memory.around(self.direct or self.dispatch)
        if is_block:  # Only a node calls it, with plain tensors and no mode.
            self.call = kernel

    def check_dtypes(self, arguments):
        for position in self.signature.tensors if self.dtypes else ():
            for tensor in tensors_in(arguments, [position]):
                dtype = tensor.dtype.to_real()
                if dtype.is_floating_point and dtype not in self.dtypes:
                    raise RuntimeError(
                        f"{self.title} does not take {tensor.dtype} for "
                        f"`{self.signature.names[position]}`; its `dtypes` are "
                        f"{', '.join(map(str, self.dtypes))}"
                    )

    def prepared(self, arguments):
        """As the user's own kernel takes them."""
        self.check_dtypes(arguments)
        return changed(arguments, self.contiguous, torch.Tensor.contiguous)

    def with_dtypes(self, kernel):
        def wrapped(*arguments):
            self.check_dtypes(arguments)
            return kernel(*arguments)

        return wrapped if self.dtypes else kernel

    def _with_contiguous(self, kernel):
        def wrapped(*arguments):
            return kernel(*changed(arguments, self.contiguous, torch.Tensor.contiguous))

        return wrapped

    def finishing(self, kernel):
        """Even a new result can be a view of a temporary, as that of `linear` is.

        Autograd would refuse a write to it, and a tangent with other strides.
        """
        if self.may_alias:
            return self.conforming(kernel)
        signature, is_view = self.signature, _internals.is_view
        fresh = [at for at in signature.new_outputs if at not in signature.views]

        def single(*arguments):
            result = kernel(*arguments)
            return result.detach() if result is not None and is_view(result) else result

        def several(*arguments):
            outputs = signature.outputs_of(arguments, kernel(*arguments))
            return signature.result_of(changed(outputs, fresh, _unviewed))

        is_single = [str(item.type) for item in self.schema.returns] == ["Tensor"]
        return (single if is_single else several) if fresh else kernel

    def conforming(self, kernel):
        conform, title = self.signature.conform, self.title
        return lambda *arguments: conform(arguments, kernel(*arguments), title)

    def dispatch(self, *arguments):
        if self.stand_in:
            return self.stand_in(arguments)
        op = _find(self.namespace, self.name, self.overload, self.title)
        positional, keywords = self.signature.split(arguments)
        # The autograd kernel does these too, but another op's kernel runs below it.
        if not torch.compiler.is_dynamo_compiling():
            if self.is_made_of_ops and _tracing.is_for_onnx():
                return self.run(arguments)
            if not _internals.may_record() and _subclasses.are_among(self, arguments):
                call_whole = functools.partial(op, *positional, **keywords)
                return _subclasses.call(self, arguments, call_whole)
        return op(*positional, **keywords)

    @functools.cached_property
    def op(self):
        return _find(self.namespace, self.name, self.overload, self.title)

    @functools.cached_property
    def actual_signature(self):
        """That of the op as it is defined, whose defaults its kernels must fill in."""
        if self.kernel:
            return self.signature
        actual = _internals.schema_of(self.op)
        if differ(self.schema, actual):
            message = f"{self.title} is `{self.schema}` in the spec, but is defined as `{actual}`"
            raise RuntimeError(message)
        self.signature = Signature(actual)
        return self.signature

    def redispatch(self, keys, key, arguments):
        positional, keywords = self.signature.split(arguments)
        return self.op.redispatch(
            _internals.keys_after(keys, key), *positional, **keywords
        )

    def below_autograd(self, keys, arguments, records_writes, has_numbers):
        signature = self.signature
        skips_writes = signature.mutated and not records_writes
        guard = _internals.below_writes() if skips_writes else contextlib.nullcontext()
        with _internals.BelowAutograd(), guard:
            if self.stand_in or (self.is_made_of_ops and _tracing.is_for_onnx()):
                return self.run(arguments)
            key = "ADInplaceOrView" if skips_writes else "AutogradOther"
            call_whole = functools.partial(self.redispatch, keys, key, arguments)
            if self.is_formula and self._must_be_inlined():
                return self.run_inlined(arguments)
            if self.call_functionally and _internals.is_functionalizing():
                return self.call_functionally(arguments)
            if has_numbers:
                return self.dispatch(*arguments)
            if _subclasses.are_among(self, arguments):
                result = _subclasses.call(self, arguments, call_whole)
            else:
                with _devices.current(tensors_in(arguments, signature.tensors)):
                    result = call_whole()
            result = signature.with_written(arguments, result)
            return result if self.kernel else self._distinct(arguments, result)

    def _must_be_inlined(self):
        if _internals.is_transforming():
            return False
        # A trace has no autocast state when it is run.
        if _devices.is_autocast_enabled():
            return True
        # PyTorch's own view ops record the view. Only a plain trace can hold this one.
        is_plain_trace = _internals.is_tracing() and not _internals.is_functionalizing()
        return bool(self.signature.views) and not is_plain_trace

    def run_inlined(self, arguments):
        """Whatever watches sees the calls in `forward`, and not the op."""
        inputs = sorted({at for node in self.nodes.values() for at in node.inputs})
        result = self.run(arguments)
        if inputs and _tracing.may_differentiate_later():
            signature = self.signature
            outputs = signature.outputs_of(arguments, result)
            tracked = sorted(
                {at for node in self.nodes.values() for at in node.outputs}
            )
            getattr(torch.ops, self.namespace)._derivgen_inlined.default(
                tensors_in(arguments, inputs), tensors_in(outputs, tracked), self.title
            )
        return result

    def call_user_kernel(self, *arguments):
        """For an op that the user's own library defines."""
        positional, keywords = self.actual_signature.split(arguments)
        with _internals.BelowAutograd():
            return self._distinct(arguments, self.op(*positional, **keywords))

    def _distinct(self, arguments, result):
        """A user's op may return its input, which must not take this op's history."""
        signature = self.signature
        outputs = signature.outputs_of(arguments, result)
        inputs = tensors_in(arguments, signature.tensors)

        def own(tensor):
            if not any(tensor is other for other in inputs):
                inputs.append(tensor)
                return tensor
            return tensor.clone()

        return signature.result_of(changed(outputs, signature.new_outputs, own))

    @property
    def is_made_of_ops(self):
        return bool(self.kernel and self.nodes) and not self.is_opaque

    @property
    def is_formula(self):
        return self.is_made_of_ops and not self.signature.mutated

    def run(self, arguments, kernel=None):
        """Runs the kernel below autograd, where no op inside it may make a node."""
        records_views = bool(self.signature.views) and torch.is_grad_enabled()
        # A cast that is cached here has no history, so a later op would lose a gradient.
        has_cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        device = _devices.current(tensors_in(arguments, self.signature.tensors))
        try:
            with torch.set_grad_enabled(records_views), device:
                return (kernel or self.kernel)(*arguments)
        except AttributeError as error:
            name_missing_function(self.title, error)
            raise
        finally:
            torch.set_autocast_cache_enabled(has_cache)
