"""Copies of the example project and of derivgen itself, outside the checkout."""

import shutil
import sys

from tests.support.command_line import ROOT
from tests.support.generating import run

EXAMPLE = ROOT / "examples/integration"
# An edit of the example's formula that doubles its gradient.
DOUBLED = "input: grad_output *", "input: grad_output * 2 *"


def copy_example(folder):
    return shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"))


def gradient_scale(loading, cwd):
    """The example's gradient over the true one, in a process that has run `loading`."""
    code = f"""if True:
        import torch
        {loading}
        input = torch.tensor(20.0, dtype=torch.float64, requires_grad=True)
        output = torch.ops.fastops.soft_cap(input)
        assert output.grad_fn.name() == "SoftCapBackward0"
        (ours,) = torch.autograd.grad(output, input)
        print((ours * (input / 30).cosh() ** 2).item())
        """
    return round(float(run(sys.executable, "-c", code, cwd=cwd)), 9)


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
