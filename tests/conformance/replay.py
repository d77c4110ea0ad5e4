"""Replays one recorded call on a twin and on the built-in op, and compares the two."""

from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

VALUES = "values"
GRADIENTS = "gradients"
SECOND = "second derivatives"
TANGENTS = "tangents"
STAGES = (VALUES, GRADIENTS, SECOND, TANGENTS)
# Both sides do the same maths, so only the rounding may differ.
_TOLERANCE = {"rtol": 1e-9, "atol": 1e-11}
_MAX_SINGLES = 4


class Probe(NamedTuple):
    stage: str
    inputs: tuple[int, ...] = ()  # The leaves that are differentiated.
    output: int | None = None  # If given, no other output gets a gradient.

    def __str__(self):
        inputs = f" for tensors {list(self.inputs)}" if self.inputs else ""
        output = "" if self.output is None else f" from output {self.output}"
        return f"{self.stage}{inputs}{output}"


class Seen(NamedTuple):
    values: list
    nodes: list = []  # noqa: RUF012  # For each root, its node's class and name.
    have_run: list = []  # noqa: RUF012


def _is_inexact(value):
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and (value.is_floating_point() or value.is_complex())


def _noise(like, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(like.shape, dtype=like.dtype, generator=generator)


@contextmanager
def _deterministic(is_on):
    """Fills new memory, since some ops return what they never wrote."""
    torch._C._set_deterministic_algorithms(is_on)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def _with_tensors(schema, args):
    """A number that stands for a tensor, which only ATen's own ops take, as a tensor."""
    dtypes = {float: torch.float64, complex: torch.complex128}
    return [
        (
            torch.tensor(value, dtype=dtypes.get(type(value)))
            if str(parameter.type) == "Tensor"
            and isinstance(value, int | float | complex)
            else value
        )
        for parameter, value in zip(schema.arguments, args, strict=False)
    ]


class Replay:
    """One call. The built-in op decides what is asked: whatever it can answer.

    With `finite_only`, an element for which it gives an infinity or NaN is not compared.
    """

    def __init__(self, builtin, call, finite_only=False):
        self.finite_only = finite_only
        args = _with_tensors(builtin._schema, call.args)
        self.leaves, self.structure = tree_flatten((args, call.kwargs))
        self.builtin = builtin
        self.expected = {}
        self.is_deterministic = True
        self.is_deterministic = self._expect(
            Probe(VALUES)
        )  # A few ops refuse the mode.
        if not self._expect(Probe(VALUES)):
            return
        inexact = [at for at, leaf in enumerate(self.leaves) if _is_inexact(leaf)]
        # One input at a time shows what is saved, masked or dropped as zero.
        singles = [
            at for at in inexact[:_MAX_SINGLES] if self._expect(Probe(GRADIENTS, (at,)))
        ]
        # An input with no gradient is left alone: PyTorch drops its tangent unannounced.
        inputs = (*singles, *inexact[_MAX_SINGLES:])
        if not inputs or not self._expect(Probe(GRADIENTS, inputs)):
            return
        self._expect(Probe(SECOND, inputs))
        for group in (inputs, *((at,) for at in singles)):
            self._expect(Probe(TANGENTS, group))
        num_roots = len(self.expected[Probe(GRADIENTS, inputs)].nodes)
        for output in range(min(num_roots, _MAX_SINGLES) if num_roots > 1 else 0):
            self._expect(Probe(GRADIENTS, inputs, output))

    def _expect(self, probe):
        if probe not in self.expected:
            try:
                self.expected[probe] = self.observe(self.builtin, probe)
            except (RuntimeError, IndexError):
                return False
        return True

    def _call(self, function, replacements):
        """The outputs, and the arguments as the op left them."""
        leaves = [
            replacements.get(at, leaf.clone()) if torch.is_tensor(leaf) else leaf
            for at, leaf in enumerate(self.leaves)
        ]
        args, kwargs = tree_unflatten(leaves, self.structure)
        torch.default_generator.manual_seed(0)
        with _deterministic(self.is_deterministic):
            outputs = tree_leaves(function(*args, **kwargs))
        return outputs, list(filter(torch.is_tensor, leaves))

    def observe(self, function, probe):
        if probe.stage == VALUES:
            outputs, arguments = self._call(function, {})
            aliases = [
                torch._C._is_alias_of(output, arguments[0])
                for output in outputs
                if self.builtin._schema.returns[0].alias_info
            ]
            return Seen([*outputs, *arguments, *aliases])
        if probe.stage == TANGENTS:
            return self._tangents(function, probe)
        return self._gradients(function, probe)

    def _tangents(self, function, probe):
        with forward_ad.dual_level():
            duals = {
                at: forward_ad.make_dual(
                    self.leaves[at].clone(), _noise(self.leaves[at], at)
                )
                for at in probe.inputs
            }
            outputs = filter(_is_inexact, self._call(function, duals)[0])
            return Seen([forward_ad.unpack_dual(item).tangent for item in outputs])

    def _gradients(self, function, probe):
        inputs = [self.leaves[at].clone().requires_grad_() for at in probe.inputs]
        # Copies, since an in-place op may not overwrite a leaf.
        copies = dict(zip(probe.inputs, map(torch.clone, inputs), strict=True))
        outputs = list(filter(torch.is_tensor, self._call(function, copies)[0]))
        flags = [item.requires_grad for item in outputs]
        roots = [item for item in outputs if item.requires_grad]
        if probe.output is not None:
            roots = [roots[probe.output]]
        nodes = [(type(root.grad_fn), root.grad_fn.name()) for root in roots]
        have_run = [False] * len(roots)
        for at, root in enumerate(roots):
            root.grad_fn.register_hook(lambda *_, at=at: have_run.__setitem__(at, True))
        seeds = count(100)
        is_second = probe.stage == SECOND
        incoming = [
            _noise(root, next(seeds)).requires_grad_(is_second) for root in roots
        ]
        gradients = _differentiate(roots, inputs, incoming, is_second)
        if is_second:
            noise = [_noise(item, next(seeds)) for item in inputs]
            pairs = [
                (gradient, weight)
                for gradient, weight in zip(gradients, noise, strict=True)
                if gradient is not None and gradient.requires_grad
            ]
            firsts, weights = zip(*pairs, strict=True) if pairs else ((), ())
            gradients += _differentiate(firsts, inputs + incoming, weights, False)
        return Seen([*flags, *outputs, *gradients], nodes, have_run)

    def difference(self, twin, probe):
        """How the twin's answer to `probe` differs from the built-in op's, or None."""
        expected = self.expected[probe]
        try:
            seen = self.observe(twin, probe)
        except Exception as error:
            return f"the twin raises {type(error).__name__}: {error}"
        if len(seen.values) != len(expected.values):
            return f"{len(seen.values)} results, not {len(expected.values)}"
        for position, pair in enumerate(zip(seen.values, expected.values, strict=True)):
            if message := _mismatch(*pair, self.finite_only):
                return f"result {position}: {message}"
        for ours, theirs in zip(seen.nodes, expected.nodes, strict=True):
            if ours[1] != theirs[1]:
                return f"the node is {ours[1]}, not {theirs[1]}"
            # PyTorch gives each built-in node a class of its own.
            if ours[0] is theirs[0]:
                return f"the node is PyTorch's own {theirs[1]}"
        return None if all(seen.have_run) else "the twin's node did not run"


def _differentiate(roots, inputs, incoming, create_graph):
    if not roots:
        return [None] * len(inputs)
    options = {"create_graph": create_graph, "allow_unused": True}
    return list(torch.autograd.grad(roots, inputs, incoming, **options))


def _mismatch(ours, theirs, finite_only):
    ours, theirs = (_dense(item) for item in (ours, theirs))
    if (ours is None) != (theirs is None):  # A missing derivative is zero.
        ours = torch.zeros_like(theirs) if ours is None else ours
        theirs = torch.zeros_like(ours) if theirs is None else theirs
    if not torch.is_tensor(theirs):
        return None if ours == theirs else f"{ours!r}, not {theirs!r}"
    if (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype):
        if finite_only:
            ours = ours.where(theirs.isfinite(), theirs)
        if ours.equal(theirs):
            return None
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True, **_TOLERANCE)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def _dense(value):
    if not torch.is_tensor(value):
        return value
    value = value.detach()
    return value.clone() if value.layout == torch.strided else value.to_dense()
