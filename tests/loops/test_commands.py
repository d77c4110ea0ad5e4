"""What the commands make of loops."""

import pytest
import yaml

import derivgen
from examples import recurrent
from tests.loops.judging import (
    NAMES,
    PLAIN,
    SPEC,
    arguments_for,
    assert_agrees,
    first_order,
    tangents,
)
from tests.support import command_line, libraries

_SPEC = yaml.safe_load(SPEC.read_text())


def spec_with(entries, folder, name="spec"):
    path = folder / f"{name}.yaml"
    entries = [PLAIN.entries["straight_through"], *entries]
    path.write_text(yaml.dump(_SPEC | {"ops": entries}, sort_keys=False))
    return path


def entry(forward):
    return {"name": "op(Tensor x) -> Tensor", "forward": forward, "derive": True}


@pytest.mark.parametrize(
    "name", [at for at in NAMES if at not in ("by_hand", "noisy", "denoising")]
)
def test_derive_prints_what_can_be_pasted(name, tmp_path):
    path = spec_with([PLAIN.entries[name]], tmp_path)
    printed = command_line.derivgen("derive", name, str(path)).stdout
    assert "for step in" in printed and "derive:" not in printed
    pasted = spec_with(yaml.safe_load(printed), tmp_path, "pasted")
    package = libraries.make(pasted, f"pasted_{name}", "python", output=tmp_path)
    library = libraries.open_library("python", f"pasted_{name}", package)
    arguments = arguments_for(name, T=33)
    assert_agrees(
        library.function(name), PLAIN[name], arguments, (first_order, tangents)
    )


def test_derive_does_not_print_a_draw_twice():
    outcome = command_line.derivgen("derive", "noisy", str(SPEC))
    assert outcome.status and "a loop that draws" in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("name", ["state_space", "returns"])
def test_verify(name, tmp_path):
    path = spec_with([PLAIN.entries[name]], tmp_path)
    outcome = command_line.derivgen("verify", str(path), "--op", name)
    assert outcome.status == 0, outcome.stdout + outcome.stderr


def test_explain(tmp_path):
    path = spec_with([PLAIN.entries["state_space"]], tmp_path)
    text = command_line.derivgen("explain", "state_space", str(path)).stdout
    assert "backward           yes" in text
    assert "state_space_backward" in text and "Left to ATen" not in text


def test_lint_finds_a_nonlinear_step(tmp_path):
    own = PLAIN.entries["by_hand"]
    totals = own["let"]["totals"].replace("gate * total", "total * total")
    path = spec_with([own | {"let": {"totals": totals}}], tmp_path)
    assert "nonlinear-gradient" in command_line.derivgen("lint", str(path)).stdout


def test_the_code_does_not_grow_with_the_steps(tmp_path):
    def num_lines(count):
        forward = f"for _ in range({count}):\n    x = x.sin() * 0.9\nreturn x\n"
        path = spec_with([entry(forward) | {"shapes": {"x": ["N"]}}], tmp_path)
        derivgen.generate(path, tmp_path / str(count))
        files = filter(lambda at: at.is_file(), (tmp_path / str(count)).rglob("*"))
        return sum(at.read_text().count("\n") for at in files)

    assert num_lines(100_000) == pytest.approx(num_lines(100), abs=20)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        ("while x.sum() > 1:\n    x = x / 2\nreturn x", "`while`"),
        ("for row in x:\n    break\nreturn x", "`break`"),
        ("for row in x:\n    return row\nreturn x", "no `return`"),
        (
            "rows = []\nfor row in x:\n    rows += [row, row]\nreturn torch.stack(rows)",
            "exactly one item",
        ),
        (
            "total, rows = x[0].clone(), []\nfor row in x:\n    total += row\n"
            "    rows.append(total)\nreturn torch.stack(rows)",
            "a later step writes to a tensor",
        ),
    ],
)
def test_refusals(forward, message, tmp_path):
    path = spec_with([entry(forward + "\n")], tmp_path)
    outcome = command_line.derivgen("lint", str(path))
    assert outcome.status == 1 and message in outcome.stdout + outcome.stderr


@pytest.mark.cpp
def test_the_example_trains_as_eager_mode_does(monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(libraries.OUTPUT / "cache"))
    monkeypatch.setenv("CXXFLAGS", "-O0")
    losses = {way: own for way, (own, _) in recurrent.train(30, 8, 24).items()}
    assert losses["derivgen"] == pytest.approx(losses["eager"], rel=1e-3)
    assert losses["derivgen"][-1] < 0.9 * losses["derivgen"][0]
