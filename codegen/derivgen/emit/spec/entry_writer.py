"""Writes an entry again, with each `auto` formula spelt out, for `derivgen derive`."""

import keyword
from collections.abc import Collection, Mapping, Sequence

from derivgen.autodiff.entry_graph import derive_entry
from derivgen.autodiff.keeping.costs import is_costly
from derivgen.autodiff.simplifying import has_dimensions
from derivgen.emit.spec.lets import Roles, free_name, shared_parts
from derivgen.emit.spec.nodes import EntryText
from derivgen.emit.spec.statements import StatementPrinter
from derivgen.errors import CannotGenerate
from derivgen.ir import builders
from derivgen.ir.closing import narrowed
from derivgen.ir.constants import MODULES
from derivgen.ir.gradient_names import gradient_uses
from derivgen.ir.graph import in_order, up_to, variables_in
from derivgen.ir.resolved import ResolvedDefinition, ResolvedOp
from derivgen.ir.shapes import split_of
from derivgen.ir.spec import LEADING
from derivgen.ir.values import Literal, Role, Value, Variable, literal, name_of, of
from derivgen.link.callees import Callees
from derivgen.link.linked import result_of

# A new `let` would hide each of these.
_RESERVED = {*keyword.kwlist, *MODULES, "grad", "grads", "grad_output", "i", "auto"}
_RESERVED |= {"len", "sum", "min", "max", "abs", "pow", "range", "float", "int"}


def written_out(entry: ResolvedOp, callees: Callees) -> str:
    """Raises `CannotGenerate`."""
    return _Writer(entry, callees).text()


class _Writer:
    def __init__(self, entry: ResolvedOp, callees: Callees) -> None:
        self.entry, self.op = entry, entry.op
        self.linked, self.deriver = derive_entry(entry, callees)
        self.page = EntryText(self.op)
        # By dispatch key, then by argument or output.
        self.gradients: dict[tuple[str, str], Value] = {}
        self.tangents: dict[tuple[str, str], Value] = {}
        variants = self.linked.variants[-len(entry.variants) :]
        for resolved, variant in zip(entry.variants, variants, strict=True):
            key = variant.derivatives.dispatch_key
            self.gradients |= self._removed(key, resolved.gradients, variant.gradients)
            tangents = self._removed(key, resolved.tangents, variant.tangents).items()
            self.tangents |= {
                at: item for at, item in tangents if name_of(item) != "fail"
            }
        for formulas in self.gradients, self.tangents:
            formulas.update(
                zip(formulas, self._plainer(formulas.values()), strict=True)
            )
        self.outputs = self._differentiable_outputs()
        self.indices: dict[Variable, str] = {}
        self.taken = {*_RESERVED, *self.op.schema.by_name, *self.op.output_positions}
        self.taken |= {
            *self.op.let_names,
            *(f"grad_{at.name}" for at in self.op.outputs),
        }

    def _plainer(self, roots: Collection[Value]) -> list[Value]:
        """With the ranks in `shapes`, and with no value named for its dtype alone."""
        if not self.deriver:
            return list(roots)
        context, parts = self.deriver.context, self.deriver.forward.parts
        ranks: dict[Value, int] = {
            of(Role.ARGUMENT, item): min(
                sum(size != LEADING for size in call.sizes.get(item.name, ()))
                for call in self.op.shapes
            )
            for item in self.op.schema.arguments
            if self.op.shapes
        }
        is_exact = any(name_of(item) == "finfo" for item in in_order(roots))

        def change(old: Value, new: Value) -> Value | None:
            if old in parts:
                return old
            if name_of(new) == "if" and has_dimensions(context.shapes, new, ranks):
                return new.operands[2]
            if name_of(new) != "dtype" or is_exact:
                return None
            (tensor,) = old.operands
            is_few = tensor in parts and len(context.dtypes[tensor]) <= 2
            is_few = is_few and bool(context.activity[tensor])
            return context.dtypes.inferred(tensor) if is_few else None

        return context.graph.rewritten(list(roots), change)

    def _removed(
        self,
        key: str,
        written: Sequence[ResolvedDefinition],
        derived: Mapping[str, Value],
    ) -> dict[tuple[str, str], Value]:
        """Takes each `auto` off the page, and gives the formulas that it stood for."""
        autos = [item for item in written if item.definition.is_auto]
        for item in autos:
            self.page.remove(key, item.definition.names[0].text.value)
        names = (name for item in autos for name in item.targets if name in derived)
        return {(key, name): derived[name] for name in names}

    def _differentiable_outputs(self) -> list[str]:
        """An output that no formula has a use for is declared so, as `lint` asks."""
        op, variants = self.op, self.linked.variants
        names = [op.outputs[at].name for at in self.entry.variants[0].outputs]
        roots = [value for variant in variants for value in variant.gradients.values()]
        read = {item.name for item in variables_in(roots, Role.GRADIENT)}
        uses = gradient_uses(op, op.derivatives)
        self.is_indexed = any(use.spelling == "grads" for use in uses)
        self.is_named = any(use.spelling == "named" for use in uses)
        if self.is_indexed or not read or read >= {*names}:
            return names
        flags = ["true" if item.name in read else "false" for item in op.outputs]
        self.page.set_words("output_differentiability", flags)
        self.tangents = {
            key: value for key, value in self.tangents.items() if key[1] in read
        }
        return [name for name in names if name in read]

    def _spell(self, variable: Variable, in_tangent: bool) -> str:
        name, role = variable.name, variable.role
        if role is Role.GRADIENT:
            if self.is_indexed and self.outputs[1:]:
                return f"grads[{self.outputs.index(name)}]"
            if self.outputs[1:] or self.is_named:
                return f"grad_{name}"
            if variable.type.is_list:
                return "grads"
            return "grad_output" if "grad" in self.op.schema.by_name else "grad"
        if role is Role.LOCAL:
            if variable not in self.indices:
                self.indices[variable] = free_name("n", 1, self.taken)
            return self.indices[variable]
        if role is Role.ARGUMENT and in_tangent and variable.type.has_tensors:
            schema = self.op.schema
            argument, returned = schema.by_name[name], map(
                schema.aliased_by, self.op.outputs
            )
            is_overwritten = argument.is_mutated and argument in returned
            return f"original_{name}_p" if is_overwritten else f"{name}_p"
        if role is Role.TANGENT:
            return f"{name}_t"
        return f"needs_grad({name})" if role is Role.NEEDS else name

    def text(self) -> str:
        roots = [*self.gradients.values(), *self.tangents.values()]
        named, forced, rewritten = self._from_forward(roots)
        roots += rewritten.values()
        graph = self.linked.graph
        narrow = dict(zip(roots, narrowed(graph, roots), strict=True))
        lets = shared_parts(graph, [*narrow.values()], named, forced, self.taken)
        names = {**named, **lets}
        plain = StatementPrinter(
            graph, names, lambda item: self._spell(item, False), self.taken
        )
        moving = StatementPrinter(
            graph, names, lambda item: self._spell(item, True), self.taken
        )
        roles = Roles()
        for value, name in lets.items():
            printer = moving if Role.TANGENT in roles[value] else plain
            self.page.set_let(
                name,
                printer.formula(value, is_definition=True),
                is_first=name_of(value) == "copy",
            )
        if copies := [name for value, name in lets.items() if name_of(value) == "copy"]:
            self.page.set_words(
                "save", [*(word.value for word in self.op.saves), *copies]
            )
        for name, value in rewritten.items():
            if name == "forward":
                self.page.set(None, name, plain.formula(result_of(narrow[value])))
            else:
                self.page.set_let(name, plain.formula(narrow[value]))
        for (key, name), value in self.gradients.items():
            is_constant = (
                isinstance(value, Literal)
                and not self.op.schema.by_name[name].is_mutated
            )
            self.page.set(
                key,
                name,
                "non_differentiable" if is_constant else plain.formula(narrow[value]),
            )
        for (key, name), value in self.tangents.items():
            self.page.set(key, name, moving.formula(narrow[value]))
        # With a reference, it also gives the second derivatives through kernels.
        if not self.entry.reference:
            self.page.remove(None, "derive")
        return self.page.text()

    def _unpacked(self, lets: Mapping[Value, Value]) -> dict[Value, str]:
        """The items of each `let` that has several names."""
        names = {}
        for let, value in lets.items():
            assert isinstance(let, Variable)
            targets = self.entry.variants[0].lets[let.name].targets
            for at, name in enumerate(targets if targets[1:] else ()):
                own = self.linked.graph.add(
                    builders.item(result_of(value), literal(at))
                )
                names[own] = name
                if name_of(own) == "item":  # Without the check of the length, too.
                    unchecked = builders.item(split_of(own), literal(at))
                    names[self.linked.graph.add(unchecked)] = name
        return {value: name for value, name in names.items() if value.operands}

    def _from_forward(
        self, roots: Sequence[Value]
    ) -> tuple[dict[Value, str], set[Value], dict[str, Value]]:
        """The entry's own `let` values, what else has to be kept, and the formulas that hold that."""
        if self.deriver is None or self.deriver.forward.value is None:
            return {}, set(), {}
        forward, context = self.deriver.forward, self.deriver.context
        assert forward.value
        lets = {
            let.name: result_of(value)
            for let, value in forward.lets.items()
            if isinstance(let, Variable) and let.name in self.taken and value.operands
        }
        named = {value: name for name, value in lets.items()}
        named |= self._unpacked(forward.lets)
        read = up_to(roots, named)
        forced = {
            item
            for item in read
            if item in forward.parts and item not in named
            if item.stamp or (forward.is_plain and is_costly(context, item))
        }
        if not forward.is_plain:
            if any(name_of(item) != "copy" for item in forced):
                raise CannotGenerate(
                    "its formulas read a draw or a kernel of a forward that writes"
                )
            return named, forced, {}
        rewritten = {}
        for name, root in {**lets, "forward": result_of(forward.value)}.items():
            parts = [root] if name == "forward" else root.operands
            own = up_to(parts, named)
            if not forced.isdisjoint(own):
                rewritten[name] = root
                # Each draw becomes a `let`, so that they keep their order.
                forced |= {item for item in own if item.stamp and item not in named}
        unchanged = {
            item: name for item, name in named.items() if name not in rewritten
        }
        return unchanged, forced, rewritten
