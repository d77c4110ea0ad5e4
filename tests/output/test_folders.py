import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

from derivgen.output.files import OutputError
from derivgen.output.folders import compare_output, output_paths, write_output
from tests.support.generating import stamps_of, tree_of

OLD = {
    "cpp": {"kept.cpp": "kept\n", "edited.cpp": "old\n", "dropped.cpp": "dropped\n"},
    "python": {"__init__.py": "old = 1\n", "moved.py": "", "inner/dropped.py": ""},
}
NEW = {
    "cpp": {"kept.cpp": "kept\n", "edited.cpp": "new\n" * 100, "added.cpp": "é\n"},
    "python": {"__init__.py": "new = 1\n" * 5000, "added.py": "", "inner/moved.py": ""},
}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The trees that OLD and NEW give in an empty folder."""
    trees = []
    for folders in (OLD, NEW):
        output = tmp_path_factory.mktemp("fresh")
        write_output(output, "demo", folders)
        trees.append(tree_of(output))
    return trees


def start(code, output):
    prelude = dedent(f"""
        import os, sys
        from pathlib import Path
        from derivgen.output.folders import write_output
        OLD, NEW, output = {OLD!r}, {NEW!r}, Path(sys.argv[1])
        """)
    command = [sys.executable, "-c", prelude + dedent(code), output]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_only_what_changed_is_touched(tmp_path, fresh):
    write_output(tmp_path, "demo", OLD)
    before = stamps_of(tmp_path)
    assert write_output(tmp_path, "demo", OLD) == []
    assert stamps_of(tmp_path) == before
    write_output(tmp_path, "demo", NEW)
    assert tree_of(tmp_path) == fresh[1]
    after = stamps_of(tmp_path)
    assert [path.name for path in after if after[path] == before.get(path)] == [
        "kept.cpp"
    ]
    assert set(after) == set(output_paths(tmp_path, "demo", NEW))


def test_other_files_namespaces_and_targets_are_left_alone(tmp_path):
    write_output(tmp_path, "other", OLD)
    write_output(tmp_path, "demo", OLD)
    (tmp_path / "cpp/demo/mine.cpp").write_text("mine")
    before = tree_of(tmp_path)
    write_output(tmp_path, "demo", {"cpp": {}})
    assert before.keys() - tree_of(tmp_path).keys() == {
        f"cpp/demo/{name}" for name in OLD["cpp"]
    }


@pytest.mark.parametrize("is_link", [False, True])
def test_a_file_of_the_users_stops_the_whole_run(tmp_path, is_link):
    write_output(tmp_path, "demo", OLD)
    mine = tmp_path / "python/demo/added.py"
    mine.symlink_to("nowhere") if is_link else mine.write_text("mine")
    before = tree_of(tmp_path)
    with pytest.raises(OutputError, match=r"did not write .*added\.py"):
        write_output(tmp_path, "demo", NEW)
    assert tree_of(tmp_path) == before
    assert mine.is_symlink() == is_link


def test_a_link_in_place_of_a_generated_file_is_not_written_through(tmp_path):
    write_output(tmp_path, "demo", OLD)
    (mine := tmp_path / "mine").write_text("mine")
    for name in ("edited.cpp", "dropped.cpp"):
        (tmp_path / "cpp/demo" / name).unlink()
        (tmp_path / "cpp/demo" / name).symlink_to(mine)
    write_output(tmp_path, "demo", NEW)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("is_link", [False, True])
def test_a_link_or_a_file_in_place_of_a_subfolder_stops_the_run(tmp_path, is_link):
    write_output(tmp_path, "demo", OLD)
    inner = tmp_path / "python/demo/inner"
    inner.rename(tmp_path / "mine")
    inner.symlink_to(tmp_path / "mine") if is_link else inner.write_text("mine")
    before = tree_of(tmp_path)
    with pytest.raises(OutputError, match=r"did not write .*inner,"):
        write_output(tmp_path, "demo", NEW)
    assert tree_of(tmp_path) == before


def test_a_file_of_the_users_with_a_listed_name_in_another_place_is_kept(tmp_path):
    write_output(tmp_path, "demo", OLD)
    (tmp_path / "python/demo/inner/moved.py").write_text("mine")
    with pytest.raises(OutputError, match=r"did not write .*inner/moved\.py"):
        write_output(tmp_path, "demo", NEW)


def test_a_lost_list_comes_back_while_the_files_are_fresh(tmp_path, fresh):
    write_output(tmp_path, "demo", OLD)
    (tmp_path / "cpp/demo/.derivgen.json").unlink()
    write_output(tmp_path, "demo", OLD)
    assert tree_of(tmp_path) == fresh[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "is damaged"),
        ("[]", "is damaged"),
        ('{"format": 1, "written_by": {}, "files": ["../../mine"]}', "is damaged"),
        ('{"format": 2, "written_by": {}, "files": ["../mine"]}', "is damaged"),
        ('{"format": 1, "written_by": {}, "files": [1]}', "is damaged"),
        ('{"format": 3}', "a newer derivgen"),
    ],
)
def test_a_list_that_cannot_be_trusted_removes_nothing(tmp_path, text, message):
    write_output(tmp_path, "demo", OLD)
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "cpp/demo/.derivgen.json").write_text(text)
    before = tree_of(tmp_path)
    with pytest.raises(OutputError, match=message):
        write_output(tmp_path, "demo", NEW)
    assert tree_of(tmp_path) == before


def test_a_crlf_checkout_and_other_versions_are_fresh(tmp_path):
    write_output(tmp_path, "demo", OLD)
    manifest = tmp_path / "python/demo/.derivgen.json"
    fields = json.loads(manifest.read_text()) | {"written_by": {"black": "1.0"}}
    manifest.write_text(json.dumps(fields))
    for name, data in tree_of(tmp_path).items():
        (tmp_path / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert [item.changes for item in compare_output(tmp_path, "demo", OLD)] == [[], []]


def test_comparing_writes_nothing(tmp_path):
    comparisons = compare_output(tmp_path / "new", "demo", NEW)
    assert sum(len(item.changes) for item in comparisons) == 8
    assert os.listdir(tmp_path) == []


def test_python_does_not_run_cached_bytecode_of_the_old_text(tmp_path):
    code = """
        from importlib import import_module
        sys.dont_write_bytecode = False
        sys.path.insert(0, str(output / "python"))
        for value in "123":
            write_output(output, "demo", {"python": {"__init__.py": f"x = {value}"}})
            print(import_module("demo").x)
            del sys.modules["demo"]
        """
    assert start(code, tmp_path).communicate()[0].split() == ["1", "2", "3"]


def test_a_run_killed_at_any_step_leaves_whole_files_that_the_next_mends(
    tmp_path, fresh
):
    # Each child is killed one file operation later than the last, until one finishes.
    code = """
        import itertools, signal
        for step in itertools.count():
            for copy in ("forward", "back"):
                write_output(output / f"{step}-{copy}", "demo", OLD)
                if not os.fork():
                    events = itertools.count()
                    def kill(event, arguments):
                        is_file_event = event in ("open", "os.rename", "os.remove")
                        if is_file_event and next(events) == step:
                            os.kill(os.getpid(), signal.SIGKILL)
                    sys.addaudithook(kill)
                    write_output(output / f"{step}-{copy}", "demo", NEW)
                    os._exit(0)
                status = os.wait()[1]
            if not os.WIFSIGNALED(status):
                break
        """
    process = start(code, tmp_path)
    process.communicate()
    assert process.returncode == 0
    num_mixed = 0
    for output in tmp_path.iterdir():
        left = {
            name: data for name, data in tree_of(output).items() if "staged" not in name
        }
        for name, data in left.items():
            if not name.endswith(".json"):
                assert data in (fresh[0].get(name), fresh[1].get(name)), name
        num_mixed += left not in fresh
        looks_fresh = not any(
            item.changes for item in compare_output(output, "demo", NEW)
        )
        assert looks_fresh == (left == fresh[1])
        goes_back = output.name.endswith("back")
        write_output(output, "demo", OLD if goes_back else NEW)
        assert tree_of(output) == fresh[0 if goes_back else 1], output.name
    assert num_mixed >= 10


def test_running_out_of_room_leaves_the_old_output(tmp_path, fresh):
    write_output(tmp_path, "demo", OLD)
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            write_output(output, "demo", NEW)
        except OSError as error:
            print(error.filename)
        """
    failed = start(code, tmp_path).communicate()[0].strip()
    assert failed == str(tmp_path / "python/demo/__init__.py")
    assert tree_of(tmp_path) == fresh[0]


def test_runs_at_once_leave_the_whole_output_of_one(tmp_path, fresh):
    code = """
        for folders in (OLD, NEW) * 40:
            write_output(output, "demo", folders)
        """
    processes = [start(code, tmp_path) for _ in range(3)]
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert tree_of(tmp_path) == fresh[1]
