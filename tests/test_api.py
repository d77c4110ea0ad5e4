import pickle
from pathlib import Path

import pytest

import derivgen
from derivgen.limits import MAX_FORMULA_DEPTH
from tests.support import command_line
from tests.support.command_line import in_empty_project, write  # noqa: F401

SPEC = """
    namespace: mylib
    ops:
      - name: scale(Tensor x, Tensor factor) -> Tensor
        forward: x * factor
        let: {spare: x + 1}
        x: grad * factor
"""
BROKEN = f"""{SPEC}\
      - name: first(Tensor input) -> Tensor
        input: grad * inptu
      - name: second(input) -> Tensor
"""


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_the_public_names():
    assert set(dir(derivgen)) == {
        *("load", "check", "generate", "grad_usage", "check_grad_usage"),
        *("import_ops", "op"),
        *("Spec", "Diagnostic", "GradUsage", "SpecError", "__version__"),
    }
    assert all(getattr(derivgen, name) for name in dir(derivgen))
    assert not hasattr(derivgen, "lint_spec")


def test_load_keeps_what_it_can_read():
    spec = derivgen.load(write(BROKEN))
    assert spec.namespace == "mylib"
    assert [op.name for op in spec.ops] == ["scale", "first"]
    with pytest.raises(FileNotFoundError):
        derivgen.load("gone.yaml")


def test_load_reads_a_dialect():
    path = write(
        "backward:\n- {name: f(Tensor self) -> Tensor, self: grad, version: 1}"
    )
    spec = derivgen.load(path, entries_key="backward", extra_keys="version")
    assert (len(spec.ops), derivgen.check(spec)) == (1, [])


def test_check_finds_what_lint_finds():
    path = write(BROKEN)
    fields = "file", "line", "column", "severity", "rule", "op", "message", "help"
    expected = command_line.findings("--extend-select", "missing-formula")
    assert len(expected) == 4
    for spec in path, str(path), derivgen.load(path):
        found = derivgen.check(spec, extend_select="missing-formula")
        assert [[getattr(item, name) for name in fields] for item in found] == [
            [item[name] for name in fields] for item in expected
        ]


def test_helpers():
    path = write(SPEC.replace("grad * factor", "times(grad, spare)"))
    helpers = write(
        "- {name: 'times(Tensor a, Tensor b) -> Tensor', body: a * b}", "h.yaml"
    )
    assert [item.rule for item in derivgen.check(path)] == ["unknown-function"]
    assert derivgen.check(path, helpers=helpers) == []
    assert derivgen.generate(path, targets="python", helpers=[helpers]) == []


def test_generate_writes_what_the_command_writes(capsys):
    path = write(SPEC)
    assert command_line.derivgen("generate", "-o", "command").status == 0
    # The API reads no settings.
    write("[tool.derivgen]\nnamespace = 'other'", "pyproject.toml")
    assert [item.rule for item in derivgen.generate(path)] == ["unused-let"]
    assert files("generated") == files("command")
    assert {path.parts[0] for path in files("generated")} == {"python", "cpp"}
    assert capsys.readouterr() == ("", "")


def test_generate_raises_with_every_finding():
    with pytest.raises(derivgen.SpecError) as caught:
        derivgen.generate(write(BROKEN))
    rules = [item.rule for item in caught.value.diagnostics]
    assert rules == ["unused-let", "unknown-name", "invalid-schema"]
    first, second = str(caught.value).splitlines()
    assert first.startswith("derivatives.yaml:8:19: error[unknown-name]: ")
    assert second.startswith("derivatives.yaml:9:")
    # A build that uses a process pool sends it back.
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not Path("generated").exists()


def test_generate_raises_for_what_only_a_back_end_refuses():
    path = write("- {name: f(Tensor self) -> Tensor, self: f_backward(grad)}")
    with pytest.raises(derivgen.SpecError, match="cannot-generate"):
        derivgen.generate(path, namespace="mylib")
    assert not Path("generated").exists()


def test_generate_keeps_going_with_the_chosen_ops():
    options = {"namespace": "other", "targets": ["python"], "keep_going": True}
    found = derivgen.generate(write(BROKEN), "out", ops=["sc*", "first"], **options)
    assert [item.op for item in found if item.rule == "cannot-generate"] == [
        "first",
        "second",
    ]
    assert "def scale(" in Path("out/python/other/__init__.py").read_text()


@pytest.mark.parametrize(
    "options",
    [{"targets": "c++"}, {"targets": []}, {"ops": "gone"}, {"namespace": "a b"}],
)
def test_a_wrong_argument_is_a_value_error(options):
    with pytest.raises(ValueError) as caught:
        derivgen.generate(write(SPEC), **options)
    assert not isinstance(caught.value, derivgen.SpecError)
    assert not Path("generated").exists()


def test_a_file_in_the_way_is_an_os_error():
    own = write("mine", "generated/python/mylib/__init__.py")
    with pytest.raises(OSError, match=r"__init__\.py"):
        derivgen.generate(write(SPEC), targets="python")
    assert own.read_text() == "mine"


def test_the_deepest_formula():
    formula = "grad" + ".neg()" * (MAX_FORMULA_DEPTH // 2 - 1)
    spec = derivgen.load(write(SPEC.replace("grad * factor", formula)))
    assert derivgen.grad_usage(spec.ops[0]).uses_grad is True
    assert derivgen.check_grad_usage(spec.ops[0]) == []
    assert [item.rule for item in derivgen.check(spec)] == ["unused-let"]
