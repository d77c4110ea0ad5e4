"""The rules about a file's shape, its keys and its declarations."""

from derivgen.checks.rule import Rule

RULES = (
    Rule(
        "invalid-yaml",
        "A file that is not YAML.",
        """The usual causes are a tab in the indentation, and an unquoted formula with
        `: ` in it.""",
        """
          - name: flip_sign(Tensor input, bool flips) -> Tensor
        <   input: flips ? -grad : grad
        >   input: "flips ? -grad : grad"
        """,
    ),
    Rule(
        "invalid-spec",
        "A value of the wrong kind, or a part that is missing.",
        """A spec is a list of entries, or a mapping with `ops`. Every entry has a
        `name`, and every helper one source.""",
        """
        < - input: grad * 3
        > - name: triple(Tensor input) -> Tensor
        >   input: grad * 3
        """,
    ),
    Rule(
        "invalid-schema",
        "A `name` that is not a schema that PyTorch accepts.",
        """Every argument needs a type and a name, and the returns follow `->`. In
        library form each type must be PyTorch's, and each default must fit its type.""",
        """
        < - name: triple(input) -> Tensor
        > - name: triple(Tensor input) -> Tensor
            input: grad * 3
        """,
    ),
    Rule(
        "invalid-include",
        "An `include` that cannot be read, or that leads back to itself.",
        """A path is relative to the file that lists it. An included file is a mapping,
        with no `namespace` or with the spec's own.""",
        """
        < include: [no_such_file.yaml]
        > include: []
        """,
    ),
    Rule(
        "empty-formula",
        "A key with no formula.",
        """derivgen does not guess whether the gradient is zero or absent. Write the
        formula, or `non_differentiable`.""",
        """
          - name: triple(Tensor input) -> Tensor
        <   input:
        >   input: grad * 3
        """,
    ),
    Rule(
        "limit-exceeded",
        "Input that is too long or nested too deeply.",
        """The limits bound a run's time and memory. Name the parts of a long formula
        with `let`, or move them into a kernel.""",
    ),
    Rule(
        "unknown-key",
        "A key that names no argument, output or option, alone or in a joint key.",
        """The argument that it was meant for is left with no gradient. If the key belongs
        to another project's dialect, allow it with `--extra-key`.""",
        """
          - name: triple(Tensor input) -> Tensor
        <   inptu: grad * 3
        >   input: grad * 3
        """,
    ),
    Rule(
        "duplicate-key",
        "A key that is given twice, or a `let` whose name is taken.",
        "Most YAML readers silently keep the last value. Remove or rename one.",
        """
          - name: triple(Tensor input) -> Tensor
            input: grad * 3
        <   input: grad * 2
        """,
    ),
    Rule(
        "duplicate-formula",
        "An argument or an output that two keys give a formula.",
        "Only one of them can be the derivative. Remove the other.",
        """
          - name: plus(Tensor input, Tensor other) -> Tensor
            input, other: (grad, grad)
        <   other: grad
        """,
    ),
    Rule(
        "duplicate-entry",
        "Two entries, or two helpers, with one name and overload.",
        """One would hide the other. Remove one, or give it an overload name, as in
        `scale.Tensor`. Entries that differ in an `--extra-key` are not duplicates. Nor,
        in PyTorch form, are unnamed overloads that take different types.""",
        """
          ops:
            - name: scale(Tensor input, float factor) -> Tensor
              input: grad * factor
        <   - name: scale(Tensor input, Tensor factor) -> Tensor
        >   - name: scale.Tensor(Tensor input, Tensor factor) -> Tensor
              input: grad * factor
        """,
    ),
    Rule(
        "name-clash",
        "An op whose name is taken in the generated code or in `torch.ops`.",
        """The Python function of `scale.by` is `scale_by`. `torch.ops.NS` and its ops
        have attributes such as `name` and `default`. Rename the op.""",
        """
          ops:
            - name: scale.by(Tensor input, float factor) -> Tensor
              input: grad * factor
        <   - name: scale_by(Tensor input, int factor) -> Tensor
        >   - name: scale.times(Tensor input, int factor) -> Tensor
              input: grad * factor
        """,
    ),
    Rule(
        "reserved-name",
        "An argument, a return or a `let` with a name that formulas need.",
        """These are `grad`, `grads`, `grad_input_mask`, `retain_variables`, `result`,
        `result0` and so on, and in forward mode a tensor's `NAME_p` and `NAME_t`. A
        formula would read the wrong value.""",
        """
        < - name: weigh(Tensor input, Tensor grad) -> Tensor
        <   input: grad * grad
        > - name: weigh(Tensor input, Tensor weight) -> Tensor
        >   input: grad * weight
        """,
    ),
    Rule(
        "non-tensor-formula",
        "A formula for an argument that is no tensor.",
        """Autograd tracks tensors only, so the formula would never run. Remove it, or
        make the argument a `Tensor`.""",
        """
        < - name: scale(Tensor input, float factor) -> Tensor
        > - name: scale(Tensor input, Tensor factor) -> Tensor
            input: grad * factor
            factor: (grad * input).sum()
        """,
    ),
    Rule(
        "output-differentiability-length",
        "An `output_differentiability` without exactly one value for each output.",
        "The values are matched to the outputs by position, tensors or not.",
        """
          - name: top(Tensor input) -> (Tensor peak, Tensor mask)
        <   output_differentiability: [true]
        >   output_differentiability: [true, false]
            input: grad * mask
        """,
    ),
    Rule(
        "wrong-value-count",
        "A formula with more or fewer values than its key or its schema has names.",
        """A joint key takes a tuple with one value for each name, in the key's order.
        A `forward` or a `body` gives one value for each return.""",
        """
          - name: plus(Tensor input, Tensor other) -> Tensor
        <   input, other: grad
        >   input, other: (grad, grad)
        """,
    ),
    Rule(
        "unused-let",
        "A `let` that no backward formula reads.",
        """It is never computed, so a term is probably missing from a formula. Use it or
        remove it. One of several names in a key may go unread. A warning.""",
        """
          ops:
            - name: squash(Tensor input) -> Tensor
              let:
                slope: 1 - result ** 2
        <     input: grad
        >     input: grad * slope
        """,
    ),
    Rule(
        "unused-helper",
        "A helper of the spec that no entry calls, directly or through another helper.",
        """Call it or remove it. A file with only helpers is exempt, since other specs
        share it through `--helpers`. A warning.""",
        """
          helpers:
            - name: slope(Tensor output) -> Tensor
              body: 1 - output ** 2
          ops:
            - name: squash(Tensor input) -> Tensor
        <     input: grad * (1 - result ** 2)
        >     input: grad * slope(result)
        """,
    ),
    Rule(
        "missing-formula",
        "A tensor argument with no formula.",
        """That is legal: asking for its gradient raises. Write its formula, or
        `non_differentiable`. A warning.""",
        """
          - name: pick(Tensor input, Tensor mask) -> Tensor
            input: grad * mask
        >   mask: non_differentiable
        """,
        is_opt_in=True,
    ),
    Rule(
        "unconventional-name",
        "A name such as `x`, `w`, `dL_dY` or `go` where PyTorch has a usual one.",
        """People pass `input`, `weight`, `bias` and `grad_output` as keywords. The fix
        renames the argument, which can break callers, so it needs `--unsafe-fixes`. A
        warning.""",
        """
        < - name: project(Tensor x, Tensor w) -> Tensor
        <   x: grad @ w
        <   w: grad.t() @ x
        > - name: project(Tensor input, Tensor weight) -> Tensor
        >   input: grad @ weight
        >   weight: grad.t() @ input
        """,
        is_opt_in=True,
    ),
)
