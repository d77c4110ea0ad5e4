import random

import pytest
import torch
import yaml

from derivgen.diagnostics import TextError
from derivgen.ir import types
from derivgen.ir.schema import _SchemaParser, parse_schema


@pytest.fixture(scope="module")
def native_schemas(pytorch_derivatives):
    path = pytorch_derivatives.parents[1] / "ATen/native/native_functions.yaml"
    return [entry["func"] for entry in yaml.load(path.read_bytes(), yaml.CSafeLoader)]


def test_every_native_function_prints_back_to_its_text(native_schemas):
    assert len(native_schemas) > 2500
    assert [text for text in native_schemas if str(parse_schema(text)) != text] == []


def test_parsing_by_parts_agrees_with_parsing_the_whole(native_schemas):
    def outcome(parse, text):
        try:
            return parse(text)
        except TextError as error:
            return error.message, error.start

    generator = random.Random(0)
    slips = [*" ,*()[]{}<>=!?\"'", "", ", ", ", *, ", ") -> ", "Tensor self"]
    texts = ['f(int[] a=[]", int b) -> ()', 'f(str a="x, int b=") -> ()']
    for text in native_schemas * 4:
        at = generator.randrange(len(text))
        end = at + generator.randrange(3)
        texts.append(text[:at] + generator.choice(slips) + text[end:])
    for text in texts:
        whole = outcome(lambda text: _SchemaParser(text).schema(), text)
        assert outcome(parse_schema, text) == whole, text


def test_torch_reads_each_schema_the_same_way(native_schemas):
    for text in [*native_schemas, "fill(Tensor! out, Tensor!? bias) -> ()"]:
        ours = parse_schema(text)
        theirs = torch._C.parse_schema(str(ours))
        assert [
            (item.name, item.is_keyword_only, item.is_mutated, item.default is not None)
            for item in (*ours.arguments, *ours.returns)
        ] == [
            (item.name, item.kwarg_only, item.is_write, item.has_default_value())
            for item in (*theirs.arguments, *theirs.returns)
        ], text


def test_the_parts_of_a_schema():
    schema = parse_schema(
        "lib::f.out(Tensor?[] a, int[2]? b=[0, 1], *, str c='x, y)', Tensor(a!) out)"
        " -> (Tensor(a!) values, SymInt)"
    )
    assert (schema.namespace, schema.full_name) == ("lib", "f.out")
    a, b, c, out = schema.arguments
    assert a.type == types.list_of(types.OPTIONAL_TENSOR)
    assert (b.type, b.default) == (
        types.optional(types.list_of(types.INT, 2)),
        "[0, 1]",
    )
    assert (b.is_keyword_only, c.is_keyword_only, c.default) == (False, True, "'x, y)'")
    assert schema.aliased_by(schema.returns[0]) is out
    assert schema.aliased_by(schema.returns[1]) is None


def test_spacing_and_a_trailing_comma_mean_nothing():
    loose = parse_schema(" f ( Tensor  x ,\n * , int n = 1, )->( Tensor y , ) ")
    assert str(loose) == "f(Tensor x, *, int n=1) -> Tensor y"


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("f", "a name and its arguments", "f"),
        ("add(self, other)", "this signature has no types: `self`", "self, other)"),
        ("f(x: Tensor) -> Tensor", "type before the name, as in `Tensor x`", "x: "),
        ("f(Tensor) -> Tensor", "needs both a type and a name", "Tensor)"),
        ("f(Tensor x Tensor y) -> Tensor", "expected `,` or `)`", "Tensor y"),
        ("f(Tensor x,, int n) -> Tensor", "expected a type", ", int"),
        ("f(*, int a, *, int b) -> ()", "expected a type", "*, int b"),
        ("f(Tensor x)", "`->` and the returns, found the end", ""),
        ("f(Tensor x) -> (Tensor", "expected `,` or `)`", ""),
        ("f(Tensor x) -> Tensor, Tensor", "several returns need parentheses", ", "),
        ("f(Tensor x) -> int n=1", "cannot have a default", "1"),
        ("f(Tensor x) -> Tensor y z", "expected the end of the schema", "z"),
        ("f(list dims) -> ()", "has no type `list`", "list"),
        ("f(Optional[Tensor] x) -> ()", "has no type `Optional`", "Optional"),
        ("f() -> optional Tensor", "has no type `optional`", "optional"),
        ("f() -> tuple", "has no type `tuple`", "tuple"),
        ("f(Tensor x, int x) -> ()", "`x` is declared twice", "x) "),
    ],
)
def test_a_mistake_is_named_where_it_is(text, message, place):
    with pytest.raises(TextError) as caught:
        parse_schema(text)
    assert message in caught.value.message
    assert caught.value.rule == "invalid-schema"
    assert caught.value.start == text.rindex(place)
