from pathlib import Path

import pytest

from derivgen.errors import UsageError
from derivgen.ops.signatures import (
    CPP_NAMES_PATH,
    TABLE_PATH,
    packaged_table,
    read_native_functions,
)
from tests.frontend.resolve.resolving import (
    mistake_in,
    needs_the_table_s_torch,
    show,
    value_of,
)

FORK = read_native_functions(
    "fork.yaml",
    b"""
- func: cos(Tensor self, int terms) -> Tensor
  variants: function, method
- func: warp(Tensor self,
    float amount=1.0) -> Tensor
- func: warp.out(Tensor self, int n, *, Tensor(a!) out) -> Tensor(a!)
""",
)


@needs_the_table_s_torch
def test_the_packaged_table_is_that_of_the_installed_torch():
    from scripts.build_aten_table import cpp_names, table

    stored = Path(TABLE_PATH).read_text(encoding="utf-8")
    assert stored == table(), "run `python scripts/build_aten_table.py`"
    assert Path(CPP_NAMES_PATH).read_text(encoding="utf-8") == cpp_names()


def test_every_packaged_signature_parses():
    table = packaged_table()
    for name in table.names():
        for function in table.overloads(name):
            assert table.find(function.schema.full_name) is function


@pytest.mark.parametrize(
    "formula", ["at::warp(x)", "x.warp()", "x.cos(3)", "x.unsqueeze(p)"]
)
def test_in_pytorch_form_the_packaged_table_only_warns(formula):
    assert mistake_in(formula, "pytorch").severity == "warning"
    assert mistake_in(formula, "library").severity == "error"


@pytest.mark.parametrize("formula", ["z", "x * mode"])
def test_what_no_fork_could_accept_is_an_error(formula):
    assert mistake_in(formula, "pytorch").severity == "error"


def test_a_forks_signatures_replace_the_packaged_ones():
    assert (
        show(value_of("at::warp(x.cos(3), p)", "pytorch", table=FORK))
        == "warp(cos(x, 3), p)"
    )


def test_operators_and_general_helpers_work_with_any_table():
    value = value_of("maybe_multiply(x + y, c)", "pytorch", table=FORK)
    assert show(value) == "maybe_multiply(add.Tensor(x, y), c)"


@pytest.mark.parametrize(
    ("formula", "rule"),
    [
        ("x.cos()", "wrong-arguments"),
        ("at::sin(x)", "unknown-function"),
        ("x.warp()", "unknown-method"),
        ("at::warp(x, 1, y)", "wrong-arguments"),
    ],
)
def test_a_finding_that_rests_on_given_signatures_is_an_error(formula, rule):
    finding = mistake_in(formula, "pytorch", table=FORK)
    assert (finding.rule, finding.severity) == (rule, "error")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is not a native_functions.yaml"),
        (b"func: cos(Tensor self) -> Tensor", "a list of `- func:` entries"),
        (b"- name: cos(Tensor self) -> Tensor", "entry 1 has no `func`"),
        (b"- func: cos(self) -> Tensor", "has no types"),
        (b"- func: [", "is not valid YAML"),
    ],
)
def test_another_kind_of_file_is_refused(data, reason):
    with pytest.raises(UsageError, match=f"^fork.yaml.*{reason}"):
        read_native_functions("fork.yaml", data)
