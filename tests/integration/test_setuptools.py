import sys

import pytest

from tests.support.generating import edit, run, stamps_of, touched_since
from tests.support.projects import DOUBLED, MISSPELT, copy_example, gradient_after


@pytest.mark.cpp
def test_the_recipe_builds_a_package_and_only_what_changed(tmp_path):
    project = copy_example(tmp_path / "project")
    spec = project / "derivatives.yaml"

    def build():
        """The objects that were compiled."""
        stamps = stamps_of(project, "*.o")
        command = sys.executable, "setup.py", "build_ext", "--inplace"
        run(*command, cwd=project, CFLAGS="-O0 -g0", CXXFLAGS="-O0 -g0")
        return touched_since(stamps, project, "*.o")

    assert len(build()) > 1
    edit(spec, "\nops:\n", "\n# A comment.\nops:\n")
    assert build() == []
    # Deleted with the edit, so that one compilation shows both.
    sources = (project / "build/derivgen").rglob("*.cpp")
    (source,) = (
        path for path in sources if "ReverseCumsumBackward0" in path.read_text()
    )
    source.unlink()
    edit(spec, *DOUBLED)
    assert [path.stem for path in build()] == [source.stem]
    assert gradient_after("import fastops", project) == [2, 4, 6]
    edit(spec, *MISSPELT)
    said = run(sys.executable, "setup.py", "build_ext", cwd=project, status=1)
    assert "derivatives.yaml:7:" in said
