import pytest

from tests.checks.linting import rows
from tests.frontend.resolve.resolving import (
    FORMS,
    mark_in,
    mistake_in,
    show,
    structure,
    value_of,
)

# Each row is one value, spelt in several ways.
SAME = """
    x * y  x.mul(y)  at::mul(x, y)  torch.mul(x, y)  mul(x, y)  torch.ops.aten.mul.Tensor(x, y)
    2 * x  x * 2  x.mul(2)
    x @ y  at::matmul(x, y)
    x ** 2  x.pow(2)  pow(x, 2)  torch.pow(input=x, exponent=2)
    x // y  x.div(y, 'floor')  torch.div(x, y, rounding_mode='floor')
    ~x  x.bitwise_not()
    0 < x  x > 0  x.gt(0)
    k ? x : y  x if k else y
    k && !k || k  k and not k or k
    x.sum({0, 1}, /*keepdim=*/true)  x.sum([0, 1], True)  x.sum((0, 1), keepdim=True)  x.sum(axis=[0, 1], keepdims=True)
    x.view({2, -1})  x.view(2, -1)  x.view_symint({2, -1})
    x.sym_sizes()  x.sizes()  x.size()  x.shape
    x.sym_size(0)  x.size(0)  x.shape[0]  len(x)
    x.dim()  x.ndim  len(x.shape)  x.sizes().size()
    x.sym_numel()  x.numel()  math.prod(x.shape)
    x.scalar_type()  x.dtype()  x.dtype  x.options().dtype()
    x.to(at::kFloat)  x.to(ScalarType::Float)  x.to(torch.float32)  x.to(torch.float)  x.float()
    b.defined()  b.has_value()  b is not None  b != None
    !d.has_value()  d is None  d == std::nullopt
    d.value_or(1)  d.has_value() ? *d : 1
    M_PI  math.pi  torch.pi
    std::sqrt(p)  math.sqrt(p)  sqrt(p)
    std::max(n, m)  max(n, m)
    static_cast<double>(n)  float(n)
    std::get<1>(x.max(0))  x.max(0)[1]  x.max(0).indices
    std::make_tuple(x, y)  (x, y)
    dims.back()  dims[-1]
    x.mT()  x.mT
    x[0]  x.select(0, 0)
    x[..., :n]  x.slice(-1, None, n)
    x[:, None]  x.unsqueeze(1)
    at::silu(x)  F.silu(x)  torch.nn.functional.silu(x)
    at::linalg_inv(x)  torch.linalg.inv(x)
    at::einsum('ij,jk', {x, y})  torch.einsum('ij,jk', x, y)
    at::where(x > 0, y, x)  y.where(x > 0, x)
    at::GradMode::is_enabled()  torch.is_grad_enabled()
    torch.iinfo(torch.int8).min  -128
"""
TYPED = """
    x * y  Tensor  mul.Tensor(x, y)
    x * p  Tensor  mul.Scalar(x, p)
    1 - x  Tensor  rsub.Scalar(x, 1)
    1 / x  Tensor  reciprocal(x)
    p / x  Tensor  mul.Scalar(reciprocal(x), p)
    2 ** x  Tensor  pow.Scalar(2, x)
    -x ** 2  Tensor  neg(pow.Tensor_Scalar(x, 2))
    x.where(y > 0, 0)  Tensor  where.ScalarOther(gt.Scalar(y, 0), x, 0)
    x.sum(n)  Tensor  sum.dim_IntList(x, [n])
    x.max(0)  (Tensor, Tensor)  max.dim(x, 0)
    x[1:, 0, ..., None]  Tensor  unsqueeze(select.int(slice.Tensor(x, 0, 1, None), 1, 0), -1)
    x[..., 0, :]  Tensor  select.int(x, -2, 0)
    x[:, y]  Tensor  index.Tensor(x, [None, y])
    n + 1  int  +(n, 1)
    n + s  SymInt  +(n, s)
    n * p  float  *(n, p)
    s * p  Scalar  *(s, p)
    n ** 2  int  **(n, 2)
    n ** -1  float  **(n, -1.0)
    n // m  int  //(n, m)
    n < p  bool  <(n, p)
    mode == 'sum'  bool  ==(mode, 'sum')
    x if k else None  Tensor?  if(k, x, None)
    n if k else p  float  if(k, n, p)
    [*x.shape[:-1], 2]  SymInt[]  concatenate(slice(sizes(x), None, -1), [2])
    [1] * n  int[]  repeat([1], n)
    [g * 2 for g in ts]  Tensor[]  each(local:index, length(ts), mul.Scalar(item(ts, local:index), 2))
    grad_output  Tensor  gradient:result
    result  Tensor  output:result
"""
MISTAKES = """
    x * z  unknown-name  z
    torch.float33  unknown-name  torch.float33
    at::coss(x)  unknown-function  at::coss
    F.drop(x)  unknown-function  F.drop(x)
    torch.ops.mine.op(x)  unknown-function  torch.ops.mine.op(x)
    x.coss()  unknown-method  coss
    x.shpae  unknown-method  shpae
    p.cos()  unknown-method  cos
    x.cos(1)  wrong-arguments  1
    x.mul()  wrong-arguments  x.mul()
    x.sum(0, keep=True)  wrong-arguments  keep=True
    x.softmax(0, dim=1)  wrong-arguments  dim=1
    x.dim(0)  wrong-arguments  x.dim(0)
    x.unsqueeze(p)  wrong-type  p
    x * mode  wrong-type  x * mode
    x if x > 0 else y  wrong-type  x > 0
    x if k else 0  wrong-type  0
    not x  wrong-type  x
    ~k  wrong-type  k
    math.sqrt(x)  wrong-type  math.sqrt(x)
    [x, 1]  wrong-type  1
    x[p]  wrong-type  p
    x[::-1]  wrong-type  -1
    x[y, [p]]  wrong-type  [p]
    x.max(0)[n]  wrong-type  n
    max(ts)  wrong-type  max(ts)
    x.max(0)[2]  index-out-of-range  x.max(0)[2]
    std::get<2>(x.max(0))  index-out-of-range  std::get<2>(x.max(0))
    (z + 1).sum(0).cos() * 2  unknown-name  z
"""
# What C++ makes of each, and a spelling of each reading that library form accepts.
DISAGREEMENTS = """
    n / 2  truncating_divide(n, 2)  n // 2  n / 2.0
    n / m  truncating_divide(n, m)  n // m  float(n) / m
    n % m  fmod(n, m)  fmod(n, m)  remainder(n, m)
    n > 0 & m < 1  and(>(n, 0), <(m, 1))  (n > 0) & (m < 1)  n > (0 & m)
    d ? 1 : 2  if(is_present(d), 1, 2)  d is not None ? 1 : 2  d is not None and d != 0 ? 1 : 2
"""


def cases(table):
    return pytest.mark.parametrize("row", rows(table), ids=lambda row: row[0])


@pytest.mark.parametrize("form", FORMS)
@cases(SAME)
def test_spellings_give_one_value(form, row):
    first, *others = (structure(value_of(formula, form)) for formula in row)
    assert others == [first] * (len(row) - 1)


@cases(TYPED)
def test_types_and_overloads(row):
    value = value_of(row[0])
    assert [str(value.type), show(value)] == row[1:]


@pytest.mark.parametrize("form", FORMS)
@cases(MISTAKES)
def test_a_mistake_is_reported_once_on_its_smallest_span(form, row):
    assert mark_in(row[0], form) == tuple(row[1:])


@cases(DISAGREEMENTS)
def test_where_the_languages_disagree(row):
    formula, in_cpp, one_reading, other_reading = row
    assert show(value_of(formula, "pytorch")) == in_cpp
    finding = mistake_in(formula)
    assert finding.rule == "ambiguous-operator"
    assert ", or `" in finding.help
    assert value_of(one_reading) != value_of(other_reading)


@pytest.mark.parametrize("formula", ["x / 2", "p / 2", "x % 2", "x.shape[0] % 2"])
def test_where_they_agree_both_forms_give_one_value(formula):
    first, second = (structure(value_of(formula, form)) for form in FORMS)
    assert first == second


def test_library_form_refuses_a_dimension_in_the_place_of_keepdim():
    assert show(value_of("x.sum(0, 1)", "pytorch")) == "sum.dim_IntList(x, [0], True)"
    assert mark_in("x.sum(0, 1)") == ("wrong-type", "1")


@pytest.mark.parametrize(
    "formula", ["helper(x)", "x * kScale", "vendor::f(x).frobnicate()"]
)
def test_only_pytorch_form_allows_what_cpp_may_declare(formula):
    assert show(value_of(formula, "pytorch")).startswith("unknown(")
    assert mistake_in(formula).rule in ("unknown-function", "unknown-name")


@pytest.mark.parametrize(
    ("formula", "help"),
    [
        ("mdoe", "did you mean `mode`?"),
        ("gard", "did you mean `grad`?"),
        ("torch.sigmod(x)", "did you mean `sigmoid`?"),
        ("x.unsqueze(0)", "did you mean `unsqueeze`?"),
        ("x.sum(0, keepdin=True)", "did you mean `keepdim`?"),
        ("x.shape()", "it is an attribute: write `.shape` with no parentheses"),
        ("x.zeros_like()", "it is a function: write `at::zeros_like(...)`"),
        ("x.numel", "if it is a method, write `.numel()`"),
        ("x.cos(1)", "its signature is `cos(Tensor self) -> Tensor`"),
        ("x if k else 0", "for a tensor of zeros, write `zeros_like(...)`"),
    ],
)
def test_help(formula, help):
    assert mistake_in(formula).help == help


def test_a_near_miss_on_what_a_cpp_helper_returns():
    assert mistake_in("helper(x).cnoj()", "pytorch").help == "did you mean `conj`?"


def test_a_remembered_overload_is_not_reused_for_other_values():
    for _ in range(2):
        assert (
            show(value_of("y.where(x > 0, x)")) == "where.self(gt.Scalar(x, 0), y, x)"
        )
        assert show(value_of("x.mean(0, 1)", "pytorch")) == "mean.dim(x, [0], True)"
        assert mark_in("x.argmax(0, 2)", "pytorch") == ("wrong-type", "2")
