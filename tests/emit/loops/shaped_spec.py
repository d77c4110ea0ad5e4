"""A seeded spec of ops with `shapes`, which compose views, joins, reductions and indices."""

import functools
import os
import random

import torch
import torch.nn.functional as F
import yaml

from derivgen.output.files import locked, write_if_changed
from tests.support.libraries import IS_EXHAUSTIVE, OUTPUT

# A longer run is `FIRST_SEED=100 NUM_SEEDS=200 pytest tests/emit/loops/test_shapes.py`.
_FIRST = int(os.environ.get("FIRST_SEED", 0))
SEEDS = range(
    _FIRST, _FIRST + int(os.environ.get("NUM_SEEDS", 24 if IS_EXHAUSTIVE else 10))
)
_SHAPES = [
    {"x": ["A", "B"], "y": ["B"]},
    {"x": ["A", "B", "C"], "y": ["A", 1, "C"]},
    {"x": ["A", 3], "y": ["B", 3]},
    {"x": ["A", 2, 3], "y": ["A", 3]},
    {"x": ["...", "C"], "y": ["C"]},
    {"x": ["...", 4], "y": ["...", 4]},
    {"x": ["A", "B", "C", "C"], "y": ["B", 1, 1]},
]
_IMAGES = {"x": ["A", "B", "C", "E"], "y": ["B", 1, 1]}
# A step must suit both, so that it relies on no accident of sizes.
_TRIALS = (
    {"A": 6, "B": 10, "C": 14, "E": 5, "...": [7]},
    {"A": 22, "B": 8, "C": 12, "E": 9, "...": [5, 11]},
)
_STEPS = """{a}.sin(); {a}.tanh(); {a} * {b}; {a} + {b}; {a} - 0.5 * {b}; {a} / ({b} ** 2 + 1)
    {a} * {b}.sigmoid(); torch.where({a} > 0.1, {a}, {b}); torch.maximum({a}, {b} + 0.1)
    {a}.sum({d}); {a}.mean({d}, keepdim=True) + {a}; {a}.amax({d}); {a}.logsumexp({d})
    {a}.softmax({d}) * {b}; {a}.sum([{d}, {e}]); {a}.var({d}, correction=0); {a} * {a}.sum().tanh()
    {a}.min({d}).values; {a}.transpose({d}, {e}); {a}.movedim({d}, {e}) * {b}
    {a}.unsqueeze({d}) * {b}.unsqueeze({e}); {a}.unsqueeze(-2) - {b}; {a}.select({d}, -1)
    {a}[..., 1:] * {a}[..., :-1]; {a}[..., ::2] - {a}[..., 1::2].cos(); {a}.diff(dim={d})
    {a}.narrow({d}, 1, 2); {a}.chunk(2, {d})[1] * {a}.chunk(2, {d})[0].sin(); {a}.flip({d}) * {b}
    {a}.roll({n}, {d}) * {a}; F.pad({a}, ({n}, 1), value=0.5); F.pad({a}, (0, 0, 1, -1)) * {a}
    torch.cat([{a}, {b}.cos()], {d}); torch.stack([{a}.sin(), {b}], {d}); {a}.flatten(-2)
    F.pad({a}, (2, 1), "reflect"); F.pad({a}, (1, 0, 1, 2), "replicate"); F.pad({a}, (1, 1), "circular")
    F.embedding(index, {a}, padding_idx={n}); torch.einsum("abc,adc->dab", {a}, {b})
    {a}.tensor_split(2, {d})[0]; torch.hstack([{a}, {b}]); torch.linalg.norm({a} + 2, dim={d})
    {a}.reshape({a}.size(0), 2, -1).softmax(-1).flatten(1); {a} * torch.tensor([1.0, 2.0, 3.0])
    {a}.unflatten({d}, [2, -1]).softmax({e}); {a}.flatten(-2).softmax(-1).view_as({a})
    {a}.prod({d}).tanh(); {a}.cumsum({d}); {a}.cos().cumprod({d})
    {a}.flip({d}).cumsum({d}).flip({e}) * {b}; torch.linalg.cross({a}, {b}); {a} @ {b}.mT
    {a}.index_select(0, index % {a}.size(0)); {a}[index] * 2; {a}.index_select({d}, index)
    torch.zeros_like({a}).index_add(0, index, {a}[index].sin())
    {a}.index_add({d}, index, {b}.index_select({d}, index)); F.layer_norm({a}, {a}.shape[-1:])
    """.replace(
    "\n", ";"
).split(
    ";"
)
# Each of these is an op of its own, which must run in kernels alone.
WRITTEN = {
    "lower": (
        "(x * y).tril(1).exp() + x.tril(-2)",
        {"x": ["...", "B", "C"], "y": ["C"]},
    ),
    "upper": ("(x * y).triu(x.size(1) - 4).softmax(0)", _SHAPES[0]),
    "small_triangles": ("x.triu() * y[:, None] + x.tril(-1).sin()", _SHAPES[3]),
    "interleaved": ("(x * y).repeat_interleave(2, 1).softmax(1)", _SHAPES[1]),
    "interleaved_flat": ("(x * y).repeat_interleave(3).sin()", _SHAPES[0]),
    "repeated": ("(x * y).repeat(2, 1, 3).softmax(-1)", _SHAPES[0]),
    "repeated_by_size": ("x[:, None].repeat(1, y.size(0), 1) * y", _SHAPES[2]),
    "tiled": ("(x * y).tile([2]).sin()", _SHAPES[4]),
    "reflected": ("F.pad(x * y, (2, 1, 0, 1), 'reflect').sin()", _SHAPES[1]),
    "replicated": ("F.pad(x * y, (1, 2), 'replicate').sin()", _SHAPES[0]),
    "circular": ("F.pad(x * y, (1, 1), 'circular').diff()", _SHAPES[0]),
    "embedded": ("F.embedding(index, x, padding_idx=1).sin() * y", _SHAPES[0]),
    "reordered": (
        "torch.einsum('ab,ca->bc', x.sin(), x.T * 2 + y[:, None]).sin()",
        {"x": ["A", 3], "y": [3]},
    ),
    "summed_first": ("torch.einsum('ab,cb->a', x.sin(), y).sin()", _SHAPES[2]),
    "lengths": (
        "(x * y)[index] * (torch.arange(x.size(1)) < index[:, None] + 1)",
        _SHAPES[0],
    ),
    "smallest": ("x.min() * y.sin() + x.max()", _SHAPES[0]),
    "grouped": (
        "(x.view(x.size(0), 2, -1).softmax(-1).view_as(x) * y).sin()",
        _SHAPES[0],
    ),
    "running": ("(x * y).cos().cumprod(1).flip(0).cumsum(0).sin()", _SHAPES[1]),
    "nested_scan": (
        "(x * y).square().sum(-1).cos().cumprod(0) * x.cumsum(1).mean(-1)",
        _SHAPES[1],
    ),
    "records": ("(x[index][:, 1] * y[index]).sin() + x[index][:, 0, 1:2]", _SHAPES[3]),
    "over_channels": (
        "F.layer_norm((x * y).movedim(1, -1), [x.size(1)]).softmax(-1)",
        _SHAPES[1],
    ),
    "diagonal": (
        "(x * y).diagonal(1, 2, 1).sin() * x.diagonal(-1, 1, 2)[:, :1]",
        {"x": ["A", "B", "B"], "y": ["B"]},
    ),
    "shuffled": (
        "F.pixel_shuffle((x * y).repeat(1, 4, 1, 1), 2).sin()",
        _SHAPES[6],
    ),
    "unshuffled": ("F.pixel_unshuffle(x * y, 2).sin()", _SHAPES[6]),
    "unravelled": ("(x * y).T.ravel().sin()", _SHAPES[0]),
    "one_hot": ("(x * y).softmax(-1)[index] * F.one_hot(index, x.size(1))", _SHAPES[0]),
    "taken": ("(x * y).take_along_dim(index[None] - 1, 1).sin()", _SHAPES[0]),
    "wrapped": (
        "(x * y)[(index + 7) % x.size(0)].remainder(0.7).fmod(0.3)",
        _SHAPES[0],
    ),
    "counted": ("(x * y) * (x > 0).cumsum(1) * (x > 1).any(0)", _SHAPES[0]),
    "leaky": ("F.prelu(x.sin(), y)", {"x": ["A", "B", "C"], "y": ["B"]}),
    "instance_norm": ("F.instance_norm(x, weight=x.sum([0, 2])).sin() * y", _SHAPES[1]),
    "batch_norm": (
        "F.batch_norm(x, None, None, y, y, True).sin()",
        {"x": ["A", "B", "C"], "y": ["B"]},
    ),
    "powers": ("(x.abs() + 0.1) ** -1.5 * y.abs() ** 2.5", _SHAPES[0]),
    "either_mask": ("x * y * ((x > 0) + (x.sin() < y))", _SHAPES[0]),
    "literal": ("(x * torch.tensor([1.0, 2.0, 3.0])).sin() * y.sum(0)", _SHAPES[2]),
    "rolled_rows": ("(x * y).softmax(-1).roll(2, 1).roll(1, 1).sin() * x", _SHAPES[1]),
    "column_norms": ("x * (x * y).square().sum(1, True).softmax(-1)", _SHAPES[1]),
    "smoothed": ("F.avg_pool2d(x * y, 3, 1, 1, count_include_pad=False) - x", _IMAGES),
    "averaged": ("F.avg_pool2d((x * y).sin(), (2, 3), (2, 1), (0, 1)).sin()", _IMAGES),
    "averaged_rows": ("F.avg_pool1d((x * y).sin(), 4, 2, 1).sin()", _SHAPES[1]),
    "squeezed": ("x * F.adaptive_avg_pool2d(x * y, 1).sigmoid()", _IMAGES),
    "upsampled": ("F.interpolate(x * y, scale_factor=2.0).sin()", _IMAGES),
    "depthwise": (
        "F.conv1d(x.sin(), y, y.sum([1, 2]), 2, 2, 2, x.size(1)).sin()",
        {"x": ["A", "B", "C"], "y": ["B", 1, 3]},
    ),
    "causal": (
        "F.conv1d(x, y, padding=3, groups=x.size(1))[..., : x.size(2)].sin()",
        {"x": ["A", "B", "C"], "y": ["B", 1, 4]},
    ),
}


# Each has a test of its own.
OTHERS = {
    "next_labels": (
        "F.cross_entropy((x * y).view(-1, x.size(2)), "
        "F.pad(index, (0, 1), value=-100)[1:].repeat(x.size(0)))",
        {"x": ["A", "E", "C"], "y": ["C"]},
    ),
    "pooled": ("F.max_pool2d((x * y).relu(), 3, 2, 1).sin()", _IMAGES),
    "distances": ("(-torch.cdist(x, y)).exp().sum(1)", _SHAPES[2]),
    "log_scans": (
        "(x * y).logcumsumexp(1) + x.flip(2).logcumsumexp(2).flip(2)",
        _SHAPES[1],
    ),
}
# The gradient goes where a value equals its maximum, and the value has a sum in it.
TIED = {
    "tied_rows": "x.log_softmax(-1).view(x.size(0), 2, -1).amax(2)",
    "tied_pairs": "F.layer_norm(x, x.shape[-1:]).unflatten(1, [-1, 2]).amax(2)",
    "tied_halves": "x.softmax(-1).unflatten(-2, [-1, 2]).amax(1)",
    "tied_across": "x.softmax(-1).amax(0) + x.softmax(1).amin(-1).sum()",
    "tied_flat": "(x * y).sum(-1).flatten().softmax(0).max() * x.cumsum(1).amax(-1)",
    "tied_astride": "x.log_softmax(-1).flatten(1)[:, 1:].amax(1)",
    "tied_shifted": "x.softmax(-1).flatten(1).roll(3, 1).view_as(x).amin(-1)",
    "tied_index": "x.softmax(1).flatten(1).max(-1).values",
}


def arguments_for(
    shapes, sizes, make=lambda shape: torch.randn(shape, dtype=torch.float64)
):
    """Every size that a step may index has two elements at least."""

    def shape(declared):
        parts = (sizes.get(size, size) for size in declared)
        return [
            at for part in parts for at in (part if isinstance(part, list) else [part])
        ]

    return [
        make(shape(shapes["x"])),
        make(shape(shapes["y"])),
        torch.randint(2, [sizes["E"]]),
    ]


def _is_valid(step, scopes):
    try:
        values = [eval(step, scope) for scope in scopes]
    except (RuntimeError, IndexError, AssertionError):
        return False
    return all(0 < value.numel() < 200_000 and 0 < value.ndim < 6 for value in values)


def random_op(seed):
    generator = random.Random(seed)
    shapes = _SHAPES[seed % len(_SHAPES)]
    names = "x", "y", "index"
    scopes = [
        {
            "torch": torch,
            "F": F,
            **dict(zip(names, arguments_for(shapes, sizes), strict=True)),
        }
        for sizes in _TRIALS
    ]
    values, lets = ["y", "x"], {}
    while len(lets) < 5:
        dims = generator.sample([-1, -2, -3, 0, 1], 2)
        step = generator.choice(_STEPS).strip()
        fields = {
            "a": values[-1],
            "b": generator.choice(values),
            "n": generator.choice([1, 2, -1]),
        }
        step = step.format(d=dims[0], e=dims[1], **fields)
        if step and _is_valid(step, scopes):
            values.append(f"step{len(lets)}")
            lets[values[-1]] = step
            for scope in scopes:
                scope[values[-1]] = eval(step, scope)
    return {
        "name": f"random{seed}(Tensor x, Tensor y, Tensor index) -> Tensor",
        "let": lets,
        "forward": f"{values[-1]}.sin() + y.mean()",
        "shapes": {**shapes, "index": ["E"]},
    }


@functools.cache
def write_spec():
    tied = {name: (forward, _SHAPES[1]) for name, forward in TIED.items()}
    ops = list(map(random_op, SEEDS)) + [
        {
            "name": f"{name}(Tensor x, Tensor y, Tensor index) -> Tensor",
            "forward": forward,
            "shapes": {**shapes, "index": ["E"]},
        }
        for name, (forward, shapes) in (WRITTEN | OTHERS | tied).items()
    ]
    spec = {"namespace": "composed", "derive": True, "ops": ops}
    folder = OUTPUT / "specs"
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        write_if_changed(
            folder / "composed.yaml", yaml.safe_dump(spec, sort_keys=False).encode()
        )
    return folder / "composed.yaml"
