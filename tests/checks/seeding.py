"""Makes mistakes in PyTorch's entries.

Each kind is a function that lists every way to make its mistake in one entry. They look
at syntax and schemas only, never at what the linter says, so some are past finding.
"""

import json
import re
from typing import NamedTuple

import yaml

from derivgen.frontend.formula.parser import parse_formula
from derivgen.ir import syntax
from derivgen.ir.schema import parse_schema
from derivgen.ops.signatures import packaged_table

METADATA = (
    r"\.(sym_\w+|sizes?|dim|scalar_type|options|layout|device|numel|defined|is_\w+)\("
)
KEYWORDS = ("non_differentiable", "auto_linear", "auto_element_wise")


class Entry:
    def __init__(self, fields):
        self.fields = fields
        self.schema = parse_schema(fields["name"])
        self.name = self.schema.full_name
        self.tensors = [a.name for a in self.schema.arguments if a.type.is_tensor]
        formulas = {
            key: value
            for key, value in fields.items()
            if key != "name"
            and isinstance(value, str)
            and value.strip() not in KEYWORDS
        }
        self.backward = {
            key: text
            for key, text in formulas.items()
            if names_in(key)[0] in self.schema.by_name
        }
        self.forward = {k: v for k, v in formulas.items() if k not in self.backward}
        self.formulas = formulas
        self.inputs = [name for key in self.backward for name in names_in(key)]

    def text(self, changes=(), *, without=None, plus=()):
        """The entry as YAML, on one line."""
        pairs = [*(self.fields | dict(changes)).items(), *plus]
        items = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in pairs if k != without)
        return f"- {{{', '.join(items)}}}"

    def rekeyed(self, old, new):
        return self.text(without=old, plus=[(new, self.fields[old])])

    def replaced(self, key, start, end, new):
        text = self.fields[key]
        return self.text({key: text[:start] + new + text[end:]})

    def substitutions(self, formulas, pattern, replacement):
        """One changed entry for each match of `pattern`."""
        for key, text in formulas.items():
            for match in re.finditer(pattern, re.sub(r'".*?"|/\*.*?\*/', blank, text)):
                yield self.replaced(key, *match.span(), match.expand(replacement))

    def renamed(self, old, new):
        return re.sub(rf"(?<![\w.:]){old}(?=(_[pt])?\b(?!\())", new, self.text())

    def calls(self):
        """Each call with its key and its name."""
        for key, text in self.formulas.items():
            for node in syntax.walk(parse_formula(text)):
                if isinstance(node, syntax.Call):
                    yield key, node, node.function.name

    def aten_calls(self):
        for key, call, name in self.calls():
            name = name.removeprefix("at::").removesuffix("_symint")
            if overloads := packaged_table().overloads(name):
                yield key, call, [function.schema for function in overloads]

    def with_arguments(self, key, call, more):
        comma = ", " if call.arguments else ""
        return self.replaced(key, call.end - 1, call.end - 1, comma + ", ".join(more))


def read_entries(path):
    return [Entry(fields) for fields in yaml.load(path.read_bytes(), yaml.CSafeLoader)]


def blank(match):
    return " " * len(match[0])


def names_in(key):
    return key.replace(",", " ").split()


def variable(*names):
    """Matches a use of one of `names`, as the group 1."""
    return rf"(?<![\w.:])({'|'.join(names) or '(?!)'})\b(?!\()"


def value_of(*names):
    """Matches a use that reads more than sizes, a dtype or the like."""
    return rf"(?<!_like\()(?<!_as\(){variable(*names)}(?!{METADATA})"


class Kind(NamedTuple):
    make: object
    rules: list  # Any of these on the entry counts.
    needs_header: bool


KINDS = {}


def kind(rules, needs_header=False):
    def register(make):
        KINDS[make.__name__] = Kind(make, rules.split(), needs_header)

    return register


@kind("unknown-key")
def misspelt_key(entry):
    return (entry.rekeyed(key, key + "q") for key in entry.formulas if "," not in key)


@kind("unknown-key")
def misspelt_joint_key(entry):
    return (entry.rekeyed(key, "q" + key) for key in entry.formulas if "," in key)


@kind("duplicate-key")
def repeated_key(entry):
    return (entry.text(plus=[pair]) for pair in entry.formulas.items())


@kind("duplicate-formula")
def second_formula(entry):
    for key in entry.backward:
        for name in names_in(key) if "," in key else ():
            yield entry.text(plus=[(name, "Tensor()")])


@kind("duplicate-entry")
def repeated_entry(entry):
    yield f"{entry.text()}\n{entry.text()}"


@kind("non-tensor-formula")
def formula_for_a_number(entry):
    for argument in entry.schema.arguments:
        is_free = not {argument.name, "dispatch"} & {*entry.fields}
        if is_free and not argument.type.has_tensors:
            yield entry.text({argument.name: "grad"})


@kind("output-differentiability-length")
def flag_too_many_or_few(entry):
    if flags := entry.fields.get("output_differentiability"):
        yield entry.text({"output_differentiability": [*flags, False]})
        yield entry.text({"output_differentiability": flags[:-1]})


@kind("wrong-value-count", needs_header=True)
def name_missing_from_joint_key(entry):
    for key in entry.backward:
        if "," in key and "not_implemented" not in entry.fields[key]:
            yield entry.rekeyed(key, key.rpartition(",")[0])


@kind("wrong-value-count", needs_header=True)
def keys_joined_over_one_formula(entry):
    keys = [key for key in entry.backward if key in entry.tensors]
    if keys[1:] and "not_implemented" not in entry.fields[keys[0]]:
        joined = Entry({k: v for k, v in entry.fields.items() if k != keys[1]})
        yield joined.rekeyed(keys[0], f"{keys[0]}, {keys[1]}")


@kind("reserved-name")
def reserved_argument(entry):
    for name in entry.inputs:
        yield entry.renamed(name, "grad_input_mask")
        yield entry.renamed(name, "result0")


@kind("unused-let")
def unused_let(entry):
    return (entry.text({"let": {"spare": name}}) for name in entry.inputs)


@kind("syntax-error")
def lost_parenthesis(entry):
    return entry.substitutions(entry.formulas, r"[()]", " ")


@kind("unknown-name")
def misspelt_variable(entry):
    names = [*entry.schema.by_name, "grad", "self_t", "self_p"]
    return entry.substitutions(entry.formulas, variable(*names), r"\1q")


@kind("unknown-method")
def misspelt_method(entry):
    return entry.substitutions(entry.formulas, r"\.([a-z]\w+)\(", r".\1q(")


@kind("unknown-function")
def misspelt_aten_function(entry):
    return entry.substitutions(entry.formulas, r"at::(\w+)\(", r"at::\1q(")


@kind("unknown-function", needs_header=True)
def misspelt_helper(entry):
    return entry.substitutions(entry.formulas, r"(?<![\w.:>])([a-z_]+)\(", r"\1q(")


@kind("wrong-arguments")
def argument_too_many(entry):
    for key, call, schemas in entry.aten_calls():
        most = max(len(schema.arguments) for schema in schemas)
        num_given = len(call.arguments) + isinstance(call.function, syntax.Attribute)
        yield entry.with_arguments(key, call, ["1"] * (most + 1 - num_given))


@kind("wrong-arguments wrong-type")
def argument_too_few(entry):
    for key, call, schemas in entry.aten_calls():
        least = min(sum(a.default is None for a in s.arguments) for s in schemas)
        num_given = len(call.arguments) + isinstance(call.function, syntax.Attribute)
        if num_given == least and len(call.arguments) > 1:
            yield entry.replaced(key, call.arguments[-2].end, call.end - 1, "")


@kind("wrong-arguments")
def unknown_keyword(entry):
    for key, call, _ in entry.aten_calls():
        yield entry.with_arguments(key, call, ["nothing=1"])


@kind("wrong-type")
def text_for_a_tensor(entry):
    for key, call, _ in entry.aten_calls():
        for node in call.arguments:
            if isinstance(node, syntax.Name) and node.name in (*entry.tensors, "grad"):
                yield entry.replaced(key, node.start, node.end, '"text"')


@kind("index-out-of-range")
def result_past_the_end(entry):
    last = f"result{len(entry.schema.returns)}"
    return entry.substitutions(entry.formulas, variable(r"result\d?"), last)


@kind("grads-index-out-of-range")
def grads_past_the_end(entry):
    last = f"grads[{len(entry.schema.returns)}]"
    return entry.substitutions(entry.backward, r"grads\[\d\]", last)


@kind("index-out-of-range")
def mask_past_the_end(entry):
    for key, text in entry.backward.items():
        last = f"grad_input_mask[{len(names_in(key))}]"
        yield from entry.substitutions({key: text}, r"grad_input_mask(\[\d\])?", last)


@kind("mixed-grad-usage")
def grad_beside_grads(entry):
    if " ".join(entry.backward.values()).count("grads[") > 1:
        yield from entry.substitutions(entry.backward, r"grads\[0\]", "grad")


@kind("only-first-grad")
def grads_for_grad(entry):
    changes = {
        key: re.sub(variable("grad"), "grads[0]", text)
        for key, text in entry.backward.items()
    }
    if changes != entry.backward:
        yield entry.text(changes)


@kind("tangent-in-backward")
def tangent_in_backward(entry):
    for suffix in "_t", "_p":
        yield from entry.substitutions(
            entry.backward, variable(*entry.inputs), rf"\1{suffix}"
        )


@kind("grad-in-forward")
def grad_in_forward(entry):
    return entry.substitutions(entry.forward, variable(r"\w+_t"), "grad")


@kind("bare-input-in-forward")
def bare_input_in_forward(entry):
    names = "|".join(name for name in entry.inputs if name in entry.tensors)
    return entry.substitutions(entry.forward, rf"\b({names or '(?!)'})_[pt]\b", r"\1")


@kind("non-symbolic-size")
def plain_size(entry):
    return entry.substitutions(entry.backward, r"\.sym_(sizes?|strides)\(", r".\1(")


@kind("auto-misuse")
def auto_linear_for_a_curve(entry):
    is_curved = re.search(value_of("self", "result"), entry.backward.get("self", ""))
    if entry.fields.get("result") == "auto_element_wise" and is_curved:
        yield entry.text({"result": "auto_linear"})


@kind("auto-misuse")
def auto_element_wise_for_two_inputs(entry):
    if entry.inputs[1:] and "result" in entry.forward:
        yield entry.text({"result": "auto_element_wise"})


@kind("ignored-gradient")
def gradient_left_out(entry):
    for key, text in entry.backward.items():
        if re.search(value_of("grad"), text) and key in entry.tensors:
            yield entry.text({key: re.sub(variable("grad"), key, text)})


@kind("nonlinear-gradient")
def gradient_squared(entry):
    return entry.substitutions(entry.backward, value_of("grad"), "(grad * grad)")


@kind("nonlinear-gradient")
def gradient_through_a_curve(entry):
    return entry.substitutions(entry.backward, value_of("grad"), "grad.abs()")


@kind("nonlinear-gradient")
def term_without_the_gradient(entry):
    for key, text in entry.backward.items():
        if re.search(value_of("grad"), text) and key in entry.tensors:
            yield entry.text({key: f"({text}) + {key}"})


@kind("unread-gradient only-first-grad")
def gradient_of_an_output_lost(entry):
    if "grads[1]" in entry.text():
        yield entry.text().replace("grads[1]", "grads[0]")
    flags = entry.fields.get("output_differentiability", [])
    for at, flag in enumerate(
        flags if re.search(variable("grad"), entry.text()) else ()
    ):
        if flag is False and True in flags and entry.schema.returns[at].type.is_tensor:
            yield entry.text(
                {"output_differentiability": [*flags[:at], True, *flags[at + 1 :]]}
            )


@kind("ignored-tangent nonlinear-gradient")
def tangent_left_out(entry):
    for name in entry.inputs:
        changes = {
            key: re.sub(rf"\b((?:original_)?{name})_t\b", r"\1_p", text)
            for key, text in entry.forward.items()
        }
        has_gradient = not entry.fields.get(name, "").startswith("zeros_like(")
        if has_gradient and changes != entry.forward:
            yield entry.text(changes)


@kind("unsafe-in-place")
def gradient_overwritten(entry):
    return entry.substitutions(entry.backward, value_of("grad"), "grad.mul_(2)")


@kind("unsafe-in-place")
def saved_value_overwritten(entry):
    saved = value_of(*entry.tensors, "result")
    return entry.substitutions(entry.backward, saved, r"\1.add_(1)")


@kind("wrong-gradient-dtype")
def dtype_of_another_input(entry):
    for key, text in entry.backward.items():
        pattern = rf"(handle_r_to_c\(|\.to\(){key}\b"
        for other in entry.inputs:
            if other != key:
                yield from entry.substitutions({key: text}, pattern, rf"\1{other}")


@kind("dropped-argument wrong-arguments", needs_header=True)
def last_argument_not_passed_on(entry):
    for key, call, name in entry.calls():
        last = call.arguments[-1] if call.arguments[1:] else None
        argument = entry.schema.by_name.get(getattr(last, "name", None))
        if "_backward" in name and argument and argument.default is not None:
            yield entry.replaced(key, call.arguments[-2].end, call.end - 1, "")


@kind("missing-formula")
def formula_removed(entry):
    return (entry.text(without=key) for key in entry.backward)


@kind("unconventional-name")
def short_name(entry):
    for usual, short in ("input", "x"), ("weight", "w"), ("grad_output", "go"):
        if usual in entry.tensors:
            yield entry.renamed(usual, short)
