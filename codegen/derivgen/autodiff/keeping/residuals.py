"""What forward keeps only where it runs on ATen.

That is the residuals of ATen's own kernels, such as a norm's statistics, and the values that a
kernel of ours would compute again for next to nothing.
"""

from collections.abc import Collection, Mapping

from derivgen.autodiff.context import Context
from derivgen.autodiff.native import native_forward
from derivgen.ir.native import prefers_rule
from derivgen.ir.values import FALSE, Value, choice


class Residuals:
    """`parts` has forward's own value for each that derivatives name. It runs the `needed`."""

    def __init__(
        self, context: Context, parts: Mapping[Value, Value], needed: Collection[Value]
    ) -> None:
        self.context, self.graph = context, context.graph
        calls = dict.fromkeys(call for call, _ in context.residuals.values())
        self._calls = {
            parts[call]: call
            for call in calls
            if parts.get(call) in needed and not self.graph.indices(call)
        }
        # Whether a kernel of ours takes the call's place. That gives no residuals.
        self._is_fused = {
            call: FALSE if call.stamp else prefers_rule(self.graph, FALSE)
            for call in self._calls.values()
        }

    def add(self, value: Value) -> None:
        self._is_fused[value] = self._is_fused.get(value) or prefers_rule(
            self.graph, FALSE
        )

    def __contains__(self, value: Value) -> bool:
        """Whether `value` is a residual that forward has."""
        residual = self.context.residuals.get(value)
        return residual is not None and residual.call in self._calls.values()

    def unless_fused(self, call: Value, fused: Value, value: Value) -> Value:
        return choice(self._is_fused[call], fused, value)

    def repeated(self, call: Value, again: Value) -> Value:
        """`again` is `call` over other operands. Both must come from one kernel."""
        if call.stamp or call not in self._calls:
            return again
        native, _ = native_forward(self.context, self.graph.add(again))
        return self.unless_fused(call, again, native)

    def given_by(self, forward: Value) -> Value:
        """`forward` returns residuals, and now takes the results from the same calls."""
        stamped: dict[Value, dict[str, Value]] = {}

        def change(old: Value, new: Value) -> Value | None:
            if call := self._calls.get(old):
                result, stamped[call] = native_forward(self.context, new)
                return self.unless_fused(call, new, result)
            residual = self.context.residuals.get(old)
            if residual and residual.call.stamp:
                return stamped[residual.call][residual.name]
            return None

        return (
            self.graph.rewrite([forward], change)[forward] if self._calls else forward
        )
