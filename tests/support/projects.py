"""Copies of the example project and of derivgen itself, outside the checkout."""

import json
import shutil
import sys

import pytest
import torch

from tests.support.command_line import ROOT
from tests.support.generating import run

needs_cmake_package = pytest.mark.skipif(
    bool(torch.version.cuda) and not torch.cuda.is_available(),
    reason="with a CUDA wheel, find_package(Torch) needs a machine set up for CUDA",
)
EXAMPLE = ROOT / "examples/integration"
# Edits of the example's backward formula.
DOUBLED = "input: grad_output", "input: 2 * grad_output"
MISSPELT = "grad_output.cumsum", "grad_output.cumsun"


def copy_example(folder):
    return shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"))


def gradient_after(loading, cwd):
    """The example's gradient, which is [1, 2, 3] unedited, in a process that has run `loading`."""
    code = f"""if True:
        import torch
        {loading}
        input = torch.ones(3, requires_grad=True)
        output = torch.ops.fastops.reverse_cumsum(input)
        assert output.grad_fn.name() == "ReverseCumsumBackward0"
        output.sum().backward()
        print(input.grad.tolist())
        """
    return json.loads(run(sys.executable, "-c", code, cwd=cwd))


def commit_all(folder):
    """Makes `folder` a repository if it is none, and gives the new commit's hash."""
    identity = "-c", "user.name=tests", "-c", "user.email=tests@example.invalid"
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", *identity, "commit", "--no-gpg-sign", "--message=Test", cwd=folder)
    return run("git", "rev-parse", "HEAD", cwd=folder).strip()


def copy_repository(folder):
    """Commits the working tree, without what git ignores, in `folder`."""
    command = "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    for name in run(*command, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return commit_all(folder)
