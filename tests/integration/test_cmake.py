"""`derivgen_add_library` under the real CMake, with both Ninja and Make."""

import json
import os

import pytest
import torch

from tests.support.generating import edit, run, stamps_of, touched_since
from tests.support.projects import (
    DOUBLED,
    MISSPELT,
    copy_example,
    gradient_after,
    needs_cmake_package,
)

pytestmark = [pytest.mark.cpp, needs_cmake_package]
GENERATORS = ["Ninja", "Unix Makefiles"]
LOADING = "torch.ops.load_library('build/libfastops.so')"


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_example_builds_and_follows_its_spec(tmp_path, generator):
    project = copy_example(tmp_path / "my project")
    spec = project / "derivatives.yaml"
    run("sh", "configure.sh", cwd=project, CMAKE_GENERATOR=generator, CXXFLAGS="-O0")

    def build():
        """The objects that were compiled."""
        stamps = stamps_of(project, "*.o")
        run("cmake", "--build", "build", cwd=project)
        return [path.stem for path in touched_since(stamps, project, "*.o")]

    assert len(build()) > 1
    stamps = stamps_of(project, "Makefile") | stamps_of(project, "build.ninja")
    assert build() == []
    assert stamps.items() <= stamps_of(project).items()  # Nor did CMake run again.
    edit(spec, "\nops:\n", "\n# A comment.\nops:\n")
    assert build() == []
    edit(spec, *MISSPELT)
    for _ in range(2):  # A failure must not leave the build looking fresh.
        said = run("cmake", "--build", "build", cwd=project, status=None)
        assert "derivatives.yaml:7:" in said
    edit(spec, *reversed(MISSPELT))
    edit(spec, *DOUBLED)
    assert len(build()) == 1
    assert gradient_after(LOADING, project) == [2, 4, 6]


class Project:
    """Is configured and never compiled, which is enough to see what is generated."""

    def __init__(self, folder, generator, call):
        self.folder = copy_example(folder)
        self.generator = generator
        self.output = folder / "build/derivgen/fastops/cpp/fastops"
        text = "fastops SPEC derivatives.yaml)"
        edit(folder / "CMakeLists.txt", text, f"{call})\nadd_custom_target(nothing)")

    def configure(self, status=0):
        options = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
        package = run("derivgen", "--cmake-dir").strip()
        command = "cmake", "-B", "build", "-G", self.generator, options
        return run(
            *command, f"-Dderivgen_DIR={package}", cwd=self.folder, status=status
        )

    def refresh(self):
        run("cmake", "--build", "build", "--target", "nothing", cwd=self.folder)

    def text(self):
        return "".join(path.read_text() for path in self.output.glob("*.cpp"))


@pytest.mark.parametrize("generator", GENERATORS)
def test_deleted_outputs_come_back_and_other_inputs_are_followed(tmp_path, generator):
    name = "é 'a' #b=c$d:e [f] (g) {{ h }} 1%.yaml"
    call = f"fastops SPEC [=[{name}]=] ARGS --helpers helpers.yaml"
    project = Project(tmp_path / "project", generator, call)
    spec = (project.folder / "derivatives.yaml").rename(project.folder / name)
    edit(spec, "grad_output", "scaled(grad_output)")
    helpers = project.folder / "helpers.yaml"
    helpers.write_text("- {name: scaled(Tensor x) -> Tensor, body: x * 1.25}")
    project.configure()
    names = sorted(os.listdir(project.output))
    for pattern in ("*.cpp", "*.h"):
        next(project.output.glob(pattern)).unlink()
        project.refresh()
        assert sorted(os.listdir(project.output)) == names
    edit(helpers, "1.25", "1.75")
    project.refresh()
    assert "1.75" in project.text()
    edit(spec, "reverse_cumsum", "renamed")
    project.refresh()
    assert "RenamedBackward0" in project.text()
    assert "ReverseCumsumBackward0" not in project.text()


def test_it_optimises_unless_there_is_a_build_type(tmp_path):
    project = Project(tmp_path / "project", GENERATORS[1], "fastops")
    project.configure()
    for build_type in "", "Debug":
        flags = f"-DCMAKE_BUILD_TYPE={build_type}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
        run("cmake", "-B", "build", *flags, cwd=project.folder)
        steps = json.loads((project.folder / "build/compile_commands.json").read_text())
        assert {" -O2 " in step["command"] for step in steps} == {not build_type}


def test_a_name_that_cmake_would_read_as_code_is_refused(tmp_path):
    project = Project(tmp_path / "project", GENERATORS[1], 'fastops SPEC "${spec}"')
    edit(
        project.folder / "CMakeLists.txt",
        "derivgen_add",
        "file(READ name spec)\nderivgen_add",
    )
    for name in [
        'a") message(FATAL_ERROR leaked "',
        "${CMAKE_VERSION}",
        "$<1:a>",
        "a[b",
    ]:
        (project.folder / "name").write_text(name)
        (project.folder / name).write_text(
            (project.folder / "derivatives.yaml").read_text()
        )
        assert "cannot track a file" in project.configure(status=1)
