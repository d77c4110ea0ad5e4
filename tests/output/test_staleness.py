import subprocess
from pathlib import Path

from derivgen.output.folders import compare_output, write_output
from derivgen.output.staleness import diff_of


def test_git_applies_the_diff_to_give_fresh_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = {"cpp": {"edited.cpp": "a\n\x0c\nb", "dropped.cpp": "c\n"}}
    new = {"cpp": {"edited.cpp": "a\n\x0c\né\n", "added.cpp": "d\n"}}
    write_output(Path("out"), "demo", old)
    (comparison,) = compare_output(Path("out"), "demo", new)
    diff = "".join(map(diff_of, comparison.changes))
    subprocess.run(["git", "apply", "-p0"], input=diff.encode(), check=True)
    assert compare_output(Path("out"), "demo", new)[0].changes == []
