"""The rules that `derivgen verify` reports, by running each op."""

from derivgen.checks.rule import Rule

_RULES = (
    Rule(
        "wrong-gradient",
        "A gradient that disagrees with finite differences or `reference`, or that raises.",
        """The message gives the inputs that show it. An op whose gradient is inexact by
        design, such as a straight-through estimator, waives this rule. A warning if it
        takes a number that the op may not be meant for, such as a negative `eps`.""",
        """
          ops:
            - name: gate(Tensor input, float sharpness=1.0) -> Tensor
              forward: (input * sharpness).sigmoid()
        <     input: grad * result * (1 - result)
        >     input: grad * result * (1 - result) * sharpness
        """,
    ),
    Rule(
        "wrong-complex-gradient",
        "A gradient that is right for real inputs and wrong for complex ones.",
        """PyTorch's gradient is the incoming one times the conjugate of the derivative,
        so a `.conj()` is usually missing. Add it, or remove `complex: true`.""",
    ),
    Rule(
        "nan-gradient",
        "A gradient or a tangent that is NaN where the op's value is finite.",
        """One NaN spreads to every weight. It usually comes from 0 / 0 or 0 * inf at an
        exact zero. Mask the divisor before dividing, with `masked_fill` or `where`. A
        warning if it shows only where `exp` overflows.""",
    ),
    Rule(
        "wrong-second-derivative",
        "A backward formula whose own derivative disagrees with finite differences.",
        """Gradient penalties and Hessians differentiate the formula. A `.detach()`, or a
        value computed outside autograd, drops a term from that. A warning if it shows
        only at exact zeros or ones.""",
    ),
    Rule(
        "wrong-tangent",
        "A forward-mode formula that disagrees with the backward ones.",
        "Both describe one Jacobian, so one of them is wrong.",
    ),
    Rule(
        "stride-dependent-gradient",
        "A result that changes, or raises, for transposed, sliced or expanded tensors.",
        """The gradient of `sum()` is already an expanded tensor. Write `reshape` for
        `view`, or list what a kernel needs under `contiguous`.""",
    ),
    Rule(
        "inconsistent-gradient",
        "A gradient that changes with which inputs require grad, or which outputs are used.",
        """Freezing one weight must not change another's gradient. Check each use of
        `grad_input_mask`, and each test of whether a gradient is defined.""",
    ),
    Rule(
        "overwritten-value",
        "An input, an output, a saved value, a gradient or a tangent that was written to.",
        """Others still hold that memory. `lint` finds such writes in formulas, and this
        finds them in kernels too. Write to a copy.""",
    ),
    Rule(
        "dtype-dependent-gradient",
        "A result that is wrong, or raises, in one dtype or under autocast.",
        """Each dtype that the op takes is compared with float64. Add up in float32, and
        make no constant of a fixed dtype. If the op is not meant for a dtype, list the
        others under `dtypes`. For a kernel with one element type, set `autocast`.""",
    ),
    Rule(
        "intermediate-overflow",
        "A result that is lost to an overflow, though its dtype could hold it.",
        """In float16, `x * x` overflows from 256 on. Reorder the formula, or compute in
        float32. A warning if it shows only on very large or small drawn values.""",
    ),
    Rule(
        "wrong-fake",
        "A `fake` whose shapes, dtypes, strides or numbers are not the kernel's.",
        """`torch.compile` builds the code around a kernel from its `fake`, and takes
        returned numbers from it too. `empty_like` keeps its input's strides, and
        `input.new_empty(input.shape)` is contiguous.""",
    ),
    Rule(
        "mode-dependent-gradient",
        "A result that changes under `torch.compile`, `torch.func` or a plain `backward()`.",
        """Each mode must agree with eager mode. Look for a branch on `retain_variables`
        or the grad mode, and for state that a kernel keeps between calls. A warning if
        the op only raises when it is compiled or transformed.""",
    ),
    Rule(
        "nondeterministic-kernel",
        "A kernel whose result differs from run to run.",
        """A difference beyond rounding points to a race. One in the last bits, as from
        atomic adds, is allowed unless `torch.use_deterministic_algorithms` is on: the
        kernel must then add in a fixed order, or raise.""",
    ),
    Rule(
        "unwritten-memory",
        "A gradient or an output that holds memory which was never written.",
        """It came from `empty`, and the kernel skipped some elements or added to them.
        Write every element, or start from zeros.""",
    ),
    Rule(
        "kernel-crash",
        "An op that crashed or hung the process.",
        "Look for a kernel that assumes a shape, a dtype or contiguous memory.",
    ),
    Rule(
        "invalid-sample",
        "`samples`, a `domain` or a `reference` that cannot be evaluated, or a rejected sample.",
        """The op cannot be checked on it. `lint` finds the mistakes in their formulas, and
        `verify` the rest. None keeps the nodes from being generated.""",
    ),
    Rule(
        "reference-mismatch",
        "An op whose value, or whose slope at a kink, is not that of its `reference`.",
        """With another value, the reference's derivative says little about the op's. That
        is a warning, or an error if a derivative of the op is derived from the reference.
        Another slope at a kink or a tie is a warning.""",
    ),
    Rule(
        "unverified-op",
        "An op that no check could run on, or whose gradient had nothing to compare with.",
        """Silence would look like a pass. Add `samples`, or a `reference` for a kernel
        with no float64 support. A warning.""",
    ),
)
RULES = tuple(rule._replace(is_found_by_lint=False) for rule in _RULES)
