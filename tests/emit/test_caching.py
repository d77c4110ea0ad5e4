"""Inductor's cache on disk never serves a formula that has since been changed."""

import pytest

from tests.support.libraries import make, run_in_child

SPEC = """
namespace: unused
helpers:
  - name: slope(Tensor grad) -> Tensor
    python: cached_kernels:slope
    cpp: slope
    include: slope.h
    differentiable: true
ops:
  - name: same(Tensor input) -> Tensor
    forward: input * 1
    input: slope(grad) * {}
"""
START = """
    import sys, torch
    from concurrent.futures import ThreadPoolExecutor
    from tests.support.libraries import open_library

    def in_thread(function, *arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments).result()

    sys.path.append(sys.argv[3])
    op = in_thread(open_library, sys.argv[1], "cached", sys.argv[2]).function("same")
"""
GRADIENT = """
    def gradient():
        torch.compiler.config.cache_key_tag = "mine"
        input = torch.ones(1, requires_grad=True)
        torch.compile(lambda input: op(input))(input).backward()
        return input.grad.item()

    print(in_thread(gradient))
"""
TAG = """
    with torch._subclasses.FakeTensorMode():
        op(torch.ones(1))
    torch.compiler.config.cache_key_tag += " more"
    with torch.compiler.config.patch(cache_key_tag="mine"):
        assert torch.compiler.config.cache_key_tag.startswith("mine ")
    print(in_thread(lambda: torch.compiler.config.cache_key_tag).split()[-1])
"""


@pytest.fixture
def run(target, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run(code, in_formula, in_kernel):
        files = {
            "spec.yaml": SPEC.format(in_formula),
            "cached_kernels.py": "from cached_inner import slope",
            "cached_inner.py": f"def slope(grad): return grad * {in_kernel}",
            "slope.h": "at::Tensor slope(const at::Tensor& grad);",
            "slope.cpp": "#include <ATen/core/Tensor.h>\n"
            f"at::Tensor slope(const at::Tensor& grad) {{ return grad.mul({in_kernel}); }}",
        }
        for name, text in files.items():
            if not (tmp_path / name).exists() or (tmp_path / name).read_text() != text:
                (tmp_path / name).write_text(text)
        spec, sources = tmp_path / "spec.yaml", [tmp_path / "slope.cpp"]
        path = make(spec, "cached", target, sources=sources, output=tmp_path)
        return run_in_child(START + code, target, path, tmp_path).stdout.strip()

    return run


@pytest.mark.cpp
def test_an_edit_reaches_every_thread(run, target):
    # In C++ a kernel is the quicker one to compile again.
    edited = (3, 1) if target == "python" else (2, 1.5)
    assert [run(GRADIENT, 2, 1), run(GRADIENT, *edited)] == ["2.0", "3.0"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["python"])
def test_the_key_follows_the_formulas_and_the_kernels(run):
    tags = [run(TAG, *numbers) for numbers in ((2, 1), (3, 1), (2, 3), (2, 1))]
    assert len(set(tags)) == 3
    assert tags[0] == tags[3]
