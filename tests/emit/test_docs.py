"""The examples of the pages about nodes and kernels are true."""

import doctest
import re
import sys

import pytest

import derivgen
from tests.support.libraries import ROOT


@pytest.mark.parametrize("page", ["nodes", "kernels"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"(?s)(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", text)
    assert len(blocks) == text.count("```") // 2
    for name, language, code in blocks:
        if language == "pycon":
            examples = doctest.DocTestParser().get_doctest(code, {}, page, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert runner.run(examples).failed == 0
            # The next page has a `generated` of its own.
            del sys.modules["generated"], sys.modules["generated.python"]
            continue
        path = tmp_path / (name or "other.yaml")
        path.write_text(code)
        if language == "yaml":
            namespace = None if "namespace:" in code else "aten"
            assert derivgen.generate(path, namespace=namespace, targets="python") == []
