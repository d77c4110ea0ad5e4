import pytest

from tests.checks.linting import fixed, library_form, lint, pytorch_form, rows, rules

SCHEMA = "f(Tensor x, int[] dims) -> Tensor"
FIXES = """
    grad.expand(x.sizes())              grad.expand_symint(x.sym_sizes())
    at::reshape(grad, x.sizes())        at::reshape_symint(grad, x.sym_sizes())
    grad.expand_symint(x.sizes())       grad.expand_symint(x.sym_sizes())
    grad.view({x.size(0), -1})          grad.view_symint({x.sym_size(0), -1})
    grad / x.size(0)                    grad / x.sym_size(0)
    helper(grad, x.strides())           helper(grad, x.sym_strides())
"""


@pytest.mark.parametrize(("before", "after"), rows(FIXES))
def test_the_fix_gives_a_clean_formula(before, after):
    (finding,) = lint(pytorch_form(SCHEMA, x=before))
    assert (finding.rule, finding.severity) == ("non-symbolic-size", "warning")
    assert finding.fix.is_safe
    assert fixed(finding) == pytorch_form(SCHEMA, x=after)
    assert rules(fixed(finding)) == []


def test_the_fix_is_unsafe_where_only_plain_integers_fit():
    (finding,) = lint(pytorch_form(SCHEMA, x="grad.unsqueeze(x.size(0))"))
    assert not finding.fix.is_safe


def test_what_needs_no_symbolic_size():
    assert rules(pytorch_form(SCHEMA, x="grad * dims.size()")) == []
    assert rules(pytorch_form(SCHEMA, x="grad /* x.sizes() */")) == []
    assert rules(pytorch_form(SCHEMA, x="grad", result="x_t.view(x_p.sizes())")) == []
    assert rules(library_form(SCHEMA, x="grad.expand(x.sizes())")) == []
