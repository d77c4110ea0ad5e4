"""A regenerated package can be reloaded, and `import_ops` follows its spec."""

import importlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import derivgen
from tests.support.libraries import run_in_child

_numbers = itertools.count()
SPEC = """
namespace: {namespace}
ops:
  - name: same(Tensor input) -> Tensor
    forward: input * 1
    input: scaled([grad])
  - name: scaled(Tensor[] inputs) -> Tensor
    forward: inputs[0] * {factor}
    inputs: "[grad * {factor}]"
"""
OTHER = """  - name: other(Tensor input{}) -> Tensor
    forward: input * {}
    input: grad
"""


class Project:
    def __init__(self, folder):
        self.path, self.namespace = folder / "spec.yaml", f"edited{next(_numbers)}"
        self.ops = getattr(torch.ops, self.namespace)

    def write(self, factor, more=""):
        self.path.write_text(
            SPEC.format(namespace=self.namespace, factor=factor) + more
        )
        return self.path


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path / "python")
    return Project(tmp_path)


@pytest.fixture(params=["reload", "import_ops"])
def load(request, project, tmp_path):
    def reload(*text):
        derivgen.generate(project.write(*text), tmp_path, targets="python")
        importlib.invalidate_caches()
        if project.namespace in sys.modules:
            return importlib.reload(sys.modules[project.namespace])
        return importlib.import_module(project.namespace)

    def import_ops(*text):
        return derivgen.import_ops(project.write(*text))

    return reload if request.param == "reload" else import_ops


def gradient(function):
    input = torch.ones((), requires_grad=True)
    return torch.autograd.grad(function(input), input)[0].item()


@pytest.mark.slow
def test_every_way_in_gets_the_new_formula(load, project):
    same, packet = load(2).same, project.ops.same
    functions = [same, packet, packet.default, lambda input: project.ops.same(input)]
    functions += [
        torch.compile(
            lambda input: same(input) + packet(input) * 0, backend="aot_eager"
        ),
        make_fx(same)(torch.ones(())),
    ]
    for factor in (2, 3, 2, 4):  # The file keeps its size.
        module = load(factor)
        assert {*map(gradient, functions), gradient(module.same)} == {factor}


def test_an_earlier_graph_keeps_its_formula(load):
    input = torch.ones((), requires_grad=True)
    output = load(2).same(input)
    load(3)
    seed = torch.ones((), requires_grad=True)
    (first,) = torch.autograd.grad(output, input, seed, create_graph=True)
    assert first == torch.autograd.grad(first, seed)[0] == 2


def test_ops_come_and_go_and_change_their_schemas(load, project):
    one = torch.ones(())
    assert load(2, OTHER.format("", 5)).other(one) == 5
    held = project.ops.other.default
    make_fx(held)(one)
    assert load(2, OTHER.format(", int by=6", "by")).other(one, 7) == 7
    assert held(one, 7) == project.ops.other(one, 7) == 7
    assert make_fx(lambda input: held(input, 8), tracing_mode="fake")(one)(one) == 8
    assert "other" not in load(2).__all__
    assert not hasattr(project.ops, "other")
    with pytest.raises(RuntimeError):
        held(one)
    load(2, OTHER.format("", 9))
    assert held(one) == 9


def test_an_unchanged_spec_is_not_generated_again(project):
    module = derivgen.import_ops(project.write(2))
    same = module.same
    assert derivgen.import_ops(project.path).same is same


def test_a_mistake_leaves_the_ops_as_they_were(project):
    module = derivgen.import_ops(project.write(2))
    with pytest.raises(derivgen.SpecError):
        derivgen.import_ops(project.write("nothing"))
    assert gradient(module.same) == 2
    assert gradient(derivgen.import_ops(project.write(3)).same) == 3


def test_an_included_file_is_followed(project, tmp_path):
    project.write(2, "include: [more.yaml]")
    for factor in (5, 6):
        (tmp_path / "more.yaml").write_text("ops:\n" + OTHER.format("", factor))
        assert derivgen.import_ops(project.path).other(torch.ones(())) == factor


@pytest.mark.cpp
def test_cpp_is_built_once_and_a_change_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O0")
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path / "cache"))
    project = Project(tmp_path)
    code = """
        import sys, derivgen, torch
        input = torch.ones((), requires_grad=True)
        derivgen.import_ops(sys.argv[1], target="cpp").same(input).backward()
        print(input.grad.item())
    """
    with ThreadPoolExecutor() as pool:
        children = pool.map(run_in_child, [code] * 2, [project.write(2)] * 2)
    assert [child.stdout for child in children] == ["2.0\n"] * 2
    (log,) = tmp_path.glob("cache/imported/*/release/.ninja_log")
    assert gradient(derivgen.import_ops(project.path, target="cpp").same) == 2
    assert log.read_text().count("\tnodes-") == 1
    assert (
        derivgen.import_ops(project.write(2, "# A note."), target="cpp") is project.ops
    )
    with pytest.raises(ImportError, match=r"has changed, .* restart Python"):
        derivgen.import_ops(project.write(3), target="cpp")
