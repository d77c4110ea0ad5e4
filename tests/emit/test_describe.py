"""Holds what `derivgen explain` says to what the generated nodes do."""

import re
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import derivgen
from derivgen.emit.describe import describe_op
from derivgen.frontend.spec.reader import read_spec
from derivgen.pipeline import analyze
from tests.support import libraries

SPEC = Path(__file__).parent / "described" / "ops.yaml"
OPS = {op.name: op for op in derivgen.load(SPEC).ops}


def describe(spec, name):
    resolved = analyze(spec).resolved
    [entry] = [entry for entry in resolved.ops if entry.op.name == name]
    return describe_op(resolved, entry, "mylib").text


def describe_text(text):
    spec = read_spec("spec.yaml", text.encode())
    return describe(spec, spec.ops[0].name)


def section(text, title):
    """The first line of each row."""
    block = next(item for item in text.split("\n\n") if item.startswith(title))
    return dict(re.findall(r"(?m)^  (\S.*?)  +(.*)", block))


def prepared(name, dtype=torch.float64):
    function = libraries.load(SPEC, "described", "python").function(name)
    names = [argument.name for argument in OPS[name].schema.arguments]
    tensors = {item: torch.randn(3, dtype=dtype) for item in names}
    return function, tensors, describe(derivgen.load(SPEC), name)


def call(function, tensors):
    # No leaf may be overwritten.
    return function(*(tensor.clone() for tensor in tensors.values()))


def backward(function, tensors, name, create_graph=False):
    output = call(function, tensors | {name: tensors[name].requires_grad_()})
    incoming = torch.ones_like(output).requires_grad_()
    return torch.autograd.grad(
        output, tensors[name], incoming, create_graph=create_graph
    )


def second_derivative(function, tensors, name):
    backward(function, tensors, name, create_graph=True)[0].sum().backward()


def forward_mode(function, tensors, name):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(tensors[name], torch.ones_like(tensors[name]))
        call(function, tensors | {name: dual})


def verdict(attempt, function, tensors):
    num_working = 0
    for name in tensors:
        with suppress(NotImplementedError):
            attempt(
                function, {key: item.detach() for key, item in tensors.items()}, name
            )
            num_working += 1
    return "yes" if num_working == len(tensors) else "partly" if num_working else "no"


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("mode", "attempt"),
    [
        ("backward", backward),
        ("second derivative", second_derivative),
        ("forward mode", forward_mode),
    ],
)
def test_modes(name, mode, attempt):
    function, tensors, text = prepared(name)
    assert section(text, "Modes")[mode] == verdict(attempt, function, tensors)


@pytest.mark.parametrize("name", ["product", "total"])
def test_complex_inputs(name):
    function, tensors, text = prepared(name, torch.complex128)
    assert section(text, "Modes")["complex inputs"] == verdict(
        backward, function, tensors
    )


@pytest.mark.parametrize("name", ["product", "opaque_forward", "opaque_backward"])
def test_tracing(name):
    def trace(function, tensors, name):
        def gradient(*values):
            return backward(function, dict(zip(tensors, values, strict=True)), name)

        make_fx(gradient, tracing_mode="fake")(*tensors.values())

    function, tensors, text = prepared(name)
    assert section(text, "Modes")["torch.compile"] == verdict(trace, function, tensors)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["product", "opaque_forward"])
def test_vmap_loops_only_where_it_says(name):
    function, tensors, text = prepared(name)
    with torch.profiler.profile() as profile:
        torch.vmap(function)(*tensors.values())
    calls = [item for item in profile.events() if item.name == "aten::sin"]
    assert section(text, "Modes")["vmap"] == "yes"
    assert (len(calls) == 3) == ("runs once for each sample" in " ".join(text.split()))


@pytest.mark.parametrize(
    "name", ["product", "total", "half_done", "with_hidden", "scale_"]
)
def test_tensors_are_saved_when_it_says(name):
    function, tensors, text = prepared(name)
    rows = section(text, "Saves")
    conditions = [when for what, when in rows.items() if what.startswith("tensor ")]
    for needed in (*combinations(tensors, 1), tuple(tensors)):
        holding = {"always", *(f"if {item} needs a gradient" for item in needed)}
        inputs = [
            item.detach().requires_grad_(key in needed) for key, item in tensors.items()
        ]
        inputs = [item.clone() for item in inputs]
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            output = function(*inputs)
        assert len(saved) == sum(when in holding for when in conditions)
        assert f"\n{output.grad_fn.name()}\n" in text


def test_vmap_of_a_view():
    function, tensors, text = prepared("flattened")
    assert section(text, "Modes")["vmap"] == "no"
    with pytest.raises(RuntimeError, match="Batching rule not implemented"):
        torch.vmap(function)(*tensors.values())


def test_the_words_for_what_is_saved():
    text = describe_text("""
        ops:
          - name: f(Tensor a, Tensor b, Tensor[] c, Tensor? d, Tensor mask, bool flag) -> Tensor
            a: "flag ? grad * b : grad.reshape(a.shape)"
            b: grad * result * mask
            c: "[grad * item for item in c]"
            d: grad.to(d.dtype) * result
            mask: non_differentiable
        """)
    assert section(text, "Saves") == {
        "tensor b": "if a needs a gradient and flag",
        "tensors c": "if c needs a gradient",
        "tensor mask": "if b needs a gradient",
        "tensor result": "if b needs a gradient or d needs a gradient",
        "sizes of a": "always",
        "length of c": "always",
        "dtype of d": "if d is not None",
        "value of flag": "always",
    }
    assert section(text, "FBackward0") == {
        "inputs": "a, b, c, d",
        "constants": "mask",
        "outputs": "result",
    }
    assert "the dispatcher's mylib::f, which another library defines" in text


def test_a_missing_kernel_is_named():
    text = " ".join(describe(derivgen.load(SPEC), "opaque_backward").split())
    assert "Back ends Python the helper `cosine` has no kernel in C++" in text


def test_a_node_that_saves_nothing():
    text = describe_text("ops: {name: f(Tensor input) -> Tensor, input: grad}")
    assert "\n\nSaves nothing\n\n" in text


def test_an_op_with_no_node():
    text = describe_text(
        "- {name: sign(Tensor self) -> Tensor, self: non_differentiable}"
    )
    assert "Kernel     aten::sign\n" in text
    assert "No node is made: nothing is differentiable.\n\nNothing is fused" in text


def test_a_condition_and_dispatch_keys():
    text = describe_text("""
        - name: f(Tensor self, bool flag) -> Tensor
          output_differentiability: ["!flag"]
          dispatch:
            Default: {self: grad}
            AutogradCUDA: {self: grad * self}
        """)
    assert section(text, "FBackward0")["made only if"] == "!flag"
    default, cuda = text.split("FBackwardAutogradCUDA0 for AutogradCUDA\n")
    assert "tensor self" not in section(default, "Saves")
    assert section(cuda, "Saves")["tensor self"] == "always"


@pytest.mark.slow
def test_every_entry_of_pytorchs_file_is_described_or_refused(pytorch_derivatives):
    resolved = analyze(derivgen.load(pytorch_derivatives)).resolved
    descriptions = [describe_op(resolved, entry, "twin") for entry in resolved.ops]
    assert all(bool(item.text) != bool(item.diagnostics) for item in descriptions)
    assert sum(bool(item.text) for item in descriptions) > 400
