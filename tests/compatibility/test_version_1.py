"""What users stored with the first release still opens.

`version_1.tar.xz` holds that release's specs and its `generated/`, from commit c256999.
"""

import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from torch.testing import assert_close

from tests.emit.features.loading import leaf
from tests.emit.test_root_spec import COMPLEX, EXACT
from tests.support.command_line import derivgen
from tests.support.libraries import make, open_library, run_in_child

SPECS = [
    "benchmarks/multiply.yaml",
    "examples/integration/derivatives.yaml",
    "examples/rms_norm/derivatives.yaml",
    "examples/scatter_max/derivatives.yaml",
    "tests/backends/features/derivatives.yaml",
    "tests/verify/specs/sound.yaml",
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version_1")
    with tarfile.open(Path(__file__).with_name("version_1.tar.xz")) as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_generating_over_its_output_leaves_what_a_fresh_run_does(stored, tmp_path):
    spec, old = stored / "derivatives.yaml", stored / "generated"
    (old / "python/demo/notes.txt").write_text("mine")
    assert derivgen("generate", spec, "-o", old, "--check").status == 1
    assert derivgen("generate", spec, "-o", old).status == 0
    assert derivgen("generate", spec, "-o", stored / "fresh").status == 0
    expected = files_in(stored / "fresh") | {Path("python/demo/notes.txt"): b"mine"}
    assert files_in(old) == expected
    code = """
        import sys, torch
        sys.path.insert(0, sys.argv[1])
        import demo
        input = torch.zeros(1, requires_grad=True)
        demo.softplus(input).backward()
        print(input.grad.item())
    """
    assert run_in_child(code, old / "python").stdout == "0.5\n"


@pytest.mark.parametrize("name", SPECS)
def test_its_specs_generate(stored, tmp_path, name):
    target = "cpp" if "scatter_max" in name else "python"
    outcome = derivgen("generate", stored / name, "-o", tmp_path, "--target", target)
    assert outcome.status == 0, outcome.stderr


@pytest.fixture(scope="module")
def by_hand_and_derived(stored):
    """Its root spec has every formula written by hand."""
    spec = yaml.safe_load((stored / "derivatives.yaml").read_text())
    kept = ("name", "forward", "complex")
    entries = [
        {key: entry[key] for key in kept if key in entry} for entry in spec["ops"]
    ]
    derived = stored / "derived.yaml"
    derived.write_text(yaml.safe_dump(spec | {"derive": True, "ops": entries}))
    specs = {"first_by_hand": stored / "derivatives.yaml", "first_derived": derived}
    return [
        open_library("python", name, make(path, name, "python", output=stored / "out"))
        for name, path in specs.items()
    ]


@pytest.mark.parametrize("name", EXACT)
def test_each_smooth_op_derived_matches_its_formulas(by_hand_and_derived, name):
    dtype = torch.complex128 if name in COMPLEX else torch.float64
    arguments = [
        leaf(*item, dtype=dtype) if isinstance(item, tuple) else item
        for item in EXACT[name][1:]
    ]
    places = [at for at, item in enumerate(EXACT[name][1:]) if isinstance(item, tuple)]
    inputs = tuple(arguments[at] for at in places)
    found = []
    for library in by_hand_and_derived:

        def op(*inputs, library=library):
            given = dict(zip(places, inputs, strict=True))
            values = [given.get(at, item) for at, item in enumerate(arguments)]
            return library.function(name)(*values)

        outputs, pull = torch.func.vjp(op, *inputs)
        found.append((pull(outputs), torch.func.jvp(op, inputs, inputs)))
    assert_close(*found)
