"""Work on several cores. Each test has a process of its own, with no threads."""

import re
import subprocess
import sys

import derivgen
from tests.support.libraries import run_in_child


def test_results_keep_their_order_and_an_error_its_traceback():
    code = """
        import traceback
        from derivgen.forking import in_parallel

        print(in_parallel([lambda at=at: at * at for at in range(5)]), in_parallel([]))
        def broken():
            raise KeyError("second")
        try:
            in_parallel([int, broken, int])
        except KeyError as error:
            print(error, traceback.extract_tb(error.__traceback__)[-1].name)
    """
    assert run_in_child(code).stdout == "[0, 1, 4, 9, 16] []\n'second' broken\n"


def test_a_large_spec_gives_the_same_files_as_in_one_process(tmp_path):
    entry = "- name: op{0}(Tensor x) -> Tensor\n  forward: x.sin() * {0}\n"
    spec = tmp_path / "spec.yaml"
    ops = "".join(map(entry.format, range(2, 68)))
    spec.write_text(f"namespace: many\nderive: true\nops:\n{ops}")
    derivgen.generate(spec, tmp_path / "out")
    command = [sys.executable, "-m", "derivgen", "generate", spec, "-o", "out"]
    subprocess.run([*command, "--check"], cwd=tmp_path, check=True)
    subprocess.run([*command, "--depfile", "out.d"], cwd=tmp_path, check=True)
    inputs = (tmp_path / "out.d").read_text()
    assert "loops.cpp.jinja" in inputs and "_nodes.py.jinja" in inputs


def test_ops_that_share_regions_or_a_node_name_are_gathered_in_order(tmp_path):
    entry = (
        "- name: {}(Tensor x) -> Tensor\n  forward: x.sin() * x\n  shapes: {{x: [N]}}\n"
    )
    spec = tmp_path / "spec.yaml"
    ops = "".join(map(entry.format, ["wave", "_1d", "node_1d", "wave_derivatives"]))
    spec.write_text(f"namespace: few\nderive: true\nops:\n{ops}")
    derivgen.generate(spec, tmp_path / "out", targets="cpp")
    command = [sys.executable, "-m", "derivgen", "generate", spec, "-o", "out"]
    subprocess.run([*command, "--target=cpp", "--check"], cwd=tmp_path, check=True)
    text = (tmp_path / "out/cpp/few/nodes.cpp").read_text()
    for pattern in r"struct (\w+) final", r"extern const Region (\w+)":
        names = re.findall(pattern, text)
        assert len(set(names)) == len(names) >= 8
    assert "make<Node1DBackward0_>" in text
