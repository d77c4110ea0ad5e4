"""An entry with `shapes` needs no `samples`."""

import pytest

from tests.verify.verifying import verify, write

SPEC = """
    namespace: declared
    derive: true
    ops:
      - name: cell(Tensor gates, Tensor state) -> Tensor
        let:
          a, b, c: gates.chunk(3, -1)
        forward: a * state + b * c
        shapes: {gates: [..., G], state: [..., H]}

      - name: edges(Tensor x, Tensor first, Tensor second) -> Tensor
        forward: x[first] * x[second]
        shapes: {x: [N, 7], first: [E], second: [E]}

      - name: overwrite(Tensor x, Tensor where, Tensor values) -> Tensor
        forward: x.scatter(1, where, values)
        shapes: {x: [N, V], where: [N, K], values: [N, K]}

      - name: chosen(Tensor x, Tensor mask) -> Tensor
        forward: x[mask].sum() * x
        shapes: {x: [N, 7], mask: [N, 7]}

      - name: filtered(Tensor x, Tensor weight, Tensor? bias) -> Tensor
        forward: F.conv1d(x, weight, bias)
        shapes: {x: [N, C, L], weight: [M, K, 2], bias: [M]}

      # Each is wrong only where `shapes` leads.
      - name: wrong_for_a_value(Tensor x, int parts) -> Tensor
        forward: x.reshape(-1, parts).sum(1)
        x: (grad * (2 if parts == 13 else 1))[:, None].expand(-1, parts).reshape(x.shape)
        shapes: {x: [N], parts: 13}

      - name: wrong_for_the_second_call(Tensor x) -> Tensor
        forward: x * 1
        x: grad * (2 if x.size(-1) == 11 else 1)
        shapes: [{x: [N, 2]}, {x: [N, 11]}]

      - name: wrong_for_repeats(Tensor x, Tensor rows) -> Tensor
        forward: x.index_select(0, rows)
        x: zeros_like(x).index_copy(0, rows, grad)
        rows: non_differentiable
        shapes: {x: [90, D], rows: [E]}

      - name: wrong_for_high_indices(Tensor x, Tensor rows) -> Tensor
        forward: x.index_select(0, rows)
        x: zeros_like(x).index_add(0, rows.clamp(max=20), grad)
        rows: non_differentiable
        shapes: {x: [90, D], rows: [8]}

      - name: never(Tensor x) -> Tensor
        forward: x.topk(2)[0]
        shapes: {x: [N, 1]}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return verify(write(tmp_path_factory.mktemp("declared") / "spec.yaml", SPEC))


@pytest.mark.parametrize("name", ["cell", "edges", "overwrite", "chosen", "filtered"])
def test_a_right_op_passes(run, name):
    row = run.table[name]
    assert (row["gradient"], row["result"], run.of(name)) == ("ok", "passed", [])


@pytest.mark.parametrize(
    "where", ["a_value", "the_second_call", "repeats", "high_indices"]
)
def test_a_wrong_gradient_is_found(run, where):
    assert ("error", "wrong-gradient") in run.rules(f"wrong_for_{where}")


def test_shapes_that_the_op_does_not_take_are_reported(run):
    (finding,) = run.of("never")
    assert finding["rule"] == "unverified-op"
    assert "no input of these shapes" in finding["message"]
