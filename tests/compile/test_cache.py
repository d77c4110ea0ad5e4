"""The cache of what is made at run time: shared, sound, bounded and private."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from derivgen.compile.cache import cached


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "entries"


def get(key, text):
    """What the entry holds, which is `text` if it had to be made."""
    return cached(
        key,
        lambda folder: (folder / "file").write_text(text),
        lambda folder: (folder / "file").read_text(),
    )


def test_an_entry_is_made_once():
    assert [get("a", "1"), get("a", "2"), get("b", "3")] == ["1", "1", "3"]


@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_text("12")])
def test_a_damaged_entry_is_made_again(entries, damage):
    get("a", "1234")
    damage(entries / "a" / "file")
    assert get("a", "5678") == "5678"


def test_those_who_make_one_entry_at_once_get_the_same(entries):
    barrier = threading.Barrier(4)

    def race(number):
        def make(folder):
            barrier.wait()
            (folder / "file").write_text(str(number))

        return cached("a", make, lambda folder: (folder / "file").read_text())

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(race, range(4)))) == 1
    assert os.listdir(entries) == ["a"]


def test_a_kill_leaves_no_entry_and_its_remains_go(entries):
    code = """if True:
        import os, signal
        from derivgen.compile.cache import cached
        def make(folder):
            (folder / "file").write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)
        cached("a", make, print)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    (remains,) = entries.iterdir()
    os.utime(remains, (0, 0))
    assert get("a", "whole") == "whole"
    assert os.listdir(entries) == ["a"]


def test_the_entries_that_were_used_longest_ago_go(entries, monkeypatch):
    monkeypatch.setenv("DERIVGEN_CACHE_MEGABYTES", "1")
    for time, key in enumerate("ab"):
        get(key, "x" * 400_000)
        os.utime(entries / key, (time, time))
    get("a", "")
    get("c", "x" * 400_000)
    assert sorted(os.listdir(entries)) == ["a", "c"]


def test_only_its_owner_can_write_whatever_the_umask(entries):
    before = os.umask(0)
    try:
        get("a", "1")
    finally:
        os.umask(before)
    paths = entries.parent, *entries.parent.rglob("*")
    assert not [path for path in paths if path.stat().st_mode & 0o022]


@pytest.mark.parametrize("name", [".", ".."])
def test_nothing_is_taken_from_where_others_can_write(entries, name):
    get("a", "planted")
    (entries / name).chmod(0o777)
    with pytest.warns(RuntimeWarning, match="others can write to it"):
        assert get("a", "own") == "own"
