"""Every kernel of the project's specs is valid, and a broken one is not."""

from dataclasses import replace

import pytest

from derivgen.kernel.fusion import regions_of
from derivgen.kernel.loops import Begin, Let
from tests.kernel.compiled import fused_ops, kernels, regions
from tests.kernel.validation import InvalidKernel, validate
from tests.support.libraries import ROOT


@pytest.mark.parametrize("spec", ["derivatives.yaml", "benchmarks/shaped.yaml"])
def test_the_projects_kernels(spec):
    operators = (item.operator for item in fused_ops((ROOT / spec).read_text()))
    found = [at for item in operators for one in regions_of(item) for at in one.kernels]
    assert len(found) > 20
    for kernel in found:
        validate(kernel)


@pytest.mark.parametrize(
    ("dropped", "fault"),
    [(Begin, "updated before it begins"), (Let, "read before it ends")],
)
def test_a_missing_statement(dropped, fault):
    (kernel,) = kernels(regions("(x * y).sum(-1).sqrt()")["forward"])
    (rows,) = kernel.body
    body = tuple(item for item in rows.body if not isinstance(item, dropped))
    with pytest.raises(InvalidKernel, match=fault):
        validate(replace(kernel, body=(replace(rows, body=body),)))


def test_a_store_outside_its_loop():
    (kernel,) = kernels(regions("x.exp() * y")["forward"])
    with pytest.raises(InvalidKernel, match="an axis is not bound"):
        validate(replace(kernel, body=kernel.body[0].body))
