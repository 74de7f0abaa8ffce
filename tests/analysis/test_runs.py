"""A trace says what ran and how it ended, and a set's traces are sorted into runs."""
import json
import os
import signal

import pytest

from harness import ROOT, system
from harness.plans import EPOCH_US

WAYS = pytest.mark.parametrize("way", [(), ("--shortcut",)], ids=["mount", "shortcut"])


def flat(text):
    return " ".join(text.split())


@WAYS
@pytest.mark.parametrize("end, status, words", [
    ("true", 0, "ended with status 0"), ("exit 3", 3, "ended with status 3"),
    ("kill -KILL $$", 137, "was killed by SIGKILL (status 137)")])
def test_the_command_its_label_and_its_end(flowfs, store, report, way, end, status, words):
    command = ["sh", "-c", f'echo a >"$0"/f; {end}', str(store)]
    run = flowfs.run(store, command, *way, "--label", "größe 4", status=status)
    assert (run.trace.header["command"], run.trace.header["label"]) == (command, "größe 4")
    assert run.trace.footer["status"] == status

    result = report(run.trace_path)
    [row] = result["runs"]
    assert (row["command"], row["label"], row["status"]) == (command, "größe 4", status)
    assert (row["start_us"], row["end_us"]) == (run.trace.header["ts_us"],
                                                run.trace.footer["ts_us"])
    assert row["bytes_written"] == 2 and row["failed"] == bool(status) and not result["partial"]
    assert row["write_bytes_per_s"] == result["write_bytes_per_s"] > 0
    text = flat(flowfs("report", run.trace_path).stdout)
    assert "größe 4: sh -c 'echo" in text and words in text
    assert text.startswith("Failed: " if status else "No timeouts")
    assert ("Findings: none." in text) == ("No timeouts" in run.stderr) == (status == 0)
    assert ("Failed: " in run.stderr) == bool(status)


@WAYS
@pytest.mark.parametrize("action", ["fail", "abort"])
def test_a_missed_deadline_is_the_status(flowfs, store, way, action):
    run = flowfs.run(store, ["sh", "-c", 'mkdir "$0"/d; true', store], *way, "--on-timeout",
                     "abort" if way else action, "--timeout", "mkdir=100ms", "--inject",
                     "op=mkdir,hang", status=124)
    assert run.trace.footer["status"] == 124


@WAYS
def test_a_killed_launcher_leaves_no_clean_trace(flowfs, store, report, way):
    run = flowfs.start(store, ["sh", "-c", 'echo a >"$0"/f; echo $$; exec sleep 60', store], *way)
    pid = int(run.process.stdout.readline())
    run.process.kill()
    os.kill(pid, signal.SIGKILL)
    system.wait_until(lambda: '"footer"' in run.trace_path.read_text(), "the footer")
    result = report(run.trace_path)
    assert (result["runs"][0]["status"], result["runs"][0]["failed"]) == (None, True)
    assert result["partial"] and "No timeouts" not in flowfs("report", run.trace_path).stdout


@WAYS
@pytest.mark.parametrize("failing, status", [(9, 0), (0, 5), (2, 5)])
def test_a_run_before_each_rank(flowfs, store, report, way, failing, status):
    script = f'r=$OMPI_COMM_WORLD_RANK; echo a >"$0"/f$r; exit $((5 * (r == {failing})))'
    system.run(*system.mpirun(3, "sh", "-c", '"$@"; true', "-", "flowfs", "run", *way, "--trace",
                              "traces/", store, "--", "sh", "-c", script, store))
    result = report("traces")
    [row] = result["runs"]
    assert (row["command"][0], row["status"], row["bytes_written"]) == ("sh", status, 6)
    assert result["partial"] == []


def test_odd_and_long_commands(flowfs, store, report):
    words = ["ls", store, os.fsdecode(b"\xff\x1b[2J"), "it's", *["x" * 1000] * 1200]
    run = flowfs.run(store, words, "--label", "a\nb\x1b[2J", status=2)
    [row] = report(run.trace_path)["runs"]
    assert row["command"][2:4] == ["\\xff\\x1b[2J", "it's"] and row["command"][-1] == "..."
    assert "'it'\\''s'" in row["command_text"]
    for more in (), ("--all",):
        text = flowfs("report", *more, run.trace_path).stdout
        assert "status 2" in flat(text)
        assert all(len(line) <= 80 and line.isprintable() for line in text.split("\n"))
    for label in "", "x" * 257:
        assert "1 to 256" in flowfs("run", "--label", label, store, "--", "true", status=125).stderr


def test_each_run_has_its_own_figures(flowfs, sandbox, store, report):
    for count in 1, 2, 3:
        flowfs("run", "--trace", "traces/", "--label", count, store, "--", "dd", "if=/dev/zero",
               f"of={store}/f", "bs=1k", f"count={count}")
    files = sorted((sandbox.path / "traces").iterdir(), reverse=True)
    (sandbox.path / "joined").write_bytes(b"".join(file.read_bytes() for file in files))
    rows = report("traces")["runs"]
    assert [(row["label"], row["bytes_written"]) for row in rows] == [
        ("1", 1024), ("2", 2048), ("3", 3072)]
    assert report("joined")["runs"] == rows
    assert [row["bytes_written"] for row in report("--op", "meta", "traces")["runs"]] == [0] * 3
    assert "3 runs together" in flowfs("report", "traces").stdout


def test_a_mount_and_an_older_trace_have_no_command(flowfs, mount, report):
    m = mount("--label", "by hand")
    (m / "f").write_text("x")
    assert "status" not in m.unmount().footer
    for path, label in (m.trace_path, "by hand"), (ROOT / "tests/data/trace-v1.jsonl", ""):
        [row] = report(path)["runs"]
        assert (row["command"], row["label"], row["status"], row["failed"]) == (
            [], label, None, False)


def node(host, at, ranks=(), world=4, status=0, command="ior", **header):
    """One host's trace of ten seconds, in which each rank writes a byte."""
    records = [dict(type="header", format="flowfs", version=1, pid=900 + int(at),
                    command=[command], **header)]
    for rank in ranks:
        records += [dict(type="process", pid=50 + rank, comm="ior", rank=rank, world_size=world),
                    dict(type="op", op="write", flow=1 + rank, pid=50 + rank, rank=rank, ret=1)]
    records = [dict(record, ts_us=EPOCH_US + int(at * 1e6)) for record in records]
    if status is not None:
        records.append(dict(type="footer", ts_us=EPOCH_US + int((at + 10) * 1e6), status=status))
    return [dict(record, host=host) for record in records]


LOW, HIGH = (0, 1), (2, 3)
SETS = {  # the traces, and each run's hosts, bytes and status
    "hosts": ([node("a", 0, LOW), node("b", 1, HIGH), node("idle", 1)], [(3, 4, 0)]),
    "one-host-failed": ([node("a", 0, LOW), node("b", 0, HIGH, status=137)], [(2, 4, 137)]),
    "one-host-cut-off": ([node("a", 0, LOW, status=None), node("b", 1, HIGH)], [(2, 4, None)]),
    "repeated": ([node(host, at, ranks) for at in (0, 11) for host, ranks in
                  (("a", LOW), ("b", HIGH))], [(2, 4, 0)] * 2),
    "wrong-clock": ([node("a", 0, LOW), node("a", 11, LOW), node("b", 100, HIGH),
                     node("b", 111, HIGH, status=1)], [(2, 4, 0), (2, 4, 1)]),
    "late-rank": ([node("a", 0, LOW), node("a", 15, HIGH)], [(1, 4, 0)]),
    "own-words": ([node("a", 0, LOW), node("b", 0, HIGH, command="other")], [(2, 4, 0)]),
    "array": ([node("a", 0, job="1"), node("b", 0, job="2")], [(1, 0, 0)] * 2),
    "steps": ([node("a", 0, job="1", step="0"), node("b", 0, job="1", step="1"),
               node("c", 50, job="1", step="1")], [(1, 0, 0), (2, 0, 0)]),
    "side-by-side": ([node("a", 0, LOW, 2), node("b", 1, LOW, 2)], [(1, 2, 0)] * 2),
}


@pytest.mark.parametrize("name", SETS)
def test_traces_are_sorted_into_runs(sandbox, report, name):
    traces, expected = SETS[name]
    directory = sandbox.mkdir("traces")
    for number, records in enumerate(reversed(traces)):
        (directory / f"{number}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    assert [(row["hosts"], row["bytes_written"], row["status"])
            for row in report(directory)["runs"]] == expected
