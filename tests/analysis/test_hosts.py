"""The traces of many hosts as one run: clocks, missing ranks, mixed jobs, and threads."""
import json
import os
import random
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
START = 1_798_185_600_000_000
COMMANDS = [("report", "traces"), ("check", "traces"), ("diff", "traces", "traces"),
            ("export", "--format", "csv", "--output", "-", "traces")]


def node(number, ranks=None, world=12, job="81", ahead_us=0, longer_us=0, writes=8, **header):
    """A whole trace. Pids and flows are the same on every host."""
    ranks = list(range(4 * number, 4 * number + 4) if ranks is None else ranks)
    rng = random.Random(number)
    records = [dict(type="header", format="flowfs", version=1, pid=900, ts_us=0, **header)]
    records += [dict(type="process", ts_us=1, pid=50 + i, comm="ior", rank=rank, job=job,
                     world_size=world) for i, rank in enumerate(ranks)]
    writes = writes if ranks else 0
    records += [dict(type="op", op="write", flow=i + 1, ts_us=10 + i * 997 * (number + 1),
                     dur_ns=rng.randrange(1, 10**6), pid=50 + i % len(ranks),
                     tid=50 + i % len(ranks), rank=ranks[i % len(ranks)], path=f"/f{i % 3}",
                     offset=4096 * i, size=4096, ret=4096) for i in range(writes)]
    records += [dict(type="mark", ts_us=500, text="half"),
                dict(type="footer", ts_us=9_000_000 + longer_us, requests=writes, ops=writes)]
    return [dict(record, host=f"n{number}", ts_us=START + ahead_us + record["ts_us"])
            for record in records]


def visited(trace, **process):
    """The trace with one more process."""
    return [*trace[:2], dict(trace[1], pid=49, **process), *trace[2:]]


class Cluster:
    def __init__(self, binary, directory):
        self.binary = binary
        self.directory = directory

    def write(self, *traces, name="traces"):
        shutil.rmtree(self.directory / name, ignore_errors=True)
        (self.directory / name).mkdir()
        for i, records in enumerate(traces):
            (self.directory / name / f"{i}.jsonl").write_text(
                "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))

    def run(self, *arguments, status=0, **options):
        result = subprocess.run([self.binary, *arguments], cwd=self.directory, text=True,
                                capture_output=True, timeout=120, **options)
        assert result.returncode == status, result.stderr
        return result

    def report(self, *arguments, **options):
        return json.loads(self.run("report", "--json", "traces", *arguments, **options).stdout)


@pytest.fixture
def cluster(sandbox, binary):
    return Cluster(binary, sandbox.mkdir("hosts"))


@pytest.mark.parametrize("traces, text", [
    ([node(0), node(2)], "4 of 12 ranks of job 81 are missing (4-7): a whole host's trace"),
    ([node(0), node(1, [4, 6, 7]), node(2)], "is missing (5): either"),
    ([node(0, world=4), node(1, range(4), 4, "82")], "2 different jobs (81, 82)"),
    ([node(0), node(1, ahead_us=-2_500_000), node(2)], "--clock-offset n1=-2.500s"),
], ids=["host", "rank", "jobs", "clock"])
def test_every_command_warns(cluster, traces, text):
    cluster.write(*traces)
    for command in COMMANDS:
        assert text in cluster.run(*command).stderr


@pytest.mark.parametrize("traces", [
    [node(0), node(1), node(2)],
    [node(0), node(1, ahead_us=3_000_000, longer_us=-3_000_000), node(2, longer_us=5_000_000)],
    [node(0, [0]), node(1, []), node(2, [])],
    [node(0, [0]), node(1, [4]), node(2, [8])],
    [node(0, [1, 2], on_demand=True)],
    [node(0, [1, 2], settings_rotate="1MiB")],
    [node(0, [0], 4), node(1, []), *(node(i, world=8, ahead_us=10**7) for i in (0, 1))],
    [node(0, [0], 1), node(1, [0, 1], 2, ahead_us=10**7)],
    [visited(node(0, world=8), rank=0, world_size=2), node(1, world=8)],
    [visited(node(0, world=8), rank=1, job="80"), node(1, world=8)],
], ids=["whole", "late-and-slow", "one-writer", "leaders", "window", "piece",
        "idle-in-one-step", "steps-in-turn", "torchrun-under-srun", "another-job-looks-in"])
def test_no_false_alarm(cluster, traces):
    cluster.write(*traces)
    for filters in (), ("--rank", "1"), ("--host", "n0"), ("--from", "1ms"):
        assert cluster.report(*filters)["warnings"] == []


@pytest.mark.parametrize("command", [
    ("report", "--json", "traces"), ("report", "--json", "--to", "3ms", "traces"),
    ("report", "--json", "--flow", "2", "traces"), *COMMANDS[1:],
    ("export", "--format", "perfetto", "--output", "-", "traces")], ids=" ".join)
def test_offsets_undo_wrong_clocks(cluster, command):
    cluster.write(node(0), node(1), node(2))
    expected = cluster.run(*command).stdout
    cluster.write(node(0, ahead_us=-60_000_000), node(1, ahead_us=1_500_000), node(2))
    result = cluster.run(*command, "--clock-offset", "n0=-1m", "--clock-offset=n1=+1.5s")
    assert (result.stdout, result.stderr) == (expected, "")


def test_bad_offsets(cluster):
    cluster.write(node(0))
    for command in COMMANDS:
        assert "'n7'" in cluster.run(*command, "--clock-offset", "n7=1s", status=1).stderr
    for value in "n0", "=1s", "n0=", "n0=soon", "n0=--1s":
        assert value in cluster.run(*COMMANDS[0], "--clock-offset", value, status=2).stderr
    cluster.write(node(1), name="other")
    cluster.run("diff", "traces", "other", "--clock-offset", "n0=1s", "--clock-offset", "n1=1s")


def test_pids_and_flows_stay_apart(cluster):
    cluster.write(node(0), node(1), node(2))
    assert len(cluster.report("--flow", "2")["flows"]) == 3
    timeline = cluster.run("export", "--format", "perfetto", "--output", "-", "traces").stdout
    writes = [event for event in json.loads(timeline)["traceEvents"]
              if event["name"] == "write" and event["ph"] == "X"]
    assert len({event["pid"] for event in writes}) == 12


def test_threads_give_the_serial_result(cluster):
    traces = [node(i, world=80, writes=300) for i in range(20)]
    for trace in traces[::3]:
        trace[10].update(ret=-5, error="EIO")
    # A timeout, whose late result is in another file of its mount.
    traces[2].insert(9, dict(traces[2][9], type="timeout", action="fail"))
    traces.insert(7, [dict(traces[2][0], ts_us=START + 9), dict(traces[2][9], type="late"),
                      traces[2][-1]])
    cluster.write(*traces)
    merged = cluster.report()
    one_cpu = [min(os.sched_getaffinity(0))]
    assert merged == cluster.report(preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
    assert merged["timeouts"][0]["late_ret"] == 4096

    cluster.write([record for trace in traces for record in trace])
    serial = cluster.report()
    for header in merged["traces"] + serial["traces"]:
        del header["file"]
    assert merged.pop("timeline")["write"] == pytest.approx(serial.pop("timeline")["write"], abs=1)
    assert merged == serial


def test_more_traces_than_descriptors(cluster):
    cluster.write(*[node(i, world=1200) for i in range(300)])
    report = cluster.report(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert (len(report["hosts"]), report["bytes_written"]) == (300, 300 * 8 * 4096)
    assert report["warnings"] == []


@pytest.mark.skipif(not shutil.which("duckdb"), reason="duckdb is not on PATH")
def test_the_documented_queries(cluster):
    summed = dict(type="sum", op="write", host="n3", ts_us=START, count=8, bytes=32768, dur_ns=800)
    cluster.write(node(0), node(1), node(2), [summed, dict(summed, op="span")])
    queries = re.search(r"```sql\n(.*?)```", (ROOT / "docs/always-on.md").read_text(), re.S)[1]
    output = subprocess.run(["duckdb", "-csv", "-bail"], input=queries, cwd=cluster.directory,
                            text=True, capture_output=True, check=True).stdout
    assert "n1,8,32768," in output and "n3,8,32768,100.0" in output and ",write,0.125" in output
