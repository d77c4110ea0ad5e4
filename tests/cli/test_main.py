import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from derivgen import __version__
from derivgen.cli.main import COMMANDS
from tests.support.command_line import (
    ROOT,
    derivgen,
    in_empty_project,  # noqa: F401
    write,
)

MISTAKE = """
    - name: sin(Tensor self) -> Tensor
      self: grad * slef.cos()  # café
"""


def process(*argv, environment=(), **options):
    command = [sys.executable, "-m", "derivgen", *argv]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, env=os.environ | dict(environment), **options)


def test_version():
    assert derivgen("--version") == (0, f"derivgen {__version__}\n", "")


def test_no_command_lists_the_commands():
    status, stdout, stderr = derivgen()
    assert (status, stdout) == (2, "")
    assert all(name in stderr for name in COMMANDS)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["lnit"], "invalid choice: 'lnit'"),
        (["lint", "--format", "xml"], "invalid choice: 'xml'"),
        # An abbreviation would break as soon as a second flag began with it.
        (["lint", "--stri"], "unrecognized arguments: --stri"),
        (["lint"], "derivatives.yaml: No such file or directory"),
        (["lint", ".git"], ".git: Is a directory"),
        (["lint", "--helpers", "gone.yaml"], "gone.yaml: No such file or directory"),
        (["generate", "gone.yaml"], "gone.yaml: No such file or directory"),
    ],
)
def test_a_wrong_call_exits_with_2(argv, cause):
    status, stdout, stderr = derivgen(*argv)
    assert (status, stdout) == (2, "")
    assert cause in stderr


@pytest.mark.parametrize("command", ["lint", "generate"])
def test_an_empty_variable_in_a_script_is_not_the_default_spec(command):
    write(MISTAKE)
    assert derivgen(command, "").status == 2


def test_cmake_dir_holds_the_package():
    folder = Path(derivgen("--cmake-dir").stdout.strip())
    assert (folder / "derivgenConfig.cmake").is_file()


def test_a_bug_is_one_message_and_no_traceback(monkeypatch):
    monkeypatch.setattr("derivgen.cli.lint.run", lambda arguments: {}["key"])
    status, _, stderr = derivgen("lint")
    assert status == 2
    assert stderr.startswith("derivgen: error: internal error: KeyError: 'key'\n")


def test_an_interrupt_is_quiet(monkeypatch):
    def interrupt(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("derivgen.cli.lint.run", interrupt)
    assert derivgen("lint") == (130, "", "")


def test_a_closed_pipe_is_quiet():
    write(MISTAKE)
    reading, writing = os.pipe()
    os.close(reading)
    result = process("lint", stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named():
    write(MISTAKE)
    with open("/dev/full", "w") as full:
        result = process("lint", stdout=full)
    assert result.returncode == 2
    assert result.stderr == b"derivgen: error: No space left on device\n"


def test_an_ascii_locale_keeps_paths_and_escapes_text():
    write(MISTAKE, "dérivées.yaml")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = process("lint", "dérivées.yaml", environment=locale)
    assert result.returncode == 1
    assert "--> dérivées.yaml:2:16".encode() in result.stdout
    assert rb"# caf\xe9" in result.stdout


def test_lint_imports_neither_torch_black_nor_jinja2(pytorch_derivatives):
    write("""
        - name: total(Tensor x) -> Tensor
          x: grad.expand(x.sizes())  # derivgen: ignore[unused-let]
        """)
    write("[tool.derivgen]\nextend-select = ['unconventional-name']", "pyproject.toml")
    files = ["derivatives.yaml", ROOT / "derivatives.yaml", pytorch_derivatives]
    script = """if True:
        import json, sys
        from derivgen.cli.formats import FORMATS
        from derivgen.cli.main import main
        statuses = [main(["lint", *sys.argv[1:]])]
        statuses += [main(["lint", "--format", name]) for name in FORMATS]
        statuses += [main(["lint", "--fix", "--unsafe-fixes"])]
        print(json.dumps([statuses, list(sys.modules)]))
    """
    command = [sys.executable, "-c", script, *files]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    statuses, modules = json.loads(output.splitlines()[-1])
    assert set(statuses) == {0}
    assert "derivgen.checks.fixes" in modules
    assert not {"torch", "torchgen", "black", "jinja2"} & set(modules)


def test_a_pyyaml_without_libyaml_is_named():
    code = "import sys; sys.modules['yaml._yaml'] = None\n"
    code += "from derivgen.cli.main import main; sys.exit(main(['lint']))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 2
    assert run.stderr.startswith(
        "derivgen: error: this PyYAML was built without libyaml"
    )
