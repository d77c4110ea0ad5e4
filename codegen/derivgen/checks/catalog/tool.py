"""The rules that the commands report themselves."""

from derivgen.checks.rule import Rule

RULES = (
    Rule(
        "cannot-generate",
        "An entry that lints, but that a back end cannot write.",
        """Most often a formula in PyTorch form calls a C++ helper that derivgen lacks.
        Define it in a `--helpers` file, choose other entries with `--op`, or leave the
        entry out with `--keep-going`. `lint` never reports this.""",
        """
          - name: sinc(Tensor self) -> Tensor
        <   self: my_sinc_backward(grad, self)
        >   self: grad * where(self == 0, 0, ((M_PI * self).cos() - result) / self).conj()
        """,
        is_found_by_lint=False,
    ),
    Rule(
        "stale-output",
        "Under `generate --check`, a generated file that differs from what the spec gives.",
        "Committed output must follow its spec. Run `derivgen generate` and commit that.",
        is_found_by_lint=False,
    ),
    Rule(
        "replaced-output",
        "Under `generate` or `build`, output that another spec wrote for this namespace.",
        """A namespace has one output folder, so the other spec's ops are lost. Give each
        spec its own namespace, or `include` one in the other. Specs are told apart by
        their ops' names, so renaming most ops gets this once too. A warning.""",
        is_found_by_lint=False,
    ),
    Rule(
        "compile-error",
        "Under `build`, a formula or a helper that the C++ compiler or the linker refused.",
        """The message is the compiler's own, placed on the spec's line. Most often a `cpp`
        helper's declaration differs from its schema, or its `--source` is missing.""",
        is_found_by_lint=False,
    ),
    Rule(
        "unused-waiver",
        "A `# derivgen: ignore[...]` comment that waives nothing.",
        """It would hide the next real mistake in that place. Remove it, or correct the
        rule's name.""",
        """
          - name: triple(Tensor input) -> Tensor
        <   input: grad * 3  # derivgen: ignore[nonlinear-gradient]
        >   input: grad * 3
        """,
    ),
)
