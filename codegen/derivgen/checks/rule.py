"""A rule's name and documentation."""

from textwrap import dedent, fill
from typing import NamedTuple


class Rule(NamedTuple):
    name: str
    summary: str  # One sentence: what it finds.
    reason: str  # Why that matters, and how to mend it.
    # A whole spec. As in a diff, `<` marks the lines of the wrong one, and `>` those of
    # the right one. The tests hold the first to this rule, and the second to no finding.
    example: str = ""
    is_opt_in: bool = False
    is_found_by_lint: bool = True  # False if it takes a back end, or running the op.

    @property
    def wrong(self) -> str:
        return self._example_without(">")

    @property
    def right(self) -> str:
        return self._example_without("<")

    def _example_without(self, mark: str) -> str:
        lines = dedent(self.example).lstrip("\n").splitlines(keepends=True)
        return "".join(line[2:] for line in lines if not line.startswith(mark))

    @property
    def doc(self) -> str:
        """Markdown that reads well on a terminal too. It begins with the summary."""
        prose = [self.summary, *self.reason.split("\n\n")]
        if self.is_opt_in:
            prose.append(
                f"Off by default. Turn it on with `--extend-select {self.name}`."
            )
        parts = [
            fill(" ".join(text.split()), 88, break_on_hyphens=False) for text in prose
        ]
        for title, example in ("Wrong", self.wrong), ("Right", self.right):
            if example:
                parts.append(f"{title}:\n\n```yaml\n{example}```")
        return "\n\n".join(parts) + "\n"
