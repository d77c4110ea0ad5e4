"""Chooses the entries of a library, and leaves out those that cannot be generated."""

from collections.abc import Sequence

from derivgen.diagnostics import Diagnostic
from derivgen.errors import CannotGenerate
from derivgen.ir.resolved import ResolvedOp, ResolvedSpec
from derivgen.ir.spec import Helper, Op
from derivgen.link.identifiers import key_of
from derivgen.plan.model import LibraryPlan, OperatorPlan
from derivgen.plan.operators import OperatorPlanner

LANGUAGES = {"python": "Python", "cpp": "C++"}


class LibraryPlanner:
    """Plans each operator once, however many targets ask for it."""

    def __init__(
        self, resolved: ResolvedSpec, namespace: str, chosen: Sequence[ResolvedOp]
    ) -> None:
        self.namespace = namespace
        self.planner = OperatorPlanner(resolved, namespace)
        self.entries = {entry.op: entry for entry in resolved.ops}
        self.chosen = chosen
        self.plans: dict[str, OperatorPlan | CannotGenerate] = {}
        self.helper_users: dict[Helper, list[str]] = {}
        pending: list[Op | Helper] = [entry.op for entry in reversed(self.chosen)]
        # Entries first, so that a helper's messages can name those that use it.
        while pending:
            pending = [
                callee
                for owner in pending
                for callee in self._plan(owner)
                if isinstance(callee, Op)
            ]
            if not pending:
                pending = [
                    helper
                    for helper in self.helper_users
                    if key_of(helper) not in self.plans
                ]

    def _plan(self, owner: Op | Helper) -> list[Op | Helper]:
        """Plans `owner` if it is new, and returns what it calls."""
        key = key_of(owner)
        if key in self.plans:
            return []
        try:
            if isinstance(owner, Helper):
                plans, callees = self.planner.helper(
                    owner, sorted(set(self.helper_users[owner]))
                )
            elif owner in self.entries:
                plans, callees = self.planner.entry(self.entries[owner])
                if owner.shapes:
                    # Imported here, so that a spec with no `shapes` does not pay for it.
                    from derivgen.plan.blocks.operators import with_blocks

                    entry = self.entries[owner]
                    plans[:1] = with_blocks(plans[0], entry, self.planner.callees)
            else:
                raise CannotGenerate("it has errors")
        except CannotGenerate as error:
            self.plans[key] = error
            return []
        self.plans |= {plan.key: plan for plan in plans}
        for callee in callees:
            if isinstance(callee, Helper):
                self.helper_users.setdefault(callee, []).append(
                    f"{self.namespace}::{owner.name}"
                )
        return callees

    def library(
        self, target: str, keep_going: bool
    ) -> tuple[LibraryPlan, list[Diagnostic]]:
        diagnostics = []
        needed: dict[str, OperatorPlan] = {}
        for entry in self.chosen:
            try:
                needed |= self._closure(key_of(entry.op), target)
            except CannotGenerate as error:
                diagnostics.append(_report(entry, error, keep_going))
        order = {key_of(op): position for position, op in enumerate(self.entries)}
        operators = sorted(
            needed.values(), key=lambda plan: (order.get(plan.key, -1), plan.key)
        )
        return LibraryPlan(self.namespace, tuple(operators)), diagnostics

    def _closure(self, root: str, target: str) -> dict[str, OperatorPlan]:
        found: dict[str, OperatorPlan] = {}
        pending = [root]
        while pending:
            key = pending.pop()
            if key in found:
                continue
            plan = self.plans[key]
            if isinstance(plan, CannotGenerate):
                if key == root:
                    raise plan
                raise CannotGenerate(
                    f"it calls `{key.rpartition('_')[0]}`, where {plan.reason}"
                )
            for helper in plan.helpers:
                if not (helper.op or getattr(helper, target)):
                    other = next(name for name in LANGUAGES if name != target)
                    raise CannotGenerate(
                        f"the helper `{helper.name}` has no kernel in {LANGUAGES[target]}; "
                        f"give it a `{target}` key, or pass `--target {other}`"
                    )
            found[key] = plan
            pending += plan.callees
        return found


def _report(entry: ResolvedOp, error: CannotGenerate, keep_going: bool) -> Diagnostic:
    op = entry.op
    outcome = "is left out" if keep_going else "cannot be generated"
    help = error.help
    if not keep_going and not help:
        help = "`--keep-going` leaves such entries out"
        if "is not defined" in error.reason:
            help = f"declare it in a `--helpers` file; {help}"
    return Diagnostic(
        "cannot-generate",
        f"`{op.name}` {outcome}: {error.reason}",
        error.span or op.name_span,
        op.name,
        "warning" if keep_going else "error",
        help,
    )
