"""Each kernel against its `fake`, from which `torch.compile` knows its results.

Sizes that are equal in the samples are also made to differ. A kernel need not check its
shapes, so tensors then have spare room, and an input counts only if its gradient is right.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from derivgen.verify.checks.corpus import Corpus
from derivgen.verify.checks.findings import (
    Finding,
    Passed,
    Skipped,
    failures_in,
    quietly,
    results_of,
)
from derivgen.verify.checks.gradients import check_gradients
from derivgen.verify.checks.references import check_reference
from derivgen.verify.dispatch_modes import Padding, Watcher, new_memory
from derivgen.verify.inputs.cases import outline
from derivgen.verify.inputs.growing import num_elements, with_unequal_sizes
from derivgen.verify.inputs.variations import Base
from derivgen.verify.layouts import CHANNELS_LAST, arranged, has_layout
from derivgen.verify.results import Failure, Place, first_line
from derivgen.verify.tensors import is_finite
from derivgen.verify.trial import Trial

_RULE = "wrong-fake"
_MAX_ROOM = 2**20
_NO_FAKE = ("has no `fake`", "no fake impl", "no Meta", "UnsupportedOperator")
# Once an op has been compiled, its kernel compares the numbers itself.
_OWN_REFUSAL = "where its `fake` gives"
_STRIDES_HELP = "`empty_like` keeps its input's strides, and `new_empty` is contiguous"


def _are_equal(fake: Any, real: Any) -> bool:
    """A size that depends on the data is a symbol, which stands for any number."""
    return isinstance(fake, torch.SymInt | torch.SymFloat) or bool(fake == real)


def _difference(fake: Any, real: Any) -> tuple[str, object, object] | None:
    if real is None:
        return None
    if not isinstance(real, Tensor) or not isinstance(fake, Tensor):
        is_number = not isinstance(real, Tensor) and not isinstance(fake, Tensor)
        is_same = is_number and _are_equal(fake, real)
        return None if is_same else ("value", outline(fake), outline(real))
    if fake.dim() != real.dim() or not all(map(_are_equal, fake.shape, real.shape)):
        return "shape", list(fake.shape), list(real.shape)
    if fake.dtype != real.dtype:
        return "dtype", fake.dtype, real.dtype
    if fake.device.type != real.device.type:
        return "device", fake.device, real.device
    if real.layout == torch.strided and real.numel():
        strides = zip(fake.stride(), real.stride(), real.shape, strict=True)
        if not all(size == 1 or _are_equal(*pair) for *pair, size in strides):
            return "strides", list(fake.stride()), list(real.stride())
    return None


def _fake_result(op: Any, args: Any, kwargs: Any) -> Any:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False)

    def fake(tensor: Tensor) -> Tensor:
        shape, strides = tensor.shape, tensor.stride()
        return torch.empty_strided(
            shape, strides, dtype=tensor.dtype, device=tensor.device
        )

    with quietly(), _disable_current_modes(), mode:
        args, kwargs = tree_map_only(Tensor, fake, (args, kwargs))
        return op(*args, **kwargs)


class _Kernels(Watcher):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.op.device)
        self.trial = trial
        self.findings: list[Finding] = []

    def _kernel_of(self, op: Any) -> str | None:
        """The user's name for it, unless it is an op that only holds a formula."""
        checked = self.trial.op
        namespace, _, name = op._schema.name.partition("::")
        if namespace != checked.namespace:
            return f"{namespace}::{name}"
        helpers = [item for item in checked.kernels if f"_{item}_" in name]
        if helpers and "_helper" in name:
            return max(helpers, key=len)
        is_own = name == checked.name.partition(".")[0] and checked.is_users_op
        return name if is_own else None

    def custom(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = self._kernel_of(op)
        if name is None:
            return super().custom(op, args, kwargs)
        failure = partial(self._failure, name, [*args, *kwargs.values()])
        try:
            real = op(*args, **kwargs)
        except RuntimeError as error:
            if _OWN_REFUSAL in str(error):
                self.findings.append(
                    failure("gives the wrong value", first_line(error))
                )
            raise
        self.findings.append(self._compare(name, op, args, kwargs, real))
        return real

    def _failure(
        self, name: str, given: list[Any], summary: str, evidence: str, help: str = ""
    ) -> Failure:
        shown = ", ".join(map(_with_strides, given))
        inputs = f"{self.trial.describe({})}; the call is {name}({shown})"
        place = Place("fake", name if name in self.trial.op.kernels else "")
        summary = f"the `fake` of `{name}` {summary}"
        return Failure(_RULE, place, summary, evidence, inputs, help)

    def _compare(
        self, name: str, op: Any, args: Any, kwargs: Any, real: Any
    ) -> Finding:
        failure = partial(self._failure, name, [*args, *kwargs.values()])
        try:
            fakes = tree_leaves(_fake_result(op, args, kwargs))
        except Exception as error:
            if any(words in f"{error!r}" for words in _NO_FAKE):
                return Skipped(f"`{name}` has no `fake`")
            return failure("raises where the kernel runs", first_line(error))
        reals = tree_leaves(real)
        if len(fakes) != len(reals):
            evidence = f"expected {len(reals)} (the kernel), actual {len(fakes)}"
            return failure("gives another number of results", evidence)
        for position, pair in enumerate(zip(fakes, reals, strict=True)):
            if found := _difference(*pair):
                what, actual, expected = found
                which = f" for result {position}" * (len(reals) > 1)
                return failure(
                    f"gives the wrong {what}{which}",
                    f"expected {expected} (the kernel), actual {actual}",
                    _STRIDES_HELP * (what == "strides"),
                )
        return Passed()


def _with_strides(value: Any) -> str:
    is_strided = isinstance(value, Tensor) and not value.is_contiguous()
    return outline(value) + (
        f" with strides {list(value.stride())}" if is_strided else ""
    )


def check_fakes(trial: Trial, layout: str | None = None) -> Iterator[Finding]:
    if not trial.op.is_opaque:
        return
    watcher = _Kernels(trial)
    weights = {key: arranged(weight, layout) for key, weight in trial.weights.items()}
    layouts = dict.fromkeys(trial.tensors, layout) if layout else {}
    with suppress(Exception), watcher:  # The other checks tell of that.
        trial.run(layouts=layouts).gradients(weights)
    yield from watcher.findings


def _is_meant(trial: Trial) -> bool:
    """A kernel that checks no shapes runs on any, but gives a wrong gradient or NaN."""
    with new_memory(trial.op.device, is_nan=True):
        if not is_finite(results_of(trial).values()):
            return False
    return not failures_in([*check_reference(trial), *check_gradients(trial)])


def _with_unequal_sizes(corpus: Corpus, base: Base) -> Iterator[Finding]:
    """Where two sizes are equal, a `fake` may take the wrong one."""
    rank = max(tensor.dim() for tensor in base.case.tensors.values())
    room = num_elements(base.case) << rank
    if room > _MAX_ROOM:
        yield Skipped("its samples are too large to be tried with unequal sizes")
        return
    for case in with_unequal_sizes(corpus.drawer, base):
        found: list[Finding] = []
        with suppress(Exception), Padding(corpus.op.device, room):
            if trial := corpus.trial(corpus.drawer.redrawn(case)):
                wrong = failures_in(check_fakes(trial.inside))
                found += wrong if wrong and _is_meant(trial) else []
        yield from found


def sweep_fakes(corpus: Corpus) -> Iterator[Finding]:
    seen, has_fakes = set(), False
    for case in corpus.cases if corpus.op.is_opaque else ():
        if (inputs := outline(case.arguments)) in seen:
            continue
        seen.add(inputs)
        trial = corpus.known(case)
        found = list(check_fakes(trial))
        yield from found
        has_fakes |= Passed() in found
        for layout in ("transposed", "sliced", CHANNELS_LAST) if found else ():
            if any(has_layout(item, layout) for item in trial.tensors.values()):
                yield from check_fakes(trial, layout)
    for base in corpus.shapes if has_fakes else ():
        yield from _with_unequal_sizes(corpus, base)
