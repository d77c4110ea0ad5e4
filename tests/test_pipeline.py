import gc
import json
import re
from pathlib import Path

import pytest

from derivgen import api
from derivgen.pipeline import is_chosen
from tests.support.command_line import (
    derivgen,
    in_empty_project,  # noqa: F401
    write,
)


def generate(*flags):
    """The exit status, the findings, and the functions that were written."""
    outcome = derivgen("generate", "--target", "python", "--format", "json", *flags)
    found = [
        (item["severity"], item["rule"], item["op"])
        for item in json.loads(outcome.stdout)
    ]
    package = Path("generated/python/mylib/__init__.py")
    text = package.read_text() if package.exists() else ""
    return outcome.status, found, re.findall(r"(?m)^def ([a-z]\w*)", text)


@pytest.mark.parametrize(
    ("patterns", "chosen"),
    [
        ([], ["add", "add.Tensor", "add_", "addmm"]),
        (["add"], ["add", "add.Tensor"]),
        (["add.Tensor"], ["add.Tensor"]),
        (["*.Tensor", "add?"], ["add.Tensor", "add_"]),
        (["ADD"], []),
    ],
)
def test_patterns(patterns, chosen):
    names = "add", "add.Tensor", "add_", "addmm"
    assert [name for name in names if is_chosen(name, patterns)] == chosen


SPEC = """
    namespace: mylib
    helpers:
      - name: bad_helper(Tensor a) -> Tensor
        body: a * b
    ops:
      - name: sound(Tensor a) -> Tensor
        a: grad
      - name: direct(Tensor a) -> Tensor
        a: bad_helper(grad)
      - name: indirect(Tensor a) -> Tensor
        a: grad * direct(a)
      - name: relu(a) -> Tensor
      - name: shadowed(Tensor a) -> Tensor
        a: grad * relu(a)
"""


def test_any_error_stops_the_run():
    write(SPEC)
    errors = [
        ("error", "unknown-name", "bad_helper"),
        ("error", "invalid-schema", "relu"),
    ]
    assert generate("--op", "sound") == (1, errors, [])


def test_keep_going_leaves_out_what_is_broken_and_what_calls_it():
    write(SPEC)
    # `shadowed` must not fall through to ATen's `relu`.
    names = "bad_helper", "direct", "indirect", "relu", "shadowed"
    warnings = [("warning", "cannot-generate", name) for name in names]
    assert generate("--keep-going") == (0, warnings, ["sound"])


def test_choosing_only_a_broken_entry_does_not_choose_all():
    write(SPEC)
    assert generate("--keep-going", "--op", "relu")[::2] == (0, [])


def test_in_pytorch_form_a_formula_calls_aten_and_not_the_broken_entry():
    write("""
        - name: cos(Tensor self) -> Tensor
          self: grad * slef
        - name: sin(Tensor self) -> Tensor
          self: grad * cos(self)
        """)
    warnings = [("warning", "cannot-generate", "cos")]
    assert generate("--keep-going", "--namespace", "mylib") == (0, warnings, ["sin"])


@pytest.mark.parametrize(
    ("old", "new"), [("a * b", "a ? b : c"), ("helpers:", "helper: 1\n    helpers:")]
)
def test_keep_going_stops_at_an_error_of_the_whole_file(old, new):
    write(SPEC.replace(old, new))
    assert generate("--keep-going")[::2] == (1, [])


VERSIONS = """
    - {name: sin(Tensor self) -> Tensor, self: grad * self.cos(), version: 1}
    - {name: sin(Tensor self) -> Tensor, self: grad * self.cos().conj(), version: 2}
    - {name: neg(Tensor self) -> Tensor, self: -grad}
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (1, [("error", "cannot-generate", "sin")], [])),
        (["--keep-going"], (0, [("warning", "cannot-generate", "sin")], ["neg"])),
        (["--op", "neg"], (0, [], ["neg"])),
    ],
)
def test_two_entries_of_one_name_are_never_generated(flags, expected):
    write(VERSIONS)
    assert (
        generate("--namespace", "mylib", "--extra-key", "version", *flags) == expected
    )


def test_nor_is_an_entry_that_calls_them():
    write("""
        namespace: mylib
        ops:
          - {name: twice(Tensor a) -> Tensor, forward: a * 2, a: grad * 2, version: 1}
          - {name: twice(Tensor a) -> Tensor, forward: a + a, a: grad * 2, version: 2}
          - {name: caller(Tensor a) -> Tensor, forward: twice(a), a: grad * 2}
        """)
    errors = [("error", "cannot-generate", "caller")]
    assert generate("--extra-key", "version", "--op", "caller") == (1, errors, [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "names no namespace: pass `--namespace`"),
        (["--namespace", "my-lib"], "`my-lib` is not valid as a namespace"),
        (["--namespace", "mylib", "--op", "nge"], "matches `nge`; did you mean `neg`?"),
    ],
)
def test_a_wrong_call(flags, message):
    write("- {name: neg(Tensor self) -> Tensor, self: -grad}")
    status, _, stderr = derivgen("generate", *flags)
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_by_an_error(was_enabled):
    write("ops: []\n")
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(ValueError, match="names no namespace"):
            api.generate("derivatives.yaml")
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
