"""Whole runs of `generate` that are killed, run out of room or race each other."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.command_line import derivgen
from tests.support.generating import SCRIPTS, many_ops, run, tree_of


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """A folder with `old.yaml` and `new.yaml`, and the output of each."""
    folder = tmp_path_factory.mktemp("fresh")
    for name, text in (("old", many_ops(70)), ("new", many_ops(12, factor=3.5))):
        (spec := folder / f"{name}.yaml").write_text(text)
        assert derivgen("generate", spec, "-o", folder / name).status == 0
    return folder


@pytest.fixture
def output(fresh, tmp_path):
    return shutil.copytree(fresh / "old", tmp_path / "output")


def assert_each_file_is_whole(tree, old, new):
    for name, data in tree.items():
        if not os.path.basename(name).startswith(".derivgen"):
            assert data in (old.get(name), new.get(name)), name


SIGNALLED = """
import itertools, os, signal, sys
from derivgen.cli.main import main
# A job in the background inherits SIGINT as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
number, step, *arguments = sys.argv[1:]
renames = itertools.count()
def stop(event, paths):
    if event == "os.rename" and ".derivgen" in str(paths[0]):
        if next(renames) == int(step):
            os.kill(os.getpid(), int(number))
sys.addaudithook(stop)
sys.exit(main(arguments))
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_does_not_look_fresh_and_the_next_mends_it(
    fresh, tmp_path, number
):
    old, new = tree_of(fresh / "old"), tree_of(fresh / "new")
    num_mixed = 0
    for step in itertools.count():
        output = shutil.copytree(fresh / "old", tmp_path / str(step))
        arguments = ["generate", fresh / "new.yaml", "-o", output]
        command = [sys.executable, "-c", SIGNALLED, str(number.value), str(step)]
        process = subprocess.run([*command, *arguments], capture_output=True)
        if process.returncode == 0:
            break
        assert (process.returncode, process.stderr) in ((-number, b""), (130, b""))
        left = tree_of(output)
        assert_each_file_is_whole(left, old, new)
        num_mixed += any(left.get(name) != old[name] for name in old)
        assert derivgen(*arguments, "--check").status == 1
        assert derivgen(*arguments).status == 0
        assert tree_of(output) == new
    assert num_mixed >= 2


def test_running_out_of_room_is_named_and_leaves_the_old_output(fresh, output):
    # Only the largest file to be written fails, so others have been written by then.
    old, new = tree_of(fresh / "old"), tree_of(fresh / "new")
    size = max(len(new[name]) for name in new if new[name] != old.get(name)) - 1
    code = f"""if True:
        import resource, sys
        from derivgen.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
        sys.exit(main())
        """
    arguments = ["generate", fresh / "new.yaml", "-o", output]
    said = run(sys.executable, "-B", "-c", code, *arguments, status=2)
    assert said.startswith(f"derivgen: error: {output}/")
    assert said.endswith(": File too large\n")
    assert tree_of(output) == old
    assert derivgen(*arguments).status == 0
    assert tree_of(output) == new


def test_runs_at_once_leave_the_output_of_one_and_only_whole_files(fresh, output):
    old, new = tree_of(fresh / "old"), tree_of(fresh / "new")
    processes = [
        subprocess.Popen(
            [SCRIPTS / "derivgen", "generate", fresh / f"{name}.yaml", "-o", output],
            stdout=subprocess.DEVNULL,
        )
        for name in ("new", "old") * 3
    ]
    lasting = old.keys() & new.keys()
    while any(process.poll() is None for process in processes):
        seen = {name: (output / name).read_bytes() for name in lasting}
        assert_each_file_is_whole(seen, old, new)
    assert [process.returncode for process in processes] == [0] * 6
    assert tree_of(output) in (old, new)
