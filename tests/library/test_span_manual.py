"""The examples of docs/spans.md, as they stand there."""
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.library import around, stacks
from harness.trace import Trace

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/spans.md").read_text(), re.S | re.M)
SETUP, *SCRIPTS = [text for language, text in BLOCKS if language == "sh"]
BY_TRACE = {re.search(r"--trace (\w+)", script)[1]: script for script in SCRIPTS}

# By trace: the examples to run before it, a program that it needs, and a request with its spans.
EXAMPLES = {
    "job": (["c"], "cc", "write", ["stage-in"]),
    "cpp": (["c"], "c++", "read", ["fetch"]),
    "fortran": ([], "gfortran", "write", ["dump"]),
    "rust": ([], "rustc", "write", ["save"]),
    "python": ([], "python3", "read", ["epoch", "load"]),
    "functions": ([], "cc", "write", ["main", "write_table", "write_row"]),
}


def follow(*names):
    for language, text in BLOCKS:
        if language != "sh":
            Path(text.split()[1]).write_text(text)
    return system.run("bash", "-ec", "".join([SETUP, *(BY_TRACE[name] for name in names)]))


def test_no_example_is_left_out():
    assert len(SCRIPTS) == len(BY_TRACE) and set(BY_TRACE) == {*EXAMPLES, "c", "late"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(flowfs, name):
    before, program, op, spans = EXAMPLES[name]
    if program == "rustc" and not shutil.which(program):
        pytest.skip("rustc is not on PATH")
    system.require(program)
    follow(*before, name)
    trace = Trace(Path(f"{name}.jsonl"))
    assert around(trace, trace.ops(op)[0]) == spans
    if name == "job":
        assert stacks(trace).count("compute/simulation/checkpoint") == 3
        assert Trace(Path("c.jsonl")).one("span", int_step=2, text_file="data/state", comp="io")
    if name == "cpp":
        assert sorted(around(trace, link) for link in trace.select("link", id=7)) == [
            ["fetch"], ["plan"]]


def test_the_deadline(flowfs):
    result = follow("late")
    assert result.stdout == "status 124\n"
    assert "operation 'connect_to_server' timed out after 200 ms" in result.stderr
