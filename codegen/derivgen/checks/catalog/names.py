"""The rules about what a formula's names refer to, and their types."""

from derivgen.checks.rule import Rule

_ON_TABLE = """In PyTorch form, a misfit with ATen is a warning, since forks differ,
unless `--native-functions` is given."""

RULES = (
    Rule(
        "syntax-error",
        "A formula that does not parse.",
        "A formula is one expression, in C++ or Python spelling or a mixture of them.",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * (input.cos()
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "ambiguous-operator",
        "In library form, an expression that C++ and Python read differently.",
        """They differ on `n / 2` of an integer, on `%` of a negative number and on
        `a > 0 & b < 1`. The help shows how to write each reading.""",
        """
          ops:
            - name: scale(Tensor input, int n) -> Tensor
        <     input: grad * (n / 2)
        >     input: grad * (n / 2.0)
        """,
    ),
    Rule(
        "unknown-name",
        "A name that is no argument, output, `let`, gradient or constant.",
        "The help gives the nearest name that the formula can read.",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * inptu.cos()
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "unknown-function",
        "A call of a function that does not exist.",
        f"""PyTorch form takes an unknown function outside `at::` for a C++ helper,
        unless `--header` lists them. {_ON_TABLE}""",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * at::coss(input)
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "unknown-method",
        "A method or an attribute that its owner's type does not have.",
        f"The help gives the nearest one.\n\n{_ON_TABLE}",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * input.coss()
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "wrong-arguments",
        "A call with too many or too few arguments, or with an unknown keyword.",
        f"The help shows the nearest signature.\n\n{_ON_TABLE}",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * input.cos(2)
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "wrong-type",
        "A value whose type does not fit where it stands.",
        f"""To choose by element, use `where`, not `if`. {_ON_TABLE}""",
        """
          - name: rectify(Tensor input) -> Tensor
        <   input: grad if input > 0 else zeros_like(grad)
        >   input: where(input > 0, grad, 0)
        """,
    ),
    Rule(
        "index-out-of-range",
        "A `resultN`, or an index of `grad_input_mask`, a tuple or a list, past the end.",
        """Outputs count from `result0`, and a lone one is `result`. `grad_input_mask` has
        one flag for each name in the formula's key.""",
        """
          - name: grow(Tensor input) -> Tensor
        <   input: grad * result1
        >   input: grad * result
        """,
    ),
    Rule(
        "grads-index-out-of-range",
        "An index of `grads` past the differentiable outputs.",
        """`grads` skips the outputs that are not differentiable, so its indices can
        differ from those of `result0` and `result1`. `grad_NAME` avoids the counting.""",
        """
          - name: sincos(Tensor input) -> (Tensor sine, Tensor cosine)
        <   input: grads[1] * cosine - grads[2] * sine
        >   input: grads[0] * cosine - grads[1] * sine
        """,
    ),
    Rule(
        "mixed-grad-usage",
        "An entry that mixes `grad`, `grads` and `grad_NAME`.",
        """A mixture easily reads one gradient twice and another never. Choose one
        spelling.""",
        """
          - name: sincos(Tensor input) -> (Tensor sine, Tensor cosine)
        <   input: grad * cosine - grads[1] * sine
        >   input: grads[0] * cosine - grads[1] * sine
        """,
    ),
    Rule(
        "only-first-grad",
        "An entry that reads `grads[0]` and no other gradient.",
        """With `grads`, the later outputs stay differentiable, and their gradients are
        silently dropped. Use them too, or write `grad`.""",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grads[0] * input.cos()
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "ambiguous-grad",
        "In library form, a bare `grad` in an op with several differentiable outputs.",
        """Name each gradient, or mark the other outputs `hidden` or false in
        `output_differentiability`. PyTorch form assumes the latter.""",
        """
          ops:
            - name: wave(Tensor input) -> (Tensor sine, Tensor cosine)
        >     hidden: cosine
              input: grad * cosine
        """,
    ),
    Rule(
        "tangent-in-backward",
        "`NAME_t` or `NAME_p` in a backward formula.",
        "They exist only in forward mode. Backward reads `grad` and the plain `NAME`.",
        """
          - name: wave(Tensor input) -> Tensor
        <   input: grad * input_p.cos()
        >   input: grad * input.cos()
        """,
    ),
    Rule(
        "grad-in-forward",
        "An incoming gradient in a forward-mode formula.",
        "Forward mode has no gradient. It reads each input's tangent, `NAME_t`.",
        """
          - name: wave(Tensor input) -> Tensor
            input: grad * input.cos()
        <   result: grad * input_p.cos()
        >   result: input_t * input_p.cos()
        """,
    ),
    Rule(
        "bare-input-in-forward",
        "A differentiable input without `_p` or `_t` in a forward-mode formula.",
        "Write `NAME_p` for its value, or `NAME_t` for its tangent.",
        """
          - name: wave(Tensor input) -> Tensor
            input: grad * input.cos()
        <   result: input_t * input.cos()
        >   result: input_t * input_p.cos()
        """,
    ),
    Rule(
        "auto-misuse",
        "`auto_linear` or `auto_element_wise` where it would give a wrong tangent.",
        """Both stand alone as a forward-mode formula. `auto_linear` applies the op to the
        tangents, so the op must be linear in all its differentiable inputs together:
        no backward formula may read their values, or an output's. `auto_element_wise`
        reuses the backward formula, so the op must map one differentiable tensor to one
        output, element by element.""",
        """
          - name: wave(Tensor input) -> Tensor
            input: grad * input.cos()
        <   result: auto_linear
        >   result: auto_element_wise
        """,
    ),
    Rule(
        "recursive-definition",
        "A `let`, a helper or a `forward` that is defined in terms of itself.",
        """It would never finish. A bare name is the spec's own op before it is ATen's, so
        write `torch.NAME` or `at::NAME` for ATen's.""",
        """
          ops:
            - name: tanh(Tensor input) -> Tensor
        <     forward: tanh(input)
        >     forward: torch.tanh(input)
              input: grad * (1 - result ** 2)
        """,
    ),
    Rule(
        "non-symbolic-size",
        "In PyTorch form, `sizes()`, `size(dim)` or `strides()` in a backward formula.",
        """They give plain integers, so `torch.compile` recompiles for every shape, and
        PyTorch's own generator refuses most of them. `--fix` mends it. A warning.""",
        """
          - name: total(Tensor self) -> Tensor
        <   self: grad.expand(self.sizes())
        >   self: grad.expand_symint(self.sym_sizes())
        """,
    ),
)
