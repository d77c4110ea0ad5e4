"""What only the Python package has: its functions, its imports and its refusals."""

import inspect
import itertools
import math
import shutil
import typing
from collections.abc import Sequence

import pytest
import torch
from torch.testing import assert_close

from derivgen.frontend.resolve.functions import MATH_FUNCTIONS
from tests.emit.features.loading import leaf, load_features
from tests.support.libraries import (
    ROOT,
    load,
    load_root_spec,
    make,
    open_library,
    run_in_child,
)

_numbers = itertools.count()


@pytest.fixture
def module():
    return load_features("python").module


@pytest.fixture
def generate(tmp_path):
    """Loads a spec of the given text, under a namespace of its own."""

    def generate(text):
        spec = tmp_path / "derivatives.yaml"
        spec.write_text(f"namespace: unused\n{text}")
        return load(spec, f"package{next(_numbers)}", "python")

    return generate


def test_a_list_parameter_takes_a_single_tensor(module):
    input = leaf(3)
    assert_close(module.squares(input), [input * input])
    hints = typing.get_type_hints(module.squares)
    assert hints == {
        "inputs": torch.Tensor | Sequence[torch.Tensor],
        "return": list[torch.Tensor],
    }
    assert (
        "`inputs` is a sequence of tensors, or a single tensor."
        in module.squares.__doc__
    )


def test_functions_are_typed_and_documented(module):
    for name in module.__all__:
        function = getattr(module, name)
        parameters = inspect.signature(function).parameters
        assert set(typing.get_type_hints(function)) == {*parameters, "return"}
        assert "with the spec's derivatives" in function.__doc__
    assert module.first_row.__doc__.startswith("Its gradient is twice the true one.")


def test_a_wrapper_left_over_from_torch_func_is_unwrapped(module):
    kept = []
    input = leaf(3)
    torch.func.grad(lambda input: kept.append(input * 2) or input.sum())(input)
    module.exponential(kept[0]).sum().backward()
    assert_close(input.grad, 2 * (2 * input).exp())


@pytest.mark.parametrize("target", ["no_such_module:kernel", "math:no_such_kernel"])
def test_a_missing_kernel_names_the_entry(generate, target):
    library = generate(f"""
helpers:
  - name: kernel(Tensor input) -> Tensor
    python: {target}
ops:
  - name: user(Tensor input) -> Tensor
    forward: kernel(input)
    input: grad
""")
    with pytest.raises(ImportError, match=f"`kernel` of .*::user cannot load {target}"):
        library.module.user(leaf(3))


EXTERNAL = """
ops:
  - name: mine(Tensor input, Tensor other) -> Tensor
    input: grad * 3
    other: grad * 5
"""


def test_the_user_s_op_may_be_defined_later(generate):
    library = generate(EXTERNAL)
    input = leaf(1)
    with pytest.raises(
        RuntimeError, match=r"::mine needs the op .* which is not defined"
    ):
        library.module.mine(input, input)
    with torch.library._scoped_library(library.namespace, "FRAGMENT") as definitions:
        definitions.define("mine(Tensor input, Tensor other) -> Tensor")
        # A composite kernel, which autograd would otherwise look into.
        definitions.impl(
            "mine", lambda input, other: input, "CompositeImplicitAutograd"
        )
        library.module.mine(input, input).backward()
    assert input.grad.item() == 8


def test_the_user_s_op_must_have_the_spec_s_schema(generate):
    library = generate(EXTERNAL)
    with torch.library._scoped_library(library.namespace, "FRAGMENT") as definitions:
        definitions.define("mine(Tensor other, Tensor input) -> Tensor")
        definitions.impl("mine", torch.add, "CPU")
        with pytest.raises(RuntimeError, match="in the spec, but is defined as"):
            library.module.mine(leaf(1), leaf(1))


@pytest.mark.cpp
def test_it_is_refused_after_the_cpp_library(tmp_path):
    namespace = load_root_spec("cpp").namespace
    path = make(ROOT / "derivatives.yaml", namespace, "python", output=tmp_path)
    with pytest.raises(ImportError, match="C\\+\\+ back end already serves"):
        open_library("python", namespace, path)


def test_it_stands_alone_anywhere(tmp_path):
    shutil.copytree(load_root_spec("python").path, tmp_path / "outer" / "renamed")
    code = """
        import sys
        import torch
        sys.modules["derivgen"] = None
        sys.path.insert(0, sys.argv[1])
        import outer.renamed
        print(outer.renamed.swish(torch.ones(1, requires_grad=True)).grad_fn.name())
        print("torch._dynamo" in sys.modules)
    """
    name, has_dynamo = run_in_child(code, tmp_path).stdout.splitlines()
    assert name == "SwishBackward0"
    assert has_dynamo == "False"  # It takes seconds to import.


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("torch:sin", "must return 2 values"),
        ("torch:Tensor.tolist", "returned .* for a tensor"),
    ],
)
def test_a_kernel_that_returns_the_wrong_thing(generate, kernel, message):
    library = generate(f"""
helpers:
  - name: kernel(Tensor input) -> (Tensor, Tensor)
    python: {kernel}
ops:
  - name: user(Tensor input) -> Tensor
    forward: kernel(input)[0]
    input: grad
""")
    with pytest.raises(TypeError, match=f"`kernel` of .*::user {message}"):
        library.module.user(leaf(2))


def test_an_op_made_by_custom_op(generate):
    library = generate(EXTERNAL)

    @torch.library.custom_op(f"{library.namespace}::mine", mutates_args=())
    def mine(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return input + other

    input = leaf(1)
    for op in mine, library.module.mine:
        assert torch.autograd.grad(op(input, input), input)[0].item() == 8


@pytest.mark.parametrize("name", MATH_FUNCTIONS)
def test_the_runtime_has_every_function_of_numbers(module, name):
    function = getattr(module._nodes.formulas, name)
    number = 1.5 if name == "acosh" else 0.5
    assert function(number) == getattr(math, name)(number)
    assert all(isinstance(function(edge), float) for edge in (-1e9, 0.0, 1e9, math.inf))
