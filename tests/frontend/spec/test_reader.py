import pytest

from derivgen.frontend.formula.parser import parse_formula
from derivgen.ir.gradient_names import differentiable_outputs
from tests.checks.linting import library_form, lint, pytorch_form, resolve, rules
from tests.support.reading import only_finding, read, spelling

HEAD = "- name: f(Tensor x, Tensor y, int n) -> Tensor\n"


def names(definitions):
    return [[name.value for name in item.names] for item in definitions]


def test_all_of_pytorchs_file_is_read(pytorch_derivatives, num_pytorch_entries):
    spec = read(pytorch_derivatives.read_bytes())
    assert (len(spec.ops), spec.diagnostics, spec.is_library_form) == (
        num_pytorch_entries,
        (),
        False,
    )


def test_dtypes_and_domain():
    keys = "  dtypes: [torch.half, 'float, float16']\n  domain: {x: x.abs(), n: n + 1}"
    (op,) = read(HEAD + keys).ops
    assert op.dtypes == ("float16", "float32")
    assert names(op.domain) == [["x"], ["n"]]
    assert op.domain[0].formula.tree == parse_formula("x.abs()")


def test_an_output_or_an_extra_key_keeps_the_name_of_a_later_option():
    text = "- name: f(Tensor x) -> Tensor domain\n  domain: x_t\n  dtypes: [int8]"
    spec = read(text, extra_keys=["dtypes"])
    (op,) = spec.ops
    assert (spec.diagnostics, op.domain, op.dtypes) == ((), (), ())
    assert names(op.derivatives[0].tangents) == [["domain"]]


def test_every_key_of_library_form():
    spec = read("""
        namespace: demo
        helpers:
          name: kernel(Tensor x) -> Tensor
          python: my.kernels:norm
          cpp: my::norm
          include: [my/a.h, b.h]
          fake: empty_like(x)
          differentiable: yes
        ops:
          - name: f(Tensor x, Tensor y, Tensor z, str mode) -> (Tensor out, Tensor aux)
            doc: " Text. "
            forward: kernel(x), y
            hidden: aux
            contiguous: x, grad
            autocast: torch.half
            complex: true
            let:
              a, b: grad, x
            x, y: a, b
            z: non_differentiable
            out: x_t
            samples: {x: [[1], [2.5]], y: ~, mode: no}
            reference: my.tests:f
        """)
    assert (spec.namespace, spec.diagnostics) == ("demo", ())
    (helper,), (op,) = spec.helpers, spec.ops
    assert (helper.python, helper.cpp) == ("my.kernels:norm", "my::norm")
    assert (helper.includes, helper.is_differentiable) == (("my/a.h", "b.h"), True)
    assert (op.doc, op.autocast, op.supports_complex) == ("Text.", "float16", True)
    assert op.forward.tree == parse_formula("(kernel(x), y)")
    assert str(op.public_schema).endswith("-> Tensor out")
    assert [word.value for word in op.contiguous] == ["x", "grad"]
    (variant,) = op.derivatives
    assert names((*op.lets, *variant.gradients, *variant.tangents)) == [
        ["a", "b"],
        ["x", "y"],
        ["out"],
    ]
    assert [word.value for word in variant.non_differentiable] == ["z"]
    assert differentiable_outputs(op, variant) == (0,)
    x, y, mode = (value for _, value in op.samples[0].arguments)
    assert (x[1][0].tree.value, y, mode) == (2.5, None, "no")
    assert op.reference.value == "my.tests:f"


def test_a_tensor_argument_takes_the_name_of_a_key():
    (op,) = read("- name: f(Tensor hidden) -> Tensor\n  hidden: grad\n").ops
    assert (op.hidden, names(op.derivatives[0].gradients)) == ((), [["hidden"]])


def test_formulas_beside_dispatch_are_the_default():
    (op,) = read(HEAD + "  x: grad\n  dispatch:\n    AutogradCPU:\n      y: grad\n").ops
    assert [(item.dispatch_key, names(item.gradients)) for item in op.derivatives] == [
        ("Default", [["x"]]),
        ("AutogradCPU", [["y"]]),
    ]


@pytest.mark.parametrize(
    ("lines", "rule", "place"),
    [
        ("x:", "empty-formula", "x"),
        ("x: ''", "empty-formula", "x"),
        ("x: # grad", "empty-formula", "x"),
        ("x: [grad]", "invalid-spec", "[grad]"),
        ("x: {1, 2}", "invalid-spec", "{1, 2}"),
        ("x: ! grad", "invalid-spec", "! grad"),
        ("x: &a ! grad", "invalid-spec", "&a ! grad"),
        ("x: !flag * grad", "invalid-yaml", "!"),
        ("x: !flag and grad", "invalid-spec", "!flag and grad"),
        ("x: >\n    grad # why\n    * 2", "syntax-error", "#"),
        ("x: grad\n  x: grad", "duplicate-key", "x"),
        ("x: grad\n  y, x: f(grad)", "duplicate-formula", "x"),
        ("x, z: f(grad)", "unknown-key", "z"),
        ("x, result: f(grad)", "unknown-key", "result"),
        ("n: grad", "non-tensor-formula", "n"),
        (
            "output_differentiability: [true, true]",
            "output-differentiability-length",
            "[true, true]",
        ),
        ("dispatch: {AutogradCpu: {}}", "unknown-key", "AutogradCpu"),
        ("let: {x: grad}", "duplicate-key", "x"),
        ("let: {a b: grad}", "invalid-spec", "a b"),
        ("hidden: other", "unknown-key", "other"),
        ("contiguous: n", "unknown-key", "n"),
        ("autocast: int8", "invalid-spec", "int8"),
        ("dtypes: [float32, int8]", "invalid-spec", "int8"),
        ("dtypes: []", "invalid-spec", "dtypes"),
        ("domain: {z: x.abs()}", "unknown-key", "z"),
        ("domain: x.abs()", "invalid-spec", "x.abs()"),
        ("complex: maybe", "invalid-spec", "maybe"),
        ("samples: {z: 1}", "unknown-key", "z"),
        ("[a]: grad", "invalid-spec", "[a]"),
    ],
)
def test_a_mistake_in_an_entry_is_reported_once(lines, rule, place):
    finding = only_finding(f"{HEAD}  {lines}\n".encode())
    assert (finding.rule, finding.op, spelling(finding.span)) == (rule, "f", place)


def test_a_formula_that_a_comment_cuts_short_says_so():
    finding = only_finding(HEAD + '  x: not_implemented("see #12")\n')
    assert "YAML ends a value at ` #`" in finding.help


@pytest.mark.parametrize(
    "line",
    [
        "include: ../secret.h",
        "include: /etc/passwd",
        'include: "a.h\\n#define x"',
        "include: 'a.h\"'",
        "include: 'a.h>'",
        "cpp: f(); g",
        "python: os:system('x')",
        "python: my.class:f",
        "python: my:f²",
        "op: no_namespace",
    ],
)
def test_a_helper_names_only_names(line):
    finding = only_finding(f"helpers:\n- name: f() -> ()\n  {line}\n".encode())
    assert (finding.rule, finding.line) == ("invalid-spec", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# only a comment\n---\n", "the file is empty"),
        ("hello", "the file holds only text"),
        ("name: f(Tensor x) -> Tensor\nx: grad", "a lone entry"),
        ("- x: grad", "has no `name`"),
        ("- grad", "must be a mapping"),
        ("namespace: ../up", "not valid as a namespace"),
        ('namespace: "a\\n"', "not valid as a namespace"),
        ("helpers: {name: f() -> ()}", "has no source"),
        ("helpers: {name: f() -> (), body: '1', op: a::b}", "more than one source"),
    ],
)
def test_a_file_that_is_no_spec(text, message):
    assert message in only_finding(text).message


def test_another_dialect():
    text = "backward:\n- {name: f() -> (), version: [1, 2]}\n"
    assert "--entries-key" in only_finding(text).help
    spec = read(text, entries_key="backward", extra_keys=["version"])
    assert (spec.is_library_form, spec.diagnostics) == (False, ())
    assert spec.ops[0].extras == (("version", "['1', '2']"),)


def test_a_bare_list_in_a_helper_file_holds_helpers():
    spec = read("- {name: f() -> int, body: 1}", is_helper_file=True)
    assert ([helper.name for helper in spec.helpers], spec.ops) == (["f"], ())


def test_a_return_that_is_named_like_an_argument():
    schema = "f(Tensor x, Tensor y) -> (Tensor x, Tensor z)"
    formulas = {"x": "grad_x * x_return + grad_z * x", "x_return": "x_t * x_return"}
    assert rules(pytorch_form(schema, **formulas)) == []
    # A `let` of that name keeps its meaning, which here is no tensor.
    let = {"x_return": "y.dim()"}
    text = library_form(schema, let=let, x="(grad_x + grad_z).unsqueeze(x_return)")
    assert rules(text) == []


def test_yaml_s_own_infinity_and_nan():
    text = """
        - name: f(Tensor x, float p) -> Tensor
          samples: [{x: [.inf, -.inf, +.Inf, .nan, .NaN], p: -.INF}]
    """
    assert lint(text) == []
    (_, items), (_, last) = resolve(text).spec.ops[0].samples[0].arguments
    trees = [item.tree for item in (*items, last)]
    numbers = [repr(getattr(tree, "operand", tree).value) for tree in trees]
    assert numbers == ["inf", "inf", "inf", "nan", "nan", "inf"]
    assert [tree.operator for tree in (trees[1], trees[5])] == ["-", "-"]


def test_a_file_from_before_schemas_had_returns_gets_one_error():
    entries = [f"- name: f{at}(Tensor self)\n  self: grad\n" for at in range(300)]
    (finding,) = lint("".join(entries))
    assert (finding.rule, finding.line) == ("invalid-schema", 1)
    assert "from before PyTorch's schemas named their returns" in finding.message
    assert [finding.line for finding in lint("".join(entries[:2]))] == [1, 3]
