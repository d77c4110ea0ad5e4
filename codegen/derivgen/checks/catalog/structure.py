"""The rules about a file's shape, its keys and its declarations."""

from derivgen.checks.rule import Rule

_TRIPLE = """
    - name: triple(Tensor input) -> Tensor
      input: grad * 3
"""

RULES = (
    Rule(
        "invalid-yaml",
        "A file that is not YAML.",
        """Nothing else in the file can be checked. The usual causes are a tab in the
        indentation, and a formula with `: ` in it and no quotes around it.""",
        """
        - name: flip_sign(Tensor input, bool flips) -> Tensor
          input: flips ? -grad : grad
        """,
        """
        - name: flip_sign(Tensor input, bool flips) -> Tensor
          input: "flips ? -grad : grad"
        """,
    ),
    Rule(
        "invalid-spec",
        "A value of the wrong kind, or a part that is missing.",
        """A spec is a list of entries, or a mapping with `ops`. Every entry has a `name`,
        and every helper has one source. The message says what was expected.""",
        """
        - input: grad * 3
        """,
        _TRIPLE,
    ),
    Rule(
        "invalid-schema",
        "A `name` that is not a schema that PyTorch accepts.",
        """The schema is registered with the dispatcher, and gives the formulas their
        types. Every argument needs a type and a name. In library form each type must be
        one of PyTorch's, and each default must fit its type.""",
        """
        - name: triple(input) -> Tensor
          input: grad * 3
        """,
        _TRIPLE,
    ),
    Rule(
        "invalid-include",
        "An `include` that cannot be read, or that leads back to itself.",
        """A path is relative to the file that lists it. An included file is a mapping,
        with no `namespace` or with the spec's own.""",
        """
        include: [no_such_file.yaml]
        """,
        """
        include: []
        """,
    ),
    Rule(
        "empty-formula",
        "A key with no formula.",
        """derivgen does not guess whether the gradient is zero or absent. Write the
        formula, or `non_differentiable`.""",
        """
        - name: triple(Tensor input) -> Tensor
          input:
        """,
        _TRIPLE,
    ),
    Rule(
        "limit-exceeded",
        "Input that is too long or nested too deeply.",
        """The limits keep the time and the memory of a run bounded, and are far above
        real use. The message gives the limit. Name the parts of a long formula with
        `let`, or move them into a kernel.""",
    ),
    Rule(
        "unknown-key",
        "A key that names no argument, output or option, alone or in a joint key.",
        """The argument that it was meant for is left with no gradient. If the key belongs
        to another project's dialect, allow it with `--extra-key`.""",
        """
        - name: triple(Tensor input) -> Tensor
          inptu: grad * 3
        """,
        _TRIPLE,
    ),
    Rule(
        "duplicate-key",
        "A key that is given twice, or a `let` whose name is taken.",
        "Most YAML readers silently keep the last value. Remove or rename one.",
        """
        - name: triple(Tensor input) -> Tensor
          input: grad * 3
          input: grad * 2
        """,
        _TRIPLE,
    ),
    Rule(
        "duplicate-formula",
        "An argument or an output that two keys give a formula.",
        "Only one of them can be the derivative. Remove the other.",
        """
        - name: plus(Tensor input, Tensor other) -> Tensor
          input, other: (grad, grad)
          other: grad
        """,
        """
        - name: plus(Tensor input, Tensor other) -> Tensor
          input, other: (grad, grad)
        """,
    ),
    Rule(
        "duplicate-entry",
        "Two entries, or two helpers, with one name and overload.",
        """One would hide the other. Remove one, or give it an overload name, as in
        `scale.Tensor`. Entries that differ in an `--extra-key` are not duplicates.""",
        """
        - name: scale(Tensor input, float factor) -> Tensor
          input: grad * factor
        - name: scale(Tensor input, Tensor factor) -> Tensor
          input: grad * factor
        """,
        """
        - name: scale(Tensor input, float factor) -> Tensor
          input: grad * factor
        - name: scale.Tensor(Tensor input, Tensor factor) -> Tensor
          input: grad * factor
        """,
    ),
    Rule(
        "name-clash",
        "An op whose name is taken in the generated code or in `torch.ops`.",
        """The Python function of `scale.by` is `scale_by`, so it cannot stand beside an
        op of that name. `torch.ops.NS` and its ops also have attributes of their own,
        such as `name` and `default`, which would hide an op or an overload. Rename it.""",
        """
        ops:
          - name: scale.by(Tensor input, float factor) -> Tensor
            input: grad * factor
          - name: scale_by(Tensor input, int factor) -> Tensor
            input: grad * factor
        """,
        """
        ops:
          - name: scale.by(Tensor input, float factor) -> Tensor
            input: grad * factor
          - name: scale.times(Tensor input, int factor) -> Tensor
            input: grad * factor
        """,
    ),
    Rule(
        "reserved-name",
        "An argument, a return or a `let` with a name that formulas need.",
        """`grad`, `grads`, `grad_input_mask`, `retain_variables`, `result`, `result0`
        and the like already mean something in a formula, as do `NAME_p` and `NAME_t`
        for a tensor `NAME` in a forward-mode one. The formula would silently read the
        wrong value. Rename it.""",
        """
        - name: weigh(Tensor input, Tensor grad) -> Tensor
          input: grad * grad
        """,
        """
        - name: weigh(Tensor input, Tensor weight) -> Tensor
          input: grad * weight
        """,
    ),
    Rule(
        "non-tensor-formula",
        "A formula for an argument that is no tensor.",
        """Autograd tracks tensors only, so the formula would never run. Remove it, or
        make the argument a `Tensor`.""",
        """
        - name: scale(Tensor input, float factor) -> Tensor
          input: grad * factor
          factor: (grad * input).sum()
        """,
        """
        - name: scale(Tensor input, Tensor factor) -> Tensor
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
          output_differentiability: [true]
          input: grad * mask
        """,
        """
        - name: top(Tensor input) -> (Tensor peak, Tensor mask)
          output_differentiability: [true, false]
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
          input, other: grad
        """,
        """
        - name: plus(Tensor input, Tensor other) -> Tensor
          input, other: (grad, grad)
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
            input: grad
        """,
        """
        ops:
          - name: squash(Tensor input) -> Tensor
            let:
              slope: 1 - result ** 2
            input: grad * slope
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
            input: grad * (1 - result ** 2)
        """,
        """
        helpers:
          - name: slope(Tensor output) -> Tensor
            body: 1 - output ** 2
        ops:
          - name: squash(Tensor input) -> Tensor
            input: grad * slope(result)
        """,
    ),
    Rule(
        "missing-formula",
        "A tensor argument with no formula.",
        """That is legal, and asking for its gradient raises at run time. Select this
        rule to have every tensor accounted for: write its formula, or
        `non_differentiable`. A warning.""",
        """
        - name: pick(Tensor input, Tensor mask) -> Tensor
          input: grad * mask
        """,
        """
        - name: pick(Tensor input, Tensor mask) -> Tensor
          input: grad * mask
          mask: non_differentiable
        """,
        is_opt_in=True,
    ),
    Rule(
        "unconventional-name",
        "A name such as `x`, `w`, `dL_dY` or `go` where PyTorch has a usual one.",
        """PyTorch says `input`, `weight`, `bias` and `grad_output`, and people pass those
        as keywords. The fix renames the argument throughout its entry. That breaks
        callers who use the keyword, so it needs `--unsafe-fixes`. A warning.""",
        """
        - name: project(Tensor x, Tensor w) -> Tensor
          x: grad @ w
          w: grad.t() @ x
        """,
        """
        - name: project(Tensor input, Tensor weight) -> Tensor
          input: grad @ weight
          weight: grad.t() @ input
        """,
        is_opt_in=True,
    ),
)
