"""The Triton kernels against eager, `torch.compile` and Liger, by kind, in forward plus backward.

The sizes are those at which memory traffic dominates. Other flags go to `derivgen bench`.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch

import derivgen
from benchmarks import layers, loops, shaped
from benchmarks.common import OUTPUT, bench, print_table

PEERS = ("eager", "compiled", "liger")
_ROWS = "N=16384 D=4096"
SIZES = {
    "cross_entropy": "N=4096 D=128256",
    **dict.fromkeys(("layer_norm", "add_rms_norm"), "N=8192 D=8192"),
    "z_loss": "N=4096 D=50257",
    "distillation": "N=4096 D=32000",
    "rotary": "B=4 H=32 G=8 T=4096 D=128",
    "rotary_interleaved": "B=128 T=4096 D=128 H=64",
    "packed_swiglu": "...=8192 D=28672",
    "lstm_cell": "B=8192 G=8192 H=2048",
    "group_norm_silu": "N=32 C=512 H=64 W=64",
    "batch_norm_relu": "N=256 C=64 H=56 W=56",
    "modulated_norm": "B=64 T=1024 D=1152",
    "standardize_columns": "N=65536 D=1024",
    "dice_loss": "N=16 C=21 H=512 W=512",
    **dict.fromkeys(("quaternion_product", "rotate"), "N=16000000"),
    **dict.fromkeys(("splat_covariance", "splat_project"), "N=6000000"),
    "harmonics": "N=6000000 K=9",
    "unit_vectors": "...=16000000",
    "wave_step": "H=8192 W=8192",
    "total_variation": "N=64 H=1024 W=1024",
    "burgers_step": "N=4096 L=16384",
    "token_shift": "B=8 T=4096 D=2048",
    "volume_weights": "N=262144 L=192",
    "decayed_sum": "B=16 T=2048 D=2048",
    **dict.fromkeys(("kernel_sum", "chamfer", "soft_minimum"), "N=16384 M=16384"),
    "lennard_jones": "N=13824",
    "mixture": "N=65536 M=256 D=16",
    "message_passing": "N=200000 D=64 E=2000000",
    "springs": "N=1000000 E=16000000",
    "several_picks": "N=4096 V=32000 K=8",
}
LOOP_SHAPES = {
    loops.gated: [(16, 512, 4096)] * 2,
    loops.selective_scan: [*[(8, 512, 2048)] * 2, *[(8, 512, 16)] * 2, (2048, 16)],
    loops.fast_weights: [(256, 512, 64)] * 3,
    loops.spiking: [(128, 128, 4096), (4096,)],
    loops.resonator: [(4096, 1024), (2,)],
    loops.pendulums: [(65536, 256), (65536,)],
    loops.hidden_markov: [(256, 512, 32), (32, 32)],
}


class Case(NamedTuple):
    kind: str
    spec: Path
    name: str
    flags: Sequence[str]  # Of `derivgen bench`.


def _size_flags(name: str) -> list[str]:
    return [f"--size={size}" for size in SIZES.get(name, _ROWS).split()]


def _loop_case(function) -> Case:
    """Its spec is that of the decorated function, after one short call with no values."""
    op, path = derivgen.op(function), OUTPUT / f"{function.__name__}.yaml"
    short = ([40 if at == "T" else at for at in own] for own in loops.SHAPES[function])
    op(*(torch.empty(shape, device="meta") for shape in short))
    OUTPUT.mkdir(parents=True, exist_ok=True)
    path.write_text(op.spec())
    pairs = zip(signature(function).parameters, LOOP_SHAPES[function], strict=True)
    flags = [f"--shape={name}={','.join(map(str, shape))}" for name, shape in pairs]
    return Case("Loops", path, function.__name__, flags)


def cases(patterns: Sequence[str]) -> Iterator[Case]:
    """Those whose name or kind matches."""

    def is_chosen(*names: str) -> bool:
        return any(fnmatch(name, item) for name in names for item in patterns)

    for spec, functions in layers.SPECS.items():
        for name in (at for at in functions if is_chosen(at, "rows")):
            own = map(layers.FLAGS.get, signature(functions[name]).parameters)
            yield Case("Rows", spec, name, [*_size_flags(name), *filter(None, own)])
    for kind, names in shaped.kinds(shaped.SPEC, patterns).items():
        for name in names:
            own = (f"--constant={at}" for at in shaped.CONSTANTS.get(name, "").split())
            yield Case(kind, shaped.SPEC, name, [*_size_flags(name), *own])
    yield from (_loop_case(at) for at in LOOP_SHAPES if is_chosen(at.__name__, "loops"))


def parser_of(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    help = "an op, or a kind such as `rows`, `pairs` or `loops`"
    parser.add_argument("--only", action="append", metavar="GLOB", help=help)
    return parser


def _ratios(results: Sequence[Mapping]) -> Iterator[object]:
    for clock in "seconds", "graph_seconds":
        for peer in PEERS:
            ratios = [
                at[peer][clock] / at["derivgen"][clock]
                for at in results
                if clock in at.get(peer, ()) and clock in at["derivgen"]
            ]
            yield geometric_mean(ratios) if ratios else "-"


def main() -> None:
    parser = parser_of("benchmarks.gpu", __doc__)
    arguments, given = parser.parse_known_args()
    if not (chosen := list(cases(arguments.only or ["*"]))):
        parser.error("no op or kind matches")
    usual = ["--device=cuda", "--dtype=bfloat16"]
    usual += ["--beside=benchmarks.liger"] * bool(find_spec("liger_kernel"))
    results = {}
    for case in chosen:
        # `torch.compile` would unroll a loop's hundreds of turns.
        flags = [*usual, *["--compile"] * (case.kind != "Loops"), *case.flags, *given]
        results |= bench(case.spec, [case.name], *flags)
    header = [f"To {peer}{way}" for way in ("", ", in a graph") for peer in PEERS]
    print("How many times as fast derivgen's op is.\n")
    print_table(
        ["Op", "µs", *header],
        (
            [f"`{name}`", round(at["derivgen"]["seconds"] * 1e6), *_ratios([at])]
            for name, at in results.items()
        ),
    )
    kinds: dict[str, list[Mapping]] = {}
    for case in (at for at in chosen if at.name in results):
        kinds.setdefault(case.kind, []).append(results[case.name])
    print_table(["Kind", *header], ([at, *_ratios(kinds[at])] for at in kinds))
    sys.exit(len(results) < len(chosen))


if __name__ == "__main__":
    main()
