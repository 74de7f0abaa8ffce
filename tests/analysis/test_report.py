"""`flowfs report` and `flowfs diff`, on real runs and on traces made to a plan."""
import json
import math
import os
import re
from collections import defaultdict

import pytest

from harness import KIB, MIB, ROOT, system
from harness.plans import kinds, planned, transfers


def assert_agrees_with_the_records(report, trace):
    by_op = defaultdict(list)
    for record in trace.select("op"):
        by_op[record["op"]].append(record)
    assert set(report["ops"]) == set(by_op)
    for op, records in by_op.items():
        figures, durations = report["ops"][op], sorted(record["dur_ns"] for record in records)
        assert figures["count"] == len(records)
        assert figures["errors"] == sum(record["ret"] < 0 for record in records)
        assert figures["bytes"] == (trace.bytes_moved(op) if op in ("read", "write") else 0)
        assert figures["max_ns"] == durations[-1]
        for percent in 50, 99:
            exact = durations[math.ceil(len(durations) * percent / 100) - 1]
            assert figures[f"p{percent}_ns"] == pytest.approx(exact, rel=0.01)
    assert sum(report["timeline"]["write"]) == pytest.approx(trace.bytes_moved("write"), abs=300)
    for rank in report["ranks"]:
        assert rank["bytes_written"] == trace.bytes_moved("write", rank=rank["rank"])


@pytest.mark.parametrize("command", [
    pytest.param("ior -F -w -r -t 1m -b 16m -o {}/f", marks=system.needs("ior")),
    pytest.param("mdtest -n 200 -w 100 -e 100 -d {}", marks=system.needs("mdtest")),
    "fio --name=j --directory={} --rw=randrw --size=2m --bs=4k --create_only=0 --fallocate=none",
])
def test_figures_equal_those_computed_from_the_records(flowfs, store, report, command):
    words = command.format(store).split()
    run = flowfs.run(store, words if words[0] == "fio" else system.mpirun(2, *words))
    result = report(run.trace_path)
    assert_agrees_with_the_records(result, run.trace)
    assert result["errors"] == result["timeouts"] == result["unfinished"] == []
    assert "Operation" in run.stderr and "No timeouts" in run.stderr


def test_a_timeout_comes_first_with_its_fate(flowfs, report):
    sample = ROOT / "tests/data/trace-v1.jsonl"
    result = report(sample)
    timeout, = result["timeouts"]
    assert (timeout["op"], timeout["rank"], timeout["late_ret"]) == ("write", 3, 64 * KIB)
    assert result["unfinished"] == [] and kinds(result) == ["stall"]
    assert [(e["op"], e["error"]) for e in result["errors"]] == [("write", "ETIMEDOUT")]
    assert "Timeouts: 1\n  - write /run1/g.3, offset 0" in flowfs("report", sample).stdout


@pytest.mark.parametrize("dropped", [["late"], ["late", "timeout", "op"]])
def test_a_call_that_never_returned_is_unfinished(sandbox, report, dropped):
    records = [json.loads(line) for line in open(ROOT / "tests/data/trace-v1.jsonl")]
    flow = next(record["flow"] for record in records if record["type"] == "late")
    (sandbox.path / "t").write_text("".join(
        json.dumps(r) + "\n" for r in records if r.get("flow") != flow or r["type"] not in dropped))
    assert [record["flow"] for record in report("t")["unfinished"]] == [flow]


def test_names_stay_text_and_fit_the_terminal(flowfs, store, report):
    names = [b"\x1b[31mred\x07", b"bad\xff", b"line\nbreak", b"x" * 250]
    m = flowfs.mount(store)
    for name in names:
        (m / os.fsdecode(name)).write_text("x")
    m.unmount()
    text = flowfs("report", m.trace_path).stdout
    assert all(line.isprintable() and len(line) <= 80 for line in text.split("\n"))
    listed = {bytes.fromhex(file["path_hex"]) if "path_hex" in file else file["path"].encode()
              for file in report(m.trace_path)["files"]}
    assert listed >= {b"/" + name for name in names}


def test_marks_break_a_run_into_phases(flowfs, mount, report, sandbox):
    m = mount()
    for name, size in ("small", 10), ("large", 1000):
        flowfs("mark", m.path, name)
        flowfs("mark", m.path, name)
        (m / name).write_bytes(bytes(size))
    m.unmount()
    phases = report(m.trace_path)["phases"]
    assert [(p["name"], p["bytes_written"]) for p in phases] == [("small", 10), ("large", 1000)]
    assert re.search(r"Phases .* per second\n  small .*/s +\d+ \w+\n  large ", flowfs(
        "report", m.trace_path).stdout)


def test_diff_is_a_gate(flowfs, sandbox):
    def run(name, write_ns, create_ns, size=MIB):
        return planned(sandbox.path / name, [dict(op="create", dur_ns=create_ns), *transfers(
            range(0, 100 * MIB, size), size, dur_ns=write_ns)])

    base, slower = run("base", 10**6, 10**4), run("slower", 13 * 10**5, 10**4)
    diff = json.loads(flowfs("diff", "--json", "--fail-above", "20", base, slower, status=1).stdout)
    assert diff["regressions"] == ["write"]
    assert diff["ops"]["write"]["change_percent"] == pytest.approx(30)
    assert "+30%" in flowfs("diff", base, slower).stdout
    flowfs("diff", "--fail-above", "40%", base, slower)
    flowfs("diff", "--fail-above", "20", slower, base)
    flowfs("diff", "--fail-above", "20", base, run("noise", 10**6, 10**5))
    flowfs("diff", "--fail-above", "20", base, run("larger", 2 * 10**6, 10**4, 2 * MIB))
    assert "percentage" in flowfs("diff", "--fail-above", "x", base, base, status=2).stderr
    assert "no requests" in flowfs("diff", base, planned(sandbox.path / "e", []), status=1).stderr
