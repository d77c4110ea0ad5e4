"""The rules about formulas that compile, and give a wrong derivative."""

from derivgen.checks.rule import Rule

_BY_FORM = "A warning in PyTorch form."

RULES = (
    Rule(
        "cannot-derive",
        "A derivative that `auto` or `derive: true` cannot give safely.",
        """The forward calls a function with no derivative rule, or a kernel and the entry
        has no `reference` formula. Or `result: auto` stands over backward formulas that
        are not provably linear in the gradient. Write that formula by hand. The rule also
        finds a random draw or a write that backward would have to repeat.""",
        """
          namespace: demo
          ops:
            - name: clipped(Tensor input) -> Tensor
              forward: input * 1
              input: grad * grad.abs().le(1)  # derivgen: ignore[nonlinear-gradient]
        <     result: auto
        >     result: input_t
        """,
    ),
    Rule(
        "ignored-gradient",
        "A backward formula whose value does not depend on an incoming gradient.",
        f"""Without that factor it is right only for `output.sum().backward()`, so a
        quick test passes. Zeros, an undefined tensor and `not_implemented(...)` are
        exempt. {_BY_FORM}""",
        """
          - name: squash(Tensor input) -> Tensor
        <   input: 1 - result ** 2
        >   input: grad * (1 - result ** 2)
        """,
    ),
    Rule(
        "nonlinear-gradient",
        "A formula that is not linear in the incoming gradients or the tangents.",
        f"""Twice the gradient in must give twice the gradient out, or loss scaling and
        accumulation go wrong. `grad * grad`, `grad.abs()`, `x / grad` and `grad + x`
        break that. The rule follows `let` values and `body` helpers, and trusts
        kernels. Waive it if you clip or quantise on purpose, or if nonlinear steps
        cancel. {_BY_FORM}""",
        """
          - name: squash(Tensor input) -> Tensor
        <   input: grad * 1 - result ** 2
        >   input: grad * (1 - result ** 2)
        """,
    ),
    Rule(
        "unread-gradient",
        "A differentiable output whose gradient no formula reads.",
        f"""That gradient is silently dropped. Add its term, or mark the output `hidden`
        or false in `output_differentiability`. {_BY_FORM}""",
        """
          - name: sincos(Tensor input) -> (Tensor sine, Tensor cosine)
        <   input: grad_sine * cosine
        >   input: grad_sine * cosine - grad_cosine * sine
        """,
    ),
    Rule(
        "ignored-tangent",
        "Forward-mode formulas that leave out a tangent.",
        f"""`jvp` would silently drop that term. Each input with a backward formula
        needs one, unless its gradient is zero. {_BY_FORM}""",
        """
          - name: times(Tensor input, Tensor other) -> Tensor
            input: grad * other
            other: grad * input
        <   result: input_t * other_p
        >   result: input_t * other_p + input_p * other_t
        """,
    ),
    Rule(
        "unsafe-in-place",
        "An in-place call on a gradient, a tangent, a saved value or a view of one.",
        f"""Other nodes, the caller or a second backward pass may read it again.
        `reshape`, `contiguous` and `to` count as views. You may write to a fresh
        tensor, unless it is a `let` that is read again, and to the tangent of the
        argument that an in-place op overwrites. {_BY_FORM}""",
        """
          - name: triple(Tensor input) -> Tensor
        <   input: grad.mul_(3)
        >   input: grad.mul(3)
        """,
    ),
    Rule(
        "undeclared-mutation",
        "A `forward` that writes to an argument that its schema does not mark.",
        """Autograd and `torch.compile` trust the schema, and would use the overwritten
        values. Use the out-of-place call, or write `Tensor(a!)`.""",
        """
          ops:
        <   - name: triple(Tensor input) -> Tensor
        >   - name: triple_(Tensor(a!) input) -> Tensor(a!)
              forward: input.mul_(3)
              input: grad * 3
        """,
    ),
    Rule(
        "wrong-gradient-dtype",
        "A gradient that is cast by the dtype of another differentiable input.",
        f"""Once the dtypes differ, it loses precision or an imaginary part. Cast by the
        input that the formula is for. {_BY_FORM}""",
        """
          - name: plus(Tensor self, Tensor other) -> Tensor
            self: handle_r_to_c(self.scalar_type(), grad)
        <   other: handle_r_to_c(self.scalar_type(), grad)
        >   other: handle_r_to_c(other.scalar_type(), grad)
        """,
    ),
    Rule(
        "shape-mismatch",
        "A formula that does not fit the entry's `shapes`.",
        """Two sizes must match and cannot, a gradient does not sum to its argument's shape,
        or a tangent does not broadcast to its output's. Different names are equal only
        where the forward makes them so, and a name is not taken to be 1. What follows a
        kernel or a function with no shape rule is not checked.

        An argument that `shapes` leaves out has its default. A mismatch in a forward that
        reads such an integer, flag or string is a warning.""",
        """
          namespace: demo
          ops:
            - name: scale(Tensor input, Tensor weight) -> Tensor
              forward: input * weight
              shapes: {input: [N, D], weight: [D]}
              input: grad * weight
        <     weight: (grad * input).sum(1)
        >     weight: (grad * input).sum(0)
        """,
    ),
    Rule(
        "missing-device",
        "A tensor made with no device, which meets the inputs or is returned.",
        """It is made on the CPU, so the op fails on a GPU. A 0-d tensor and an index are
        exempt, since PyTorch takes those beside any device. A warning.""",
        """
          - name: shift(Tensor input) -> Tensor
        <   input: grad * torch.arange(3)
        >   input: grad * torch.arange(3, device=grad.device)
        """,
    ),
    Rule(
        "dropped-argument",
        "A helper's parameter left at its default, though the op has an argument of that name.",
        """The derivative is then right only for the default. Pass the argument on, or
        write the value that you mean. It covers helpers, those of a `--header` too, the
        spec's ops, ATen's `*_backward` functions and ATen's function of the op's name.
        A warning in PyTorch form, or if the formula uses the argument elsewhere.""",
        """
          helpers:
            - name: slope(Tensor output, float sharpness=1.0) -> Tensor
              body: output * (1 - output) * sharpness
          ops:
            - name: gate(Tensor input, float sharpness=1.0) -> Tensor
        <     input: grad * slope(result)
        >     input: grad * slope(result, sharpness)
        """,
    ),
)
