"""The shipped stand-ins for PyTorch's C++ helpers, where its samples do not reach."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import jvp

from tests.conformance.edges import edge_calls
from tests.conformance.survey import Survey, builtin
from tests.support.libraries import TARGETS, load_twins

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=TARGETS)
def twins(request):
    return load_twins(request.param)


@pytest.fixture(scope="module")
def survey():
    return Survey(edge_calls(), finite_only=True)


def test_edge_cases_match_the_built_in_ops(survey, twins):
    outcomes = survey.run(twins, list(survey.calls))
    failures = {
        name: outcome.differences[:1]
        for name, outcome in outcomes.items()
        if not outcome.is_match
    }
    assert not failures


def real(*sizes):
    generator = torch.Generator().manual_seed(sum(sizes))
    return torch.randn(sizes, dtype=torch.float64, generator=generator)


def wavy(*sizes):
    return torch.view_as_complex(real(*sizes, 2)).clone()


def given(values):
    return torch.tensor(values, dtype=torch.float64)


def svd(ops, matrix):
    left, values, right = ops._linalg_svd(matrix)
    return left * values.exp() @ right, left.abs(), right.abs()


def eig(ops, matrix):
    values, vectors = ops.linalg_eig(matrix)
    return values, vectors.abs()


def eigh(ops, matrix):
    values, vectors = ops._linalg_eigh(matrix + matrix.mH)
    return vectors * values.exp() @ vectors.mH


def layer_norm(ops, input, weight):
    return ops.native_layer_norm(input, [3], weight, None, 0.1)[0]


def batch_norm(ops, input, weight):
    return ops.native_batch_norm(input, weight, None, None, None, True, 0.1, 0.1)[0]


# The built-in op is no judge of these: it is wrong, or it raises for a random gradient.
CASES = {
    "real base": (lambda ops, *pair: ops.pow(*pair), real(3).abs(), wavy(3)),
    "real exponent": (lambda ops, *pair: ops.pow(*pair), wavy(3), real(3)),
    "complex base": (lambda ops, exponent: ops.pow(1j, exponent), real(3)),
    "zeroth power": (lambda ops, *pair: ops.pow(*pair), given([2]), given([0])),
    "no dims": (lambda ops, input: ops.var(input, [], correction=1), real(2, 3)),
    "sinc": (lambda ops, input: ops.sinc(input), given([0, 1e-9, 0.5])),
    "cumprod": (lambda ops, input: ops.cumprod(input, 0), given([2, 0, 3, 0, 4, 0])),
    "tall svd": (svd, wavy(3, 2)),
    "wide svd": (svd, wavy(2, 3)),
    "eig": (eig, wavy(3, 3)),
    "real eig": (eig, given([[0, -2, 1], [1, 0.5, 0], [0, 1, 3]])),
    "eigh": (eigh, wavy(3, 3)),
    "det": (lambda ops, matrix: ops._linalg_det(matrix)[0], wavy(3, 3)),
    "slogdet": (lambda ops, matrix: ops._linalg_slogdet(matrix)[:2], wavy(3, 3)),
    "solve": (lambda ops, *pair: ops._linalg_solve_ex(*pair)[0], wavy(3, 3), wavy(3)),
    "layer norm": (layer_norm, real(2, 3), real(3)),
    "batch norm": (batch_norm, real(4, 3), real(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_two_orders_in_both_modes_match_finite_differences(twins, name):
    case, *inputs = CASES[name]
    inputs = tuple(input.clone().requires_grad_() for input in inputs)
    directions = tuple(input.detach().flip(-1) + 1 for input in inputs)

    def function(*inputs):
        return case(twins.ops, *inputs)

    def tangent(*inputs):
        return jvp(function, inputs, directions)[1]

    options = {"fast_mode": True, "check_undefined_grad": False}
    with torch.random.fork_rng(devices=[]):
        assert gradcheck(function, inputs, check_forward_ad=True, **options)
        assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)
        assert gradcheck(tangent, inputs, **options)


def test_rms_norm_matches_the_composite_op(twins):
    """Its entry is for GPUs. On a CPU only the backward that builds a graph can run."""
    seen = []
    for op in twins.overload("_fused_rms_norm"), builtin("_fused_rms_norm"):

        def function(input, weight, op=op):
            return op(input, [2, 3], weight, 0.1)

        inputs = real(4, 2, 3), real(2, 3)
        tangents = jvp(function, inputs, tuple(input.cos() for input in inputs))[1]
        seen.append((tangents, torch.func.vjp(function, *inputs)[1](tangents)))
    torch.testing.assert_close(*seen)


def test_a_singular_matrix_has_its_cofactors_for_a_gradient(twins):
    matrices = given([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[0, 1], [0, 3]]])
    matrices.requires_grad_()
    twins.ops._linalg_det(matrices)[0].sum().backward()
    cofactors = matrices.detach().flip(1, 2) * given([[1, -1], [-1, 1]])
    torch.testing.assert_close(matrices.grad, cofactors)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2], [2, 4]],
        [[0, 1], [0, 3]],
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        [[1, 2, 0], [2, 4, 0], [1, 1, 5]],
    ],
)
def test_a_singular_matrix_has_the_polynomials_hessian(twins, rows):
    def expanded(matrix):
        if not len(matrix):
            return 1
        minors = (
            matrix[1:, torch.arange(len(matrix)) != at] for at in range(len(matrix))
        )
        return sum(
            (-1) ** at * matrix[0, at] * expanded(minor)
            for at, minor in enumerate(minors)
        )

    def determinant(matrix):
        return twins.ops._linalg_det(matrix)[0]

    for hessian in (
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
    ):
        matrix = given(rows)
        torch.testing.assert_close(
            hessian(determinant)(matrix), hessian(expanded)(matrix)
        )


@pytest.mark.parametrize("full_matrices", [False, True])
def test_values_that_repeat_have_a_gradient(twins, full_matrices):
    matrix = torch.eye(3, 2, dtype=torch.float64).requires_grad_()
    twins.ops._linalg_svd(matrix, full_matrices)[1].sum().backward()
    torch.testing.assert_close(matrix.grad, matrix.detach())


@pytest.mark.parametrize(
    ("name", "output"), [("_linalg_svd", 0), ("linalg_eig", 1), ("_linalg_eigh", 1)]
)
def test_a_loss_that_depends_on_an_arbitrary_phase_raises(twins, name, output):
    vectors = twins.overload(name)(wavy(3, 3).requires_grad_())[output]
    with pytest.raises(NotImplementedError, match="phase"):
        vectors.sum().imag.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("mul.Scalar", [3]),
        ("pow.Tensor_Scalar", [3]),
        ("mean.dim", [[0]]),
        ("std.correction", [[1]]),
        ("linalg_vector_norm", [3]),
        ("renorm", [2, 0, 1]),
        ("_softmax", [1, False]),
        ("native_layer_norm", [[5], None, None, 1e-5]),
    ],
)
def test_narrow_dtypes_stay_narrow(twins, name, arguments, dtype):
    input, direction = real(4, 5).to(dtype), real(5, 4).T.to(dtype)

    def derivatives(op, dtype):
        def function(input):
            output = op(input, *arguments)
            return output[0] if isinstance(output, tuple) else output

        tangent = jvp(function, (input.to(dtype),), (direction.to(dtype),))[1]
        return tangent, *torch.func.vjp(function, input.to(dtype))[1](tangent)

    exact = derivatives(builtin(name), torch.float64)
    for ours, theirs in zip(
        derivatives(twins.overload(name), dtype), exact, strict=True
    ):
        assert ours.dtype == dtype
        assert (ours - theirs).norm() < 4 * torch.finfo(dtype).eps * theirs.norm()


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_factor_is_not_asked_for_its_strides(twins, layout):
    seen = []
    for mm in twins.overload("mm"), builtin("mm"):
        inputs = real(2, 3).to_sparse(layout=layout), real(3, 4)
        output = mm(*(input.requires_grad_() for input in inputs))
        seen.append(torch.autograd.grad(output, inputs, real(2, 4)))
    torch.testing.assert_close(*seen)
