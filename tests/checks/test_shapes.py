import json

import pytest
import yaml

from tests.checks.linting import lint, marked, rows
from tests.support.libraries import ROOT, run_in_child

PAIR = "(Tensor x, Tensor y) -> Tensor"
KERNEL = {"name": "kernel(Tensor x) -> Tensor", "python": "mine:kernel"}
TWICE = {"name": "twice(Tensor x) -> Tensor", "body": "cat([x, x], -1)"}


def findings(spec):
    found = lint(json.dumps(spec))
    others = [at for at in found if at.severity == "error" and "grad" not in at.rule]
    assert {item.rule for item in others} <= {"shape-mismatch", "ignored-tangent"}
    return [item for item in found if item.rule == "shape-mismatch"]


def check(shapes, schema=PAIR, **keys):
    entry = {"name": f"f{schema}", "shapes": yaml.safe_load(shapes), **keys}
    return findings({"helpers": [KERNEL, TWICE], "ops": [entry]})


@pytest.mark.parametrize(
    ("shapes", "forward", "place"),
    rows("""
        {x: [N, 3], y: [N, 4]}      (x + y).sin()                           (x + y)
        {x: [..., 3], y: [4]}       x.sin() * y                             x.sin() * y
        {x: [N, 3], y: [4, M]}      (x @ y).relu()                          (x @ y)
        {x: [N, 3], y: [M, 4]}      F.linear(x, y) + 1                      F.linear(x, y)
        {x: [N, D], y: [N]}         (x[:, 1:] - x).sum(1) * y               (x[:, 1:] - x)
        {x: [N, D], y: [N, D]}      x * twice(y)                            x * twice(y)
        {x: [N, D], y: [D]}         x.chunk(2, -1)[0] * y                   x.chunk(2, -1)[0] * y
        {x: [N, 3], y: [N, 4]}      cat([x, y], 0) * 2                      cat([x, y], 0)
        {x: [N, 3], y: [N, 4]}      stack([x, y]) * 2                       stack([x, y])
        {x: [N, 8], y: [N]}         x.reshape(y.size(0), 3, 3) * 2          x.reshape(y.size(0), 3, 3)
        {x: [N, 4], y: [N, 4]}      -torch.cross(x, y, dim=1)               torch.cross(x, y, dim=1)
        {x: [N, 3], y: [M, 2]}      (x[:, None] - y).square().sum(-1)       (x[:, None] - y)
        {x: [N, 5], y: [N, 2]}      x.split([2, 2], 1)[0] * y               x.split([2, 2], 1)
        {x: [N, 3], y: [N, 4]}      kernel(x - y)                           x - y
        {x: [N, 3], y: [N, 4]}      F.mse_loss(x, y) * 2                    F.mse_loss(x, y)
        {x: [N, 3], y: [4]}         F.layer_norm(x, [3], y) * 2             F.layer_norm(x, [3], y)
        {x: [N, 3], y: [N, 4]}      einsum("ni,ni->n", [x, y]) * 2          einsum("ni,ni->n", [x, y])
    """),
)
def test_sizes_that_cannot_match(shapes, forward, place):
    (finding,) = check(shapes, forward=forward, x="grad", y="grad")
    assert (finding.severity, marked(finding).replace("\\", "")) == ("error", place)


@pytest.mark.parametrize(
    ("shapes", "forward"),
    rows("""
        {x: [N, D], y: [M, K]}       x + y
        {x: [N, 1], y: [4]}          x + y
        {x: [N, D], y: [N, H]}       x.chunk(2, -1)[0] * y
        {x: [N, D], y: [N, D]}       x[:, 1::2] * x[:, ::2][:, :-1] * y.sum()
        {x: [N, D], y: [N, 7]}       x[:, :x.size(1) // 2].sum() * x * y
        {x: [N, 3], y: [N, 2]}       x.gather(0, y)
        {x: [N, 3], y: [N, 2]}       x.scatter_add(0, y, x)
        {x: [N, 3], y: [4]}          kernel(x) * y
        {x: [N, 3], y: [N, 4]}       x.reshape(kernel(x).shape) * y
        {x: [N, 3], y: [N, 4]}       x * y if kernel(x).ndim == 1 else x
        {x: [N, 3], y: [N, 4]}       x * y if x.size(1) == y.size(1) else x
        {x: [N, 3], y: [N, 4]}       x * y if x.is_cuda else x
        {x: [N, 3], y: [N, 4]}       x.sort()[0][:, :1] * y
        {x: [N, 3], y: [N, 6]}       x.repeat(1, 2) * y
        {x: [N, 3], y: [N, 6]}       x.repeat_interleave(2, 1) * y
        {x: [N, 3], y: [N, 2]}       x.topk(2)[0] * y
        {x: [N, 3], y: [N, 4]}       x.clone().resize_(x.size(0), 4) * y
        {x: [N, 3], y: [N, 3]}       x[x > 0].sum() * y
        {x: [4, 3], y: [2]}          x[x[:, 0] > 0][:, 0] * y
        {x: [4, 3], y: [4]}          F.cross_entropy(x, y)
        {x: [4, 3], y: [4, 3]}       F.cross_entropy(x, y)
        {x: [4], y: [4, 3]}          F.cross_entropy(y, x)
        {x: [4, 3], y: [4]}          F.cross_entropy(x, y // 2)
        {x: [4, 3], y: [4]}          F.cross_entropy(x, F.pad(y, (0, 1), value=-100)[1:])
        {x: [4, 3], y: [4]}          F.cross_entropy(x, y + x.argmax(1))
        {x: [4, 3], y: [4, 2]}       F.cross_entropy(x, y.sum(1))
        {x: [4, 3, 5], y: [4, 5]}    F.cross_entropy(x, y)
        {x: [4, 3], y: [4]}          F.nll_loss(x, y)
        {x: [..., 3], y: [3, 3]}     x.transpose(0, 1) @ x + y
        {x: [N, 3], y: [3]}          x @ y
        {x: [N, 3], y: [3]}          F.linear(x, y)
        {x: [N, 3], y: [N, 5]}       F.pad(x, [1, 1], "reflect") * y
        {x: [N, 3], y: [N, 5]}       F.pad(x, [1, 1]) * y
        {x: [N, 3], y: [N, 2]}       x.diff() * y
        {x: [N, 3], y: [N, 3]}       x.diff(prepend=x[:, :1]) * y
        {x: [N, 3], y: [N, 6]}       x.view(torch.float16) * y
        {x: [N, 3], y: [N, 3]}       x[:, :8] * y
        {x: [5, 3], y: [2]}          x.chunk(3)[0][:, 0] * y
        {x: [N, 3], y: [1, 3]}       torch.cross(x, y, dim=1)
        {x: [3, 4], y: [3, 4]}       torch.cross(x, y)
        {x: [4, 1], y: [4]}          x.squeeze() * y
        {x: [4, 3], y: [4, 3]}       x[y] * x.new_ones(5)
        {x: [N, 3]}                  x * y
    """),
)
def test_a_forward_that_some_call_fits(shapes, forward):
    assert check(shapes, forward=forward, x="zeros_like(x)", y="zeros_like(y)") == []


@pytest.mark.parametrize(
    "labels", ["y + z", "where(y > 2, y, z)", "cat([y, z])[2:6]", "(y * 3 + z).abs()"]
)
def test_labels_that_are_made_of_several_tensors(labels):
    def found(shape):
        shapes = f"{{x: [4, 3], y: {shape}, z: {shape}}}"
        schema = "(Tensor x, Tensor y, Tensor z) -> Tensor"
        forward = f"F.cross_entropy(x, {labels})"
        return check(shapes, schema, forward=forward, x="zeros_like(x)")

    assert found([4]) == found([4, 3]) == []
    assert found([4, 2])


LAYER = {
    "forward": "x @ y.t()",
    "x": "grad @ y",
    "y": "grad.t() @ x",
    "result": "x_t @ y_p.t() + x_p @ y_t.t()",
}
SCALE = {
    "forward": "x * y",
    "x": "grad * y",
    "y": "grad * x",
    "result": "x_t * y_p + x_p * y_t",
}
ENTRIES = {
    "layer": ("{x: [N, K], y: [M, K]}", LAYER),
    "scale": ("{x: [N, D], y: [D]}", SCALE),
    "rows": ("{x: [..., D], y: [D]}", SCALE),
    "column": ("{x: [N, D], y: [N, 1]}", SCALE),
}


@pytest.mark.parametrize(
    ("entry", "key", "formula", "place"),
    rows("""
        layer   y       x.t() @ grad                       x.t() @ grad
        layer   x       2 * (grad @ y.t())                 (grad @ y.t())
        layer   x       grad                               grad
        layer   result  y_t @ x_p.t() + y_p @ x_t.t()      y_t @ x_p.t() + y_p @ x_t.t()
        layer   result  x_t @ y_p + x_p @ y_t.t()          x_t @ y_p
        scale   y       (grad * x).sum(1)                  (grad * x).sum(1)
        scale   y       (grad * x).sum()                   (grad * x).sum()
        scale   x       (grad * y).sum(0)                  (grad * y).sum(0)
        scale   x       (grad * y).sum(0, keepdim=True)    (grad * y).sum(0, keepdim=True)
        scale   x       2 * (grad - grad.sum(-1))          (grad - grad.sum(-1))
        scale   result  (x_t * y_t)[None]                  (x_t * y_t)[None]
        rows    y       (grad * x).sum(-1)                 (grad * x).sum(-1)
        rows    x       grad.sum() * y                     grad.sum() * y
        column  y       (grad * x).sum(1)                  (grad * x).sum(1)
    """),
)
def test_a_derivative_of_the_wrong_shape(entry, key, formula, place):
    shapes, keys = ENTRIES[entry]
    assert check(shapes, **keys) == []
    (finding,) = check(shapes, **keys | {key: formula})
    assert (finding.severity, marked(finding)) == ("error", place)


@pytest.mark.parametrize(
    ("entry", "key", "formula"),
    rows("""
        scale   y       (grad * x).sum(0)
        scale   y       (grad * x).sum(0, keepdim=True)
        scale   y       (grad * x).sum_to_size(y.shape)
        scale   y       kernel(grad).sum(1)
        scale   y       None
        scale   result  y_t
        scale   x       (grad * y)[None]
        scale   x       cat([grad[:, :x.size(1) // 2], grad[:, x.size(1) // 2:]], 1)
        rows    y       (grad * x).reshape(-1, y.size(0)).sum(0)
        rows    y       (grad * x).sum(0)
        column  y       (grad * x).sum(1, keepdim=True)
    """),
)
def test_a_derivative_may_be_left_broadcast(entry, key, formula):
    shapes, keys = ENTRIES[entry]
    assert check(shapes, **keys | {key: formula}) == []


def test_names_may_be_equal_where_the_forward_may_make_them_so():
    keys = {"x": "grad.sum() * y", "y": "grad.sum() * x"}
    assert check("{x: [N], y: [M]}", forward="x * y", **keys) == []
    assert check("{x: [N], y: [M]}", forward="kernel(x) * y", **keys) == []
    assert len(check("{x: [N], y: [M]}", forward="x.sum() * y", **keys)) == 2


def test_a_reference_gives_a_kernel_s_shape():
    keys = {"forward": "kernel(x)", "reference": "x.sum(1)", "y": "non_differentiable"}
    assert check("{x: [4, 3]}", x="grad[:, None] * x", **keys) == []
    assert len(check("{x: [4, 3]}", x="grad * x", **keys)) == 1


@pytest.mark.parametrize(
    ("parameter", "given", "forward", "expected"),
    [
        ("int dim", "", "x.sum(dim) * y", []),
        ("int dim", "dim: 0", "x.sum(dim) * y", []),
        ("int dim", "dim: 1", "x.sum(dim) * y", ["error"]),
        ("int dim=0", "", "x.sum(dim) * y", []),
        ("int dim=1", "", "x.sum(dim) * y", ["warning"]),
        ("float eps=0.1", "", "(x.t() + eps) * y", ["error"]),
        ("bool turns", "", "(x if turns else x.t()) * y", []),
        ("bool turns=False", "", "(x.t() if turns else x) * y", []),
        ("bool turns=False", "turns: true", "(x.t() if turns else x) * y", ["error"]),
        ("str way='rows'", "", "(x if way == 'rows' else x.t()) * y", []),
        ("str way", "way: a", "(x if way == 'rows' else x.t()) * y", ["error"]),
        ("int[] size", "", "x.reshape(size) * y", []),
        ("int[] size", "size: [4, 3]", "x.reshape(size) * y", ["error"]),
        ("Tensor? z", "", "x * y if z is None else x.t() * y", []),
        ("Tensor? z", "z: [3]", "x * y if z is None else x * z", ["error"]),
    ],
)
def test_other_arguments(parameter, given, forward, expected):
    schema = f"(Tensor x, Tensor y, {parameter}) -> Tensor"
    found = check(
        f"{{x: [3, 4], y: [4], {given}}}", schema, forward=forward, derive=True
    )
    assert [item.severity for item in found] == expected


def test_what_it_says():
    shapes = "[{x: [N, 4], y: [2]}, {x: [N, D], y: [H]}]"
    let = {"a, b": "x.chunk(2, 1)"}
    keys = {"let": let, "forward": "a * b * y", "x": "twice(grad)"}
    (finding,) = check(shapes, **keys, y="grad.sum(1)")
    assert finding.message == (
        "the gradient of `y` has the shape [N], which does not sum to [2]"
    )
    assert finding.help == "this is for call 1 of `shapes`"
    (finding,) = check("{x: [N, D], y: [D]}", let=let, forward="a * y", derive=True)
    assert finding.message == (
        "the sizes 2 * D_part and D_part must match here, and cannot be equal: "
        "its operands have the shapes [N, D_part], [2 * D_part]"
    )
    assert finding.help == "the formulas imply D = 2 * D_part"


def test_the_benchmarks_fit_their_shapes():
    assert lint((ROOT / "benchmarks/shaped.yaml").read_text()) == []


ROOT_SHAPES = {
    "project": "{input: [..., K], weight: [M, K], bias: [M]}",
    "float8_linear": "{input: [..., K], weight: [M, K]}",
    "rms_norm": "{input: [..., D], weight: [D]}",
    "snake": "{input: [B, C, T], frequency: [C, 1]}",
    "rotary_embedding": "{input: [..., T, D], cos: [T, D], sin: [T, D]}",
}


@pytest.mark.parametrize("sizes", [["...", "D"], ["N", "D"], [2, 3, 5], ["N"]])
def test_the_root_spec_fits_shapes(sizes):
    spec = yaml.safe_load((ROOT / "derivatives.yaml").read_text())
    for entry in spec["ops"]:
        name, _, rest = entry["name"].partition("(")
        words = (item.split() for item in rest.partition(")")[0].split(","))
        alike = {word: sizes for type, word in words if type == "Tensor"}
        entry["shapes"] = yaml.safe_load(ROOT_SHAPES.get(name, "")) or alike
    assert findings(spec) == []


def test_a_spec_with_no_shapes_does_not_load_the_kernel_compiler():
    code = """
        import sys
        from tests.checks.linting import lint

        lint(open(sys.argv[1]).read())
        print("derivgen.kernel" in sys.modules)
    """
    paths = ROOT / "derivatives.yaml", ROOT / "benchmarks/shaped.yaml"
    assert [run_in_child(code, path).stdout.strip() for path in paths] == [
        "False",
        "True",
    ]
