import pytest

from derivgen.frontend.spec.reader import read_spec

_NAME = "f(Tensor x, Tensor? w, int dim, int[] dims, float eps, bool flag, str mode, Tensor[] more) -> Tensor"


def read(shapes, name=_NAME):
    text = f"namespace: n\nops:\n- name: {name}\n  forward: x\n  shapes: {shapes}\n"
    return read_spec("spec.yaml", text.encode())


def test_sizes_and_values():
    spec = read(
        "[{x: [..., N, 3], w: null, dim: -1, dims: [0, 2], eps: 1e-5, flag: true, mode: sum}, {x: []}]"
    )
    assert not spec.diagnostics
    first, second = spec.ops[0].shapes
    assert (first.sizes, second.sizes) == ({"x": ("...", "N", 3)}, {"x": ()})
    assert first.values == {
        "w": None,
        "dim": -1,
        "dims": (0, 2),
        "eps": 1e-5,
        "flag": True,
        "mode": "sum",
    }


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ("[]", "must have 1 to 16 calls, and has 0"),
        ("N", "each call in `shapes` must be a mapping"),
        ("{}", "gives the sizes of no tensor"),
        ("{y: [N]}", "`y` names nothing in the arguments of `f`"),
        ("{x: N}", "the sizes of `x` must be a list"),
        ("{x: null}", "the sizes of `x` must be a list"),
        ("{x: [N, ...]}", "`...` must come first"),
        ("{x: [0]}", "`0` is not a size of `x`"),
        ("{x: [-1, 3]}", "`-1` is not a size of `x`"),
        ("{x: [None, 3]}", "`None` is not a size of `x`"),
        ("{x: [2 * H]}", "`2 * H` is not a size of `x`"),
        ("{x: [[N]]}", "this is not a size of `x`"),
        ("{x: [1, 1, 1, 1, 1, 1, 1, 1, 1]}", "more than 8 dimensions"),
        ("{x: [N], dim: N}", "no value for `dim`, which is a `int`"),
        ("{x: [N], dim: 0.5}", "no value for `dim`"),
        ("{x: [N], flag: 2}", "no value for `flag`"),
        ("{x: [N], more: [N]}", "cannot describe `more`"),
    ],
)
def test_a_malformed_one_is_an_error_on_its_line(shapes, message):
    (error,) = read(shapes).diagnostics
    assert message in error.message
    assert (error.severity, error.line) == ("error", 5)


def test_an_argument_named_shapes_keeps_its_formula():
    spec = read("grad", "f(Tensor x, Tensor shapes) -> Tensor")
    assert not spec.diagnostics and not spec.ops[0].shapes
    assert len(spec.ops[0].derivatives[0].gradients) == 1
