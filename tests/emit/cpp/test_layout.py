import pytest

from derivgen.emit.cpp.layout import Marks, wrapped

LONG = "a_rather_long_name_for_a_tensor"


@pytest.mark.parametrize(
    "line",
    [
        f"  result = {' + '.join([f'{LONG}.sin() * other'] * 6)};",
        f"  call({', '.join([f'inner({LONG}, {LONG})'] * 4)});",
        f"  if ({' || '.join([LONG] * 5)}) {{",
    ],
)
def test_a_long_line_is_broken_and_keeps_its_code(line):
    lines = list(wrapped(line))
    assert max(map(len, lines)) <= 100
    assert "".join("".join(lines).split()) == "".join(line.split())


def test_a_string_is_never_broken():
    text = '"' + 'one, (two + \\" three), ' * 8 + '"'
    assert list(wrapped(f"fail({text});")) == ["fail(", f"    {text});"]


def test_marks_give_the_lines_after_wrapping():
    marks = Marks()
    long_line = f"call({', '.join([LONG] * 4)});"
    text, origins = marks.finish(
        f"{marks.of('first')}// one\n{long_line}\n  {marks.of('second')}\ntwo;"
    )
    lines = text.split("\n")
    assert [(lines[number - 1], span) for number, span in origins] == [
        ("// one", "first"),
        ("two;", "second"),
    ]
