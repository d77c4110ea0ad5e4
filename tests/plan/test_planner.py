"""What the planner refuses, on either back end, before any code is written."""

import pytest

import derivgen
from tests.support.libraries import TARGETS

HELPERS = """\
namespace: planned
helpers:
  - name: only_python(Tensor input) -> Tensor
    python: kernels:run
  - name: only_cpp(Tensor input) -> Tensor
    cpp: kernels::run
    include: kernels.h
ops:
"""


@pytest.fixture
def generate(tmp_path):
    def generate(target, *entries, **options):
        spec = tmp_path / "derivatives.yaml"
        lines = [
            f"  - name: {name}\n    forward: {value}\n    input: grad\n"
            for name, value in entries
        ]
        spec.write_text(HELPERS + "".join(lines))
        warnings = derivgen.generate(spec, tmp_path / "out", targets=target, **options)
        return [item.message for item in warnings if item.rule == "cannot-generate"]

    return generate


@pytest.mark.parametrize(("target", "other"), [TARGETS, TARGETS[::-1]])
def test_a_helper_needs_a_kernel_for_the_target(generate, tmp_path, target, other):
    entry = "run(Tensor input) -> Tensor", f"only_{other}(input)"
    with pytest.raises(
        derivgen.SpecError,
        match=f"give it a `{target}` key, or pass `--target {other}`",
    ):
        generate(target, entry)
    assert not (tmp_path / "out").exists()
    assert generate(other, entry) == []


def test_keep_going_leaves_out_the_callers_too(generate):
    messages = generate(
        "cpp",
        ("inner(Tensor input) -> Tensor", "only_python(input)"),
        ("outer(Tensor input) -> Tensor", "inner(input)"),
        ("apart(Tensor input) -> Tensor", "input * 1"),
        keep_going=True,
    )
    assert [text.partition(":")[0] for text in messages] == [
        "`inner` is left out",
        "`outer` is left out",
    ]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("not(Tensor input) -> Tensor", "does not take `not` as a name"),
        ("run.in(Tensor input) -> Tensor", "does not take `in` as a name"),
        (
            "run(Tensor input, float low=-inf) -> Tensor",
            "no spelling for the default of `low`",
        ),
        (
            "run(Tensor input, float[] ends=[0, 1e999]) -> Tensor",
            "the default of `ends`",
        ),
        (
            "run(Tensor input, int[][] table) -> Tensor",
            r"`int\[\]\[\]` is not supported",
        ),
    ],
)
def test_what_the_dispatcher_would_refuse(generate, target, schema, reason):
    with pytest.raises(derivgen.SpecError, match=reason):
        generate(target, (schema, "input * 1"))
