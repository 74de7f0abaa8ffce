"""Requests and spans that get no record of their own, through real mounts and the shortcut."""
import json
import os
import signal
import struct
from pathlib import Path

import pytest

from harness import KIB, MIB, ROOT, system
from harness.faults import guardian_of, proceed, read_until, wait_for_exit
from harness.layers import built, launched
from harness.shortcut import compiled
from harness.trace import Trace

QUICK = "--min-duration", "30s"
either_way = pytest.mark.parametrize("way", [(), ("--shortcut",)], ids=["mount", "shortcut"])


def dd(path, count, size=4 * KIB):
    return f"dd if=/dev/zero of={path} bs={size} count={count} 2>/dev/null"


@either_way
def test_totals_are_exact_and_only_what_is_slow_has_a_record(flowfs, store, report, way):
    script = (f"{dd(store / 'a', 500)}; flowfs mark {store} second; "
              f"{dd(store / 'b', 3, MIB // 2)}; cat {store}/missing; mkdir {store}/slow")
    run = flowfs.run(store, ["sh", "-c", script], *way, "--min-duration", "1s",
                     "--inject", "op=mkdir,delay=1s")
    assert [r["op"] for r in run.trace.select("op")] == ["mkdir"]
    found = report(run.trace_path)
    writes = found["ops"]["write"]
    assert (writes["count"], writes["bytes"]) == (503, 500 * 4096 + 3 * MIB // 2)
    assert found["partial"] == []
    assert 0 < writes["p50_ns"] <= writes["p99_ns"] <= writes["max_ns"] and writes["bytes_per_s"]
    assert [phase["ops"]["write"]["count"] for phase in found["phases"]] == [500, 3]
    assert found["access"]["write"]["sizes"] == [dict(up_to=4096, count=500),
                                                 dict(up_to=MIB // 2, count=3)]
    assert [name["name"] for name in found["failed_lookups"]["by_name"]] == ["missing"]
    assert {c["comm"]: c["bytes_written"] for c in found["commands"]}["dd"] == writes["bytes"]
    assert sum(found["timeline"]["write"]) == pytest.approx(writes["bytes"], abs=256)
    assert "Summed: " in run.stderr and "reread_bytes" not in found
    assert f"Whole and consistent: {found['requests']} " in flowfs("check", run.trace_path).stdout
    flowfs("diff", "--fail-above", "1", run.trace_path, run.trace_path)

    part = report("--path", "b", run.trace_path)
    assert part["ops"]["write"]["count"] == 3 and "p50_ns" not in part["ops"]["write"]
    assert "write_bytes_per_s" not in part and "no percentiles" in part["summed"]["text"]


def test_many_files_and_processes_are_folded(flowfs, store, report):
    script = f"""cd {store}; mkdir d; for n in {{1..300}}; do (: >d/$n.x; : >d/$n); done
        {dd('big', 2000)}; touch d/x{{1..3000}}"""
    run = flowfs.run(store, ["bash", "-ec", script], "--shortcut", *QUICK)
    found = report("--sort", "bytes", run.trace_path)
    assert found["ops"]["create"]["count"] == 3601 and found["summed"]["folded"]
    assert (found["files"][0]["path"], found["files"][0]["bytes_written"]) == ("/big", 2000 * 4096)
    assert sum(command["requests"] for command in found["commands"]) == found["requests"]
    assert len(run.trace.records) < 1500 and "at least" in run.stderr


def test_what_a_full_buffer_drops_is_summed(flowfs, sandbox, store, report):
    os.mkfifo("fifo")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        run = sandbox.spawn("flowfs", "run", "--shortcut", "--trace", "fifo",
                            "--buffer-size", "64K",
                            store, "--", "sh", "-c", f"{dd(store / 'f', 20000, 1)}; echo done")
        read_until(run.stdout, "done")
        read_until(run.stderr, "is full")
        os.set_blocking(fifo.fileno(), True)
        Path("trace").write_bytes(fifo.read())
    run.communicate()
    found = report("trace")
    assert Trace(Path("trace"), drops=True).footer["dropped"] == found["summed"]["requests"] > 0
    assert (found["ops"]["write"]["count"], found["bytes_written"]) == (20000, 20000)
    assert ["totals hold" in sentence for sentence in found["partial"]] == [True]


def test_a_trace_that_lost_sums_or_spreads_is_not_taken_for_whole(flowfs, sandbox, store, report):
    run = flowfs.run(store, ["sh", "-c", dd(store / "a", 50)], *QUICK)

    def without(text):
        lines = run.trace_path.read_text().splitlines(keepends=True)
        (sandbox.path / "rest.jsonl").write_text("".join(x for x in lines if text not in x))
        return report(sandbox.path / "rest.jsonl")

    assert any("50 " in line for line in without('"sum","op":"write"')["partial"])
    writes = without('"spread"')["ops"]["write"]
    assert writes["count"] == 50 and "p50_ns" not in writes


def test_each_piece_of_a_rotated_trace_counts_its_own_sums(flowfs, sandbox, store, report):
    script = (f"for i in $(seq 12); do {dd(store / 'a', 20)}; for j in $(seq 20); do "
              f"flowfs mark {store} $i-$j-{'x' * 200}; done; done")
    run = flowfs.start(store, ["sh", "-c", script], *QUICK, "--shortcut", "--rotate", "64K")
    run.finish()
    pieces = list(sandbox.path.glob(run.trace_path.stem + ".*.jsonl"))
    found = report(*pieces)
    assert len(pieces) > 1 and (found["ops"]["write"]["count"], found["partial"]) == (240, [])


WRITER = """
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
print("ready", flush=True)
for line in sys.stdin:
    for _ in range(100):
        os.write(fd, b"x")
    print("done", flush=True)
"""


@pytest.mark.parametrize("hours", [0, 10])
def test_a_killed_daemon_leaves_all_but_its_last_seconds(flowfs, sandbox, store, report, hours):
    """An old one's stretches last for minutes, so it keeps their sums beside the trace."""
    library = compiled(sandbox.path / "clock.so", "-shared", "-fPIC",
                       ROOT / "tests/harness/fast_clock.c")
    clock = sandbox.path / "clock"
    clock.write_bytes(bytes(8))
    run = flowfs.through("env", f"LD_PRELOAD={library}", f"FAST_CLOCK={clock}").start(
        store, ["env", "-u", "LD_PRELOAD", *system.python(WRITER, store / "f")],
        "--min-duration", "1000h", "--timeout", "0", "--slow", "0", "--namespace", "private")
    latest = Path(f"{run.trace_path}.latest")

    def write_at(seconds, then, total):
        with open(clock, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), struct.pack("q", seconds * 10**9), 0)
            proceed(run.process)
            read_until(run.process.stdout, "done")
            os.pwrite(file.fileno(), struct.pack("q", then * 10**9), 0)
        system.wait_until(lambda: report(run.trace_path)["bytes_written"] == total, "the sums")

    read_until(run.process.stdout, "ready")
    write_at(0, 5, 100)
    for turn in 1, 2:
        start = 10 + hours * 3600 * turn + 10 * turn
        write_at(start, start + 5, 100 + 100 * turn)
    assert latest.exists() == bool(hours)
    daemon = Trace(run.trace_path, live=True).header["pid"]
    for pid in guardian_of(daemon), daemon:
        os.kill(pid, signal.SIGKILL)
    run.finish(status=None)
    wait_for_exit(daemon)
    for found in report(run.trace_path), report(sandbox.path):
        assert found["ops"]["write"]["count"] == 300 and found["partial_kinds"] == ["time"]


@pytest.mark.parametrize("way", ["--shortcut", "--libraries=all"])
def test_library_calls_are_summed(flowfs, workspace, store, report, way):
    job = launched("openmpi", 2, built(workspace, "datasets.c"), store / "f")
    run = flowfs.run(store, job, way, *QUICK)
    found = report(run.trace_path)
    assert not run.trace.select("span")
    assert {each["name"]: (each["calls"], each["collective"], each["bytes_written"],
                           each["below"]["call_bytes"]) for each in found["datasets"]} == {
        "/fields/alone": (1000, 0, 512000, 512000), "/fields/together": (4, 4, 512000, 1024000)}
    assert (found["findings"][0]["kind"], found["findings"][0]["name"]) == (
        "independent_io", "/fields/alone")


def test_the_absent_rank_is_named_among_sums(flowfs, workspace, store, report):
    job = launched("openmpi", 4, built(workspace, "absent.c"), store / "f", 2)
    run = flowfs.run(store, job, "--shortcut", "--timeout", "library=1s", *QUICK, status=124)
    first = report(run.trace_path)["findings"][0]
    assert (first["kind"], first["rank"]) == ("absent_rank", 2)


@either_way
def test_a_span_holds_what_was_summed_within_it(flowfs, store, report, way):
    inner = f"flowfs span inner -- {dd(store / 'f', 50)}"
    script = f"flowfs span outer -- sh -c '{inner}; {inner}; sleep 1'"
    run = flowfs.run(store, ["sh", "-c", script], *way, "--min-duration", "1s")
    assert {span["name"]: (span["count"], span["bytes_written"])
            for span in report(run.trace_path)["spans"]} == {"outer": (1, 409600),
                                                             "inner": (2, 409600)}
    assert "outer" in [span["name"] for span in run.trace.select("span")]


def test_a_span_holds_the_sums_that_the_daemon_takes_after_its_end(flowfs, store, report):
    """The daemon is stopped meanwhile, so it finds all the queues full at once."""
    inner = f"flowfs span inner -- sh -c 'echo ready; read x; {dd(store / 'f', 50)}'"
    run = flowfs.start(store, ["sh", "-c", f"flowfs span outer -- {inner}; echo done"],
                       "--shortcut", *QUICK)
    read_until(run.process.stdout, "ready")
    daemon = system.wait_until(lambda: Trace(run.trace_path, live=True).select("header"),
                               "the header")[0]["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        proceed(run.process)
        read_until(run.process.stdout, "done")
    finally:
        os.kill(daemon, signal.SIGCONT)
    run.finish()
    assert {span["name"]: span["bytes_written"] for span in report(run.trace_path)["spans"]} == {
        "outer": 204800, "inner": 204800}


def test_damaged_sums_cost_only_themselves(flowfs, store, report):
    run = flowfs.run(store, ["sh", "-c", dd(store / "f", 10)], "--shortcut", *QUICK)
    damaged = [record | {key: value} for record in run.trace.select("sum", op="write")
               + run.trace.select("spread", op="write") for key in [*record.keys() - {"type"}]
               for value in (None, -1, 2**63 - 1, "x", [2**62] * 9, [-1] * 5)]
    run.trace_path.write_text("".join(json.dumps(record) + "\n"
                                      for record in run.trace.records + damaged))
    assert report(run.trace_path)["files"][0]["path"] == "/f"
    flowfs("report", "--html", "page.html", run.trace_path)
