"""Measures one call of an op, forward plus backward, beside its forward under autograd."""

import signal
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from derivgen.bench.devices import captured, unlaunched
from derivgen.bench.timing import seconds_each, trace
from derivgen.ir.spec import ConcreteCall
from derivgen.verify.inputs.cases import inexact_of, outline, placed, tensors_of
from derivgen.verify.inputs.declared import declared_case
from derivgen.verify.inputs.drawing import Drawer
from derivgen.verify.op import Arguments, CheckedOp, Function
from derivgen.verify.results import first_line
from derivgen.verify.tensors import Sampler, doubled, is_inexact, widened
from derivgen.verify.trial import inside_domain, outputs_of

_Step = Callable[[], dict[str, Tensor | None]]


class Settings(NamedTuple):
    dtype: str
    num_threads: int
    constants: Collection[str]
    compile_seconds: float | None  # None to leave `torch.compile` out.
    beside: Mapping[str, ModuleType] = {}  # Each may have a function of an op's name.
    with_triton: ModuleType | None = None  # The package, if its kernels must launch.


class _TooSlow(BaseException):
    """The compiler catches every `Exception`."""


def compare(op: CheckedOp, call: ConcreteCall, settings: Settings) -> dict[str, Any]:
    """The fields of `derivgen bench --format json`. It gives no time for a wrong result."""
    torch.set_num_threads(settings.num_threads)
    drawer = Drawer(op, getattr(torch, settings.dtype))
    if not (case := declared_case(drawer, call)):
        help = "give the entry `shapes`, or use `--shape`"
        return {
            "error": f"it took no inputs of its shapes ({drawer.rejection}); {help}"
        }
    arguments = inside_domain(op, case.arguments)
    found: dict[str, Any] = {
        "arguments": {name: outline(at) for name, at in arguments.items()}
    }
    tracked = {*op.differentiable} - {*settings.constants}
    steps = {"derivgen": _step(op, op.function, arguments, tracked)}
    ways: dict[str, dict[str, Any]] = {}
    if settings.with_triton and (
        names := unlaunched(settings.with_triton, steps["derivgen"])
    ):
        error = f"no Triton kernel launched for {', '.join(names)}; see `derivgen explain --triton`"
        return found | {"error": error}
    if truth := op.reference or op.traced:
        wide = placed(
            arguments, {key: doubled(at) for key, at in tensors_of(arguments).items()}
        )
        expected = _step(op, truth, arguments, tracked)
        if wrong := _disagreement(
            steps["derivgen"], expected, lambda: _step(op, truth, wide, tracked)()
        ):
            return found | {"error": wrong}
        plain = op.traced or truth
        steps["eager"] = _step(op, plain, arguments, tracked)
        if seconds := settings.compile_seconds:
            try:
                with _limited(seconds):
                    torch.compiler.reset()  # Or it would soon stop compiling, and say little.
                    step = _step(
                        op, torch.compile(plain, dynamic=False), arguments, tracked
                    )
                    step()
                steps["compiled"] = step
            except _TooSlow:
                ways["compiled"] = {
                    "error": f"it took more than {seconds:g} seconds to compile"
                }
            except Exception as error:
                ways["compiled"] = {"error": first_line(error)}
    else:
        reason = "the entry has no `reference` and no `forward` of PyTorch's ops, so nothing checks it"
        ways["eager"] = {"error": reason}
    for name, module in settings.beside.items():
        if function := getattr(module, op.name, None):
            try:
                steps[name] = _peer_step(op, function, arguments, tracked)
            except Exception as error:
                ways[name] = {"error": first_line(error)}
    traces = {name: trace(step) for name, step in steps.items()}
    for name, times in _times(steps, op.device, settings.num_threads).items():
        ways[name] = times | {"peak_bytes": traces[name].peak_bytes}
    return found | {"on_aten": traces["derivgen"].aten_calls} | ways


def _times(
    steps: Mapping[str, _Step], device: torch.device, num_threads: int
) -> dict[str, dict[str, Any]]:
    if device.type == "cpu":
        # Other programs take none of a process's own time, but with threads that would be their sum.
        clock = time.process_time if num_threads == 1 else time.perf_counter
        medians = seconds_each(steps, clock=clock)
        return {name: {"seconds": median} for name, median in medians.items()}
    with torch.cuda.device(device):
        medians = seconds_each(steps, wait=torch.cuda.synchronize)
        times: dict[str, dict[str, Any]] = {
            at: {"seconds": medians[at]} for at in steps
        }
        graphs = {}
        for name, step in steps.items():
            try:
                graphs[name] = captured(step)
            except RuntimeError as error:
                times[name]["graph_error"] = first_line(error)
        for name, median in seconds_each(graphs, wait=torch.cuda.synchronize).items():
            times[name]["graph_seconds"] = median
    return times


def _peer_step(
    op: CheckedOp,
    function: Callable[..., Any],
    arguments: Arguments,
    tracked: Collection[str],
) -> _Step:
    """With tensors of its own, since a kernel may overwrite them."""
    copies = {key: at.clone() for key, at in tensors_of(arguments).items()}

    def by_position(given: Arguments) -> Any:
        return function(*(given[item.name] for item in op.parameters))

    step = _step(op, by_position, placed(arguments, copies), tracked)
    step()
    return step


def _step(
    op: CheckedOp, function: Function, arguments: Arguments, tracked: Collection[str]
) -> _Step:
    """It gives the outputs and the gradients, by name. The first call is made here."""
    inexact = inexact_of(arguments).items()
    leaves = {
        key: at.detach().requires_grad_() for key, at in inexact if key.name in tracked
    }
    given = placed(arguments, leaves)
    mutated = {item.name for item in op.parameters if item.is_mutated}
    written = {key: at for key, at in tensors_of(given).items() if key.name in mutated}

    def forward() -> dict[Any, Tensor]:
        copies = {key: tensor.clone() for key, tensor in written.items()}
        return outputs_of(op, function(placed(given, copies)))

    # Every dtype holds these exactly.
    weights = {
        key: Sampler(place).powers_of_two(at)
        for place, (key, at) in enumerate(forward().items())
        if at.requires_grad
    }
    names = [f"the gradient of `{key}`" for key in leaves]

    def step() -> dict[Any, Tensor | None]:
        outputs = forward()
        gradients: Sequence[Tensor | None] = [None] * len(leaves)
        if weights:
            roots = [outputs[key] for key in weights]
            gradients = torch.autograd.grad(
                roots, [*leaves.values()], [*weights.values()], allow_unused=True
            )
        return outputs | dict(zip(names, gradients, strict=True))

    return step


def _disagreement(ours: _Step, eager: _Step, exact: _Step) -> str | None:
    """Where the two differ by more than rounding, ours must be about as near to float64's."""

    def results(step: _Step) -> dict[str, Tensor | None]:
        torch.manual_seed(0)
        return step()

    actual, expected = results(ours), results(eager)
    truth = None
    for name, tensor in expected.items():
        tolerance = 0.0
        if tensor is not None and is_inexact(tensor):
            tolerance = torch.finfo(tensor.dtype).eps ** 0.6
        if (error := _error(actual[name], tensor)) > tolerance:
            truth = truth or results(exact)
            if _error(actual[name], truth[name]) > tolerance + 2 * _error(
                tensor, truth[name]
            ):
                return f"{name} differs from eager mode's by {error:.2g} of its norm; run `derivgen verify`"
    return None


def _error(actual: Tensor | None, expected: Tensor | None) -> float:
    """None stands for zeros."""
    first, second = (
        torch.zeros(()) if at is None else widened(at).nan_to_num(1e30, 1e30, -1e30)
        for at in (actual, expected)
    )
    return float((first - second).norm() / second.norm().clamp(min=1e-30))


@contextmanager
def _limited(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _TooSlow

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
