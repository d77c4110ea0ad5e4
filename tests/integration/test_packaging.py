"""derivgen as pip installs it, outside the checkout and without torch."""

import shutil
import sys
import venv
from pathlib import Path

import pytest

from tests.support.command_line import ROOT, derivgen
from tests.support.generating import run, tree_of
from tests.support.projects import copy_repository

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["wheel", "git"])
def scripts(request, tmp_path_factory):
    """The `bin` of a new environment that has only derivgen and what it requires."""
    repository, folder = map(tmp_path_factory.mktemp, ("repository", request.param))
    copy_repository(repository)
    requirement = f"git+{repository.as_uri()}"
    if request.param == "wheel":  # This builds an sdist, and the wheel from that.
        run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, repository)
        (requirement,) = folder.glob("*.whl")
    venv.create(folder / "venv")
    scripts = folder / "venv/bin"
    pip = sys.executable, "-m", "pip", "--python", scripts / "python"
    run(*pip, "install", "--no-compile", requirement)
    shutil.rmtree(repository)
    return scripts


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copy(ROOT / "derivatives.yaml", tmp_path)


def test_it_generates_what_the_checkout_does(scripts):
    assert "No module" in run(scripts / "python", "-c", "import torch", status=1)
    run(scripts / "derivgen", "lint")
    run(scripts / "derivgen", "generate", "--depfile", "deps.d")
    run(scripts / "python", "-m", "derivgen", "generate", "--check")
    assert str(ROOT) not in Path("deps.d").read_text()
    assert derivgen("generate", "-o", "expected").status == 0
    trees = [
        # The lists of files name black's version, which may be a later one here.
        {name: data for name, data in tree_of(folder).items() if ".json" not in name}
        for folder in ("generated", "expected")
    ]
    assert trees[0] == trees[1]


def test_it_ships_its_cmake_package_and_its_json_schema(scripts):
    folder = Path(run(scripts / "derivgen", "--cmake-dir").strip())
    assert (folder / "derivgenConfig.cmake").is_file()
    assert (folder / "../../../../../bin").resolve() == scripts.resolve()
    assert '"$schema"' in run(scripts / "derivgen", "--json-schema")


def test_build_says_that_torch_is_missing(scripts):
    said = run(scripts / "derivgen", "build", status=2)
    assert said.startswith("derivgen: error: building needs torch")
    assert not Path("build").exists()
