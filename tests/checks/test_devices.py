import pytest

import derivgen
from tests.checks.linting import library_form, lines, marks, rows
from tests.support.command_line import ROOT

SCHEMA = "f(Tensor x, Tensor? b, int n, float p, bool k) -> Tensor"
WRONG = """
    x + torch.ones(3)  torch.ones(3)
    x @ (torch.eye(n, dtype=x.dtype) * p).t()  torch.eye(n, dtype=x.dtype)
    x * torch.tensor([1.0, p])  torch.tensor([1.0, p])
    x * torch.Tensor([1.0, p])  torch.Tensor([1.0, p])
    x * torch.arange(n).to(x.dtype)  torch.arange(n)
    x * torch.linspace(0, 1, n, device=None)  torch.linspace(0, 1, n, device=None)
    torch.cat([x, at::zeros({1})])  at::zeros({1})
    x.masked_fill(torch.rand(x.shape) < p, 0)  torch.rand(x.shape)
    x * (b if k else torch.hann_window(n))  torch.hann_window(n)
    F.mse_loss(x, torch.randn(n))  torch.randn(n)
    x.index_select(0, torch.randperm(n))  torch.randperm(n)
    at::ones({3}, x.options()) * at::eye(3)  at::eye(3)
    at::zeros_symint(x.sym_sizes())  at::zeros_symint(x.sym_sizes())
    torch.zeros(x.shape)  torch.zeros(x.shape)
    sum(x * torch.full([n], i) for i in range(2))  torch.full([n], i)
"""
RIGHT = """
    x + torch.ones(3, device=x.device)
    x + at::ones({3}, x.options())
    x + x.new_ones(3) + torch.ones_like(x) + x.new_tensor([1, 2])
    x + torch.ones(3).to(x.device) + torch.ones(3).to(x) + torch.ones(3).type_as(x)
    x + torch.ones(3, device="cuda") + torch.ones(3).cuda()
    x * torch.tensor(p) + torch.zeros([]) + torch.full((), 2.0).exp() + at::scalar_tensor(p)
    x * torch.arange(n).sum() + torch.arange(n)[1] + torch.rand([]).item()
    x[torch.arange(n)] + x[:, [0, 1]]
    x.expand_as(torch.empty(3, 3)) * torch.ones(3).numel()
    torch.empty_like(x).copy_(torch.ones(3))
    torch.tensor(p)
    sum(u for u in x)
"""


def findings(formula, **keys):
    return marks(library_form(SCHEMA, forward=formula, **keys))


@pytest.mark.parametrize("row", rows(WRONG), ids=lambda row: row[0])
def test_a_tensor_with_no_device_is_marked(row):
    assert findings(row[0]) == [("missing-device", row[1])]


@pytest.mark.parametrize("formula", lines(RIGHT))
def test_what_runs_on_any_device_is_not(formula):
    assert findings(formula) == []


def test_it_is_followed_through_a_let_and_a_helper():
    let = {"steps": "torch.arange(n)"}
    wrong = [("missing-device", "torch.arange(n)")]
    assert findings("x * 2", let=let, x="grad * steps") == wrong
    assert findings("x * 2", let=let, x="grad * steps.to(grad)") == []
    helpers = [{"name": "steps(int n) -> Tensor", "body": "torch.arange(n)"}]
    assert findings("x * steps(n)", helpers=helpers) == wrong
    assert findings("x * steps(n).to(x.device)", helpers=helpers) == []


def test_an_op_with_no_tensor_has_no_device_to_follow():
    assert marks(library_form("f(int n) -> Tensor", forward="torch.ones(n)")) == []


def test_real_files_have_no_finding(pytorch_derivatives):
    for path in pytorch_derivatives, ROOT / "derivatives.yaml":
        assert [x for x in derivgen.check(path) if x.rule == "missing-device"] == []
