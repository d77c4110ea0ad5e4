"""Runs code in two processes that form a group over gloo."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

from tests.support.libraries import run_in_child

_JOIN = """
import datetime, os, sys
import torch
from tests.emit.features import kernels
from tests.support.libraries import open_library

rank, store, target, namespace, path = sys.argv[1:]
kernels.define_external(namespace)
library = open_library(target, namespace, path)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group(
    "gloo", store, datetime.timedelta(seconds=120), world_size=2, rank=int(rank)
)
"""
# One of gloo's threads may still be freeing its last work, which takes the GIL. If Python
# is shutting down by then, the process aborts, with PyTorch's own ops too.
_LEAVE = """
torch.distributed.barrier()
sys.stdout.flush()
os._exit(0)
"""


def run_in_group(code, library, folder):
    """What each process printed. `code` can use `torch`, `rank` and `library`."""
    program = _JOIN + textwrap.dedent(code) + _LEAVE

    def run(rank):
        store = (folder / "store").as_uri()
        return run_in_child(program, rank, store, *library[:3]).stdout

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))
