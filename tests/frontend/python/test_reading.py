"""What a reading assumes, what it refuses, and the spec that it ships."""

import gc
import importlib.util
import linecache
import sys

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

import derivgen
from derivgen.frontend.python.exporting import spec_text
from derivgen.frontend.python.reading import read
from tests.frontend.python.calling import check, holds, reading_of
from tests.frontend.python.everyday import CASES
from tests.frontend.resolve.programs import module_of

X = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
GAIN, SIZES, TABLE = 2.0, [1, 2], {"act": torch.tanh}


@pytest.mark.parametrize("name", CASES)
def test_a_function_and_its_spec_give_what_python_does(tmp_path, name):
    subject, args, kwargs = CASES[name]
    check(tmp_path, subject, *args, **kwargs)


def helper(x, shift=1.0):
    return x + shift


def reads_globals(x):
    return TABLE["act"](helper(x)) * GAIN * SIZES[-1] + F.silu(x) * max(x.ndim, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "GAIN", 3.0),
        lambda patch: patch.setitem(globals(), "GAIN", torch.tensor(2.0)),
        lambda patch: patch.setitem(globals(), "SIZES", [1, 2, 3]),
        lambda patch: patch.setitem(TABLE, "act", torch.sin),
        lambda patch: patch.setitem(globals(), "helper", lambda x: x),
        lambda patch: patch.setattr(helper, "__code__", (lambda x, shift: x).__code__),
        lambda patch: patch.setattr(helper, "__defaults__", (2.0,)),
        lambda patch: patch.setattr(F, "silu", F.gelu),
        lambda patch: patch.setitem(globals(), "max", min),
    ],
)
def test_a_change_to_what_was_read_fails_a_condition(monkeypatch, change):
    reading = reading_of(reads_globals, X)
    assert holds(reading, reads_globals, X)
    change(monkeypatch)
    assert not holds(reading, reads_globals, X)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1))
        self.eps, self.heads, self.mode = 0.5, 2, "sum"

    def forward(self, x):
        x = self.inner(x).view(-1, self.heads) + self.eps
        return x.sum(0) if self.mode == "sum" else x.mean(0)


@pytest.mark.parametrize(
    ("change", "still_holds"),
    [
        (lambda layer: setattr(layer, "eps", 0.25), True),
        (lambda layer: setattr(layer.inner[1], "p", 0.5), True),
        (lambda layer: layer.inner.__setitem__(0, nn.Linear(4, 6)), True),
        (lambda layer: setattr(layer, "heads", 4), False),
        (lambda layer: setattr(layer, "mode", "mean"), False),
        (lambda layer: layer.eval(), False),
        (lambda layer: layer.inner.append(nn.ReLU()), False),
        (lambda layer: layer.inner.__setitem__(1, nn.ReLU()), False),
        (lambda layer: setattr(layer.inner[0], "bias", None), False),
        (
            lambda layer: setattr(layer.inner[0], "forward", nn.Linear(4, 4).forward),
            False,
        ),
        (lambda layer: layer.inner[0].register_forward_hook(print), False),
    ],
)
def test_a_reading_serves_other_instances_of_the_same_structure(change, still_holds):
    reading, other = reading_of(Layer(), X), Layer()
    change(other)
    assert holds(reading, other, X) == still_holds


def test_a_closure_is_read_through_the_function_that_is_passed():
    def scaled(factor):
        return lambda x: x * factor

    def apply(x, function):
        return function(x)

    reading = reading_of(apply, X, scaled(2.0))
    assert holds(reading, apply, X, scaled(2.0))
    assert not holds(reading, apply, X, scaled(3.0))


def test_a_number_that_varies_becomes_an_input():
    (source,) = (key for key in reading_of(reads_globals, X).numbers if "GAIN" in key)
    inputs = read(reads_globals, (X,), {}, {source}).inputs
    assert [(item.name, item.type) for item in inputs] == [
        ("x", "Tensor"),
        ("GAIN", "float"),
    ]


def test_only_integers_that_decide_structure_are_fixed():
    def f(x, batch, dim, parts, steps, power):
        for _ in range(steps):
            x = x.view(batch, -1) / batch
        return x.chunk(parts, dim)[0] ** power if batch > 1 else x

    reading = reading_of(f, X, 2, 1, 2, 3, 2)
    assert [item.name for item in reading.inputs] == ["x", "batch"]
    assert holds(reading, f, X, 6, 1, 2, 3, 2)
    assert not holds(reading, f, X, 1, 1, 2, 3, 2)
    assert not holds(reading, f, X, 2, 0, 2, 3, 2)


class Straight(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())


def writes_its_argument(x):
    x += 1  # here
    return x * 2


def prints(x):
    print(x)  # here
    return x


def loops(x):
    while x.sum() > 1:  # here
        x = x / 2
    return x


def has_own_backward(x):
    return Straight.apply(x)  # here


def misspells_in_a_helper(x):
    def inner(t):
        return t.sume(0)  # here

    return inner(x * 2)


def appends_to_a_global(x):
    SIZES.append(1)  # here
    return x


def assigns_an_attribute(x):
    helper.last = x  # here
    return x


def leaves_torch(x):
    y = x * 2
    return y + x.detach().numpy().sum()  # here


def asks_for_a_gradient(x):
    return torch.autograd.grad(x.sum(), x)[0]  # here


@pytest.mark.parametrize(
    "function",
    [
        *(prints, loops, has_own_backward, misspells_in_a_helper, appends_to_a_global),
        *(assigns_an_attribute, leaves_torch, asks_for_a_gradient, writes_its_argument),
    ],
)
def test_a_refusal_points_at_the_line_and_says_what_to_write(tmp_path, function):
    try:
        reading = reading_of(function, X)
        (tmp_path / "spec.yaml").write_text(reading.text("demo"))
        (finding,) = reading.located(derivgen.check(tmp_path / "spec.yaml"))
    except derivgen.SpecError as error:
        (finding,) = error.diagnostics
    assert finding.file == __file__
    assert linecache.getline(__file__, finding.line).endswith("# here\n")
    assert finding.help


def imported(path, text):
    path.write_text(text)
    found = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


SOURCE = "def f(x, k):\n    if k:\n        x = x * 2\n        x = x + 1\n    return x\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2", "3"),
        ("*", "/"),
        ("        x = x +", "    x = x +"),
        ("x, k", "k, x"),
        ("def", ""),
    ],
)
def test_source_that_was_edited_after_import_is_refused(tmp_path, old, new):
    function = imported(tmp_path / "edited.py", SOURCE).f
    (tmp_path / "edited.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(derivgen.SpecError, match="has changed"):
        reading_of(function, X, True)


def test_source_that_has_only_moved_is_read(tmp_path):
    function = imported(tmp_path / "edited.py", SOURCE).f
    (tmp_path / "edited.py").write_text(f"{SOURCE.replace('2', '5')}\n{SOURCE}")
    check(tmp_path, function, X, True)


def test_a_notebook_s_cell_is_read(tmp_path, monkeypatch):
    """Its statements are compiled one by one, which gives other instructions."""
    lines = [
        "import torch\n",
        "f, g = lambda x: torch.exp(x), lambda x: torch.sin(x)\n",
    ]
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, lines, "<cell>"))
    names = {}
    for number, line in enumerate(lines):
        exec(compile("\n" * number + line, "<cell>", "exec"), names)
    check(tmp_path, names["f"], X)
    check(tmp_path, names["g"], X)


def test_a_function_with_no_source_is_refused():
    with pytest.raises(derivgen.SpecError, match="cannot be found"):
        reading_of(eval("lambda x: x"), X)


def test_one_entry_serves_every_call_so_far(tmp_path):
    def f(x, bias=None, dim=-1, *, mode="sum", scale: float | None = None):
        x = x if bias is None else x + bias
        x = x * (scale or GAIN)
        return x.sum(dim) if mode == "sum" else x.amax(dim)

    calls = [
        (reading_of(f, X), [{"x": ["N", "D"]}]),
        (reading_of(f, X, X[0], 0, mode="max"), [{"x": ["N", "D"], "bias": ["D"]}]),
    ]
    text = spec_text("demo", calls)
    (entry,) = yaml.safe_load(text)["ops"]
    assert entry["name"] == (
        'f(Tensor x, Tensor? bias=None, SymInt dim=-1, *, str mode="sum", float? scale=None)'
        " -> Tensor"
    )
    assert [call["dim"] for call in entry["shapes"]] == [-1, 0]
    given = {"bias": X[1], "mode": "max", "scale": 0.5}
    torch.testing.assert_close(module_of(text, tmp_path).f(X, **given), f(X, **given))


def test_a_spec_that_is_written_for_one_value_refuses_others(tmp_path):
    def f(x, name):
        return TABLE[name](x.view(*[-1] + [1] * x.ndim))

    op = module_of(spec_text("demo", [(reading_of(f, X, "act"), [])]), tmp_path).f
    torch.testing.assert_close(op(X, "act"), f(X, "act"))
    for arguments in (X, "other"), (X[0], "act"):
        with pytest.raises(RuntimeError, match="this op was written for"):
            op(*arguments)


def test_a_reading_keeps_no_argument():
    layer, x = Layer(), X.clone()
    before = sys.getrefcount(layer), sys.getrefcount(x)
    reading = reading_of(layer, x)
    gc.collect()
    assert reading.inputs
    assert (sys.getrefcount(layer), sys.getrefcount(x)) == before
