"""Where PyTorch's Python API differs from ATen's signatures."""

import re

from derivgen.frontend.resolve.operators import list_value
from derivgen.ir import types
from derivgen.ir.mistakes import Mistake
from derivgen.ir.overloads import Arguments, Keyword
from derivgen.ir.values import literal

# Those of `torch.nn.functional` whose parameters and defaults are ATen's. Others, such
# as `embedding` and `dropout`, would silently mean something else.
_SAME_AS_ATEN = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d
    avg_pool3d celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d cosine_similarity elu gelu glu group_norm hardshrink hardsigmoid
    hardswish hardtanh layer_norm leaky_relu linear log_softmax max_pool1d max_pool2d
    max_pool3d mish one_hot pad pixel_shuffle pixel_unshuffle prelu relu relu6 rms_norm
    scaled_dot_product_attention selu sigmoid silu softmax softplus softshrink tanh
    threshold celu_ elu_ hardtanh_ leaky_relu_ relu_ selu_ threshold_"""
FUNCTIONAL = {name: name for name in _SAME_AS_ATEN.split()} | {
    "logsigmoid": "log_sigmoid"
}
_SUBMODULES = ("torch.linalg", "torch.special", "torch.fft")
# In Python, these take their tensors one by one, after this many other arguments.
_VARIADIC = {"einsum": 1} | dict.fromkeys(
    ["broadcast_tensors", "meshgrid", "block_diag", "cartesian_prod", "chain_matmul"], 0
)
_IN_A_HELPER = "move this into a helper with a `python` source"
_NO_FUNCTIONS = "write a comprehension: `[f(item) for item in items if test(item)]`"
# What to write for Python that formulas do not have.
HINTS = {
    **dict.fromkeys(("map", "filter"), _NO_FUNCTIONS),
    **dict.fromkeys(("numpy", "from_numpy", "data_ptr"), _IN_A_HELPER),
    **dict.fromkeys(
        ("rearrange", "repeat"), "write it with `reshape`, `permute` and `expand`"
    ),
    **dict.fromkeys(
        ("isinstance", "type", "hasattr", "getattr"),
        "the schema fixes each type: test an optional value with `is None`",
    ),
    **dict.fromkeys(
        ("no_grad", "requires_grad_", "backward"),
        "a formula has no graph of its own: `x.detach()` stops a gradient",
    ),
    "reduce": "write `sum(items)` or `math.prod(items)`",
    "slice": "write the slice in the brackets, or `x.narrow(dim, start, length)`",
    "tolist": "write `[int(item) for item in x]`, or the same with `float`",
    "prod": "for a list write `math.prod(items)`",
    "grad": "the incoming gradient is `grad`",
    "new": "write `x.new_empty(sizes)` or `x.new_tensor(values)`",
    "multi_head_attention_forward": "use `F.linear` and `F.scaled_dot_product_attention`",
}


def aten_name(path: str, arguments: Arguments) -> tuple[str, str | None]:
    """ATen's name for `F.silu` or `torch.linalg.norm`, and the overload if it is given."""
    module, _, name = path.rpartition(".")
    if module in ("F", "torch.nn.functional", "nn.functional"):
        # The third argument is `inplace` in Python, and a scale in ATen.
        if name in FUNCTIONAL and not (name == "elu" and arguments.positional[2:]):
            return FUNCTIONAL[name], None
        help = "call ATen's function as `torch.NAME`, or declare a `python` helper"
        message = f"formulas do not have `{path}` with these arguments"
        raise Mistake("unknown-function", message, help=HINTS.get(name, help))
    if module in _SUBMODULES:
        return f"{module.removeprefix('torch.')}_{name}", None
    if path.startswith("torch.ops.aten."):
        name, has_overload, overload = path.removeprefix("torch.ops.aten.").partition(
            "."
        )
        return name, overload.replace("default", "") if has_overload else None
    if path.startswith("torch.ops."):
        op = path.removeprefix("torch.ops.").replace(".", "::", 1)
        help = f"declare it under `helpers`, with its schema and `op: {op}`"
        raise Mistake("unknown-function", f"`{path}` has no known schema", help=help)
    if path == "torch.stft":  # Unlike ATen's first overload, it centres its frames.
        return "stft", "center"
    if path.startswith("torch.distributions."):
        help = "write the formula out, as with `torch.special.ndtr` for a normal CDF"
        raise Mistake("unknown-function", "a formula cannot hold an object", help=help)
    if re.match(r"(torch\.)?nn\.[A-Z]", path):
        help = "call the function of `torch.nn.functional`, as in `F.relu(x)`"
        raise Mistake("unknown-function", "a formula cannot hold a module", help=help)
    return path.removeprefix("torch."), None


def adapted(name: str, arguments: Arguments) -> Arguments:
    """The arguments of a Python call of `name`, as ATen's function takes them."""
    positional, keywords = list(arguments.positional), list(arguments.keywords)
    num_given = len(positional) + bool(arguments.receiver)
    if name in _VARIADIC:
        start = _VARIADIC[name]
        if positional[start:] and all(
            item.type.is_tensor for item in positional[start:]
        ):
            positional[start:] = [list_value(*positional[start:])]
    elif name == "norm" and num_given == 1:
        names = {keyword.name for keyword in keywords}
        if names and "p" not in names:
            keywords.append(Keyword("p", literal(2)))
        if "dtype" in names and "dim" in names and "keepdim" not in names:
            keywords.append(Keyword("keepdim", literal(False)))
    elif name == "to" and len(positional) == 1:
        if positional[0].type in (types.DEVICE, types.STR):
            keywords.append(Keyword("device", positional.pop()))
    else:
        return arguments
    return arguments._replace(positional=positional, keywords=keywords)
