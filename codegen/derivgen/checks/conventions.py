"""Suggests PyTorch's usual names for arguments, and renames them throughout an entry."""

from collections import Counter
from collections.abc import Iterator

from derivgen.checks.survey import formulas_of
from derivgen.diagnostics import Diagnostic, Edit, Fix
from derivgen.ir import syntax
from derivgen.ir.schema import Argument
from derivgen.ir.spec import Helper, Op, Spec, Word
from derivgen.source import Span

_SHORT_NAMES = {
    "input": "x inp",
    "weight": "w wt",
    "bias": "b",
    "grad_output": "dl_dy dldy dy dout d_out go gout grad_y",
}
_USUAL = {
    short: usual for usual, shorts in _SHORT_NAMES.items() for short in shorts.split()
}
_Owner = Op | Helper


def check_conventions(spec: Spec) -> Iterator[Diagnostic]:
    owners: list[_Owner] = [*spec.helpers, *spec.ops]
    # Through a YAML anchor, one text can serve several entries.
    num_users = Counter(span for owner in owners for span in set(_texts(owner)))
    for owner in owners:
        schema = owner.schema
        taken = {item.name for item in (*schema.arguments, *schema.returns)}
        for argument in schema.arguments:
            usual = _USUAL.get(argument.name.lower())
            if not usual or usual in taken or not argument.type.has_tensors:
                continue
            # Beside `a`, `b` is only the second operand.
            if usual == "bias" and "weight" not in taken:
                continue
            taken.add(usual)
            is_own = all(num_users[span] == 1 for span in _texts(owner))
            yield Diagnostic(
                "unconventional-name",
                f"PyTorch's name for `{argument.name}` is `{usual}`",
                owner.word_of(argument).span,
                owner.name,
                "warning",
                f"rename it to `{usual}`, here and in any caller that uses the keyword",
                fix=_rename(owners, owner, argument, usual) if is_own else None,
            )


def _keys(owner: _Owner) -> list[Word]:
    """The places outside formulas that can name an argument."""
    if isinstance(owner, Helper):
        return []
    words = [*owner.contiguous, *owner.consumes]
    words += [item.names[0] for item in owner.domain]
    for variant in owner.derivatives:
        words += variant.non_differentiable
        words += [word for item in variant.gradients for word in item.names]
    if isinstance(owner.samples, tuple):
        words += [word for sample in owner.samples for word, _ in sample.arguments]
    return words


def _texts(owner: _Owner) -> list[Span]:
    formulas = [formula.text.span for formula in formulas_of(owner)]
    return formulas + [word.text.span for word in _keys(owner)]


def _rename(
    owners: list[_Owner], owner: _Owner, argument: Argument, new: str
) -> Fix | None:
    """None where the new name would capture another, or a use might be missed."""
    old, schema = argument.name, owner.schema
    spellings = {
        form.format(old): form.format(new)
        for form in ("{}", "{}_p", "{}_t", "original_{}_p", "original_{}_t")
        if form == "{}" or form.format(old) not in schema.by_name
    }
    bound = set(owner.let_names if isinstance(owner, Op) else ())
    edits = [Edit(owner.word_of(argument).span, new)]
    edits += [Edit(word.span, new) for word in _keys(owner) if word.value == old]
    for formula in formulas_of(owner):
        if formula.tree is None:
            return None
        for node in formula.nodes:
            if isinstance(node, syntax.Loop):
                bound.update(node.names)
            elif isinstance(node, syntax.Lambda):
                bound.update(node.parameters)
            elif isinstance(node, syntax.Name) and node.name in spellings:
                edits.append(Edit(formula.locate(node), spellings[node.name]))
            elif isinstance(node, syntax.Name):
                bound.add(node.name)
    has_errors = isinstance(owner, Op) and owner.has_errors
    if has_errors or bound & {*spellings, *spellings.values()}:
        return None
    callers = [
        Edit(formula.text.locate(keyword.start, keyword.start + len(old)), new)
        for other in owners
        for formula in formulas_of(other)
        for call in formula.nodes
        if isinstance(call, syntax.Call)
        and call.function == syntax.Name(0, 0, schema.name)
        for keyword in call.keywords
        if keyword.name == old
    ]
    # With overloads, a keyword may belong to another of them.
    if callers and sum(other.schema.name == schema.name for other in owners) > 1:
        return None
    # A fix edits one file.
    if any(edit.span.source is not owner.span.source for edit in callers):
        return None
    ordered = sorted({*edits, *callers}, key=lambda edit: edit.span.start)
    return Fix(tuple(ordered), is_safe=False)
