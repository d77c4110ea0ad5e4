"""Schemas as the dispatcher's own parser takes them."""

import keyword

import pytest
import torch

from derivgen.emit.declarations import schema_text
from derivgen.ir.schema import parse_schema


def registered(text):
    return torch._C.parse_schema(schema_text(parse_schema(text)))


@pytest.mark.parametrize("word", [*keyword.kwlist, "Ellipsis", "NoneType"])
def test_any_word_may_name_an_argument_or_a_return(word):
    schema = registered(f"f(Tensor {word}, int {word}_) -> (Tensor {word}__, Tensor b)")
    names = [item.name for item in (*schema.arguments, *schema.returns)]
    assert len(set(names)) == 4
    assert names[1:] == [f"{word}_", f"{word}__", "b"]
    assert (
        registered(f"f() -> (Tensor {word}, Tensor b)").returns[0].name.startswith(word)
    )


def test_a_default_before_a_required_argument_is_dropped():
    schema = registered("f(float low=1, int count, int step=2, *, int key) -> ()")
    assert [item.default_value for item in schema.arguments] == [None, None, 2, None]
