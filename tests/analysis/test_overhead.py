"""What flowfs says that it cost: the header's round trip, the estimate, and its findings."""
import json
import os
import random
import re
import sys

import pytest

from harness import KIB, MIB

EPOCH_US = 1_798_185_600_000_000
TRIP_NS = 20_000


@pytest.fixture
def plan(sandbox):
    """Writes a trace of REQUESTS, each PAUSE_US, or its own, before the next."""
    def plan(requests, pause_us=20, **header):
        header = dict(type="header", format="flowfs", version=1, host="n01", pid=1, ts_us=EPOCH_US,
                      cache="none", kernel="6.12.0", round_trip_ns=TRIP_NS) | header
        records, now_us = [{key: value for key, value in header.items() if value}], EPOCH_US
        for flow, fields in enumerate(requests, 1):
            records.append(dict(type="op", flow=flow, ts_us=now_us, dur_ns=3000, io_ns=2000,
                                host="n01", pid=7, tid=7, path="/f", ret=0) | fields)
            now_us += records[-1]["dur_ns"] // 1000 + records[-1].pop("pause_us", pause_us)
        records.append(dict(type="footer", ts_us=now_us, host="n01", requests=len(requests),
                            ops=len(requests), dropped=0, timeouts=0))
        path = sandbox.path / "planned"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return plan


def findings(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def test_the_round_trip_is_measured_unseen(flowfs, store):
    run = flowfs.run(store, ["true"])
    assert 0 < run.trace.records[0]["round_trip_ns"] < 10**8
    assert [record["type"] for record in run.trace.records] == ["header", "footer"]


def test_windows_and_pieces_carry_the_round_trip(flowfs, sandbox, store):
    mount = flowfs.mount(store, "--rotate", "1M")
    status = json.loads(flowfs("status", "--json", mount.path).stdout)
    assert status["totals"]["requests"] == 0
    for _ in range(15_000):
        os.stat(mount.path)
    flowfs("trace", "stop", mount.path)
    flowfs("trace", "start", mount.path, "--trace", sandbox.path / "window.jsonl")
    flowfs("trace", "stop", mount.path)
    headers = [json.loads(path.read_text().partition("\n")[0])
               for path in sandbox.path.glob("*.jsonl*")]
    assert len(headers) >= 3
    assert {header["round_trip_ns"] for header in headers} == {status["round_trip_ns"]}


@pytest.mark.parametrize("fields, pause_us, added_ns", [
    (dict(op="stat"), 5000, TRIP_NS + 1000),
    (dict(op="stat"), 30, 30_000 + 1000),
    (dict(op="stat"), 150, 3 * TRIP_NS + 1000),
    (dict(op="lookup"), 150, 150_000 + 3000),
    (dict(op="lookup", dur_ns=10**6, io_ns=10**6), 5000, TRIP_NS + 20_000),
    (dict(op="release"), 20, 0),
    (dict(op="write", writeback=True), 20, 0),
    (dict(op="flock", wait=True, dur_ns=10**9), 20, TRIP_NS),
    (dict(op="read", via="shortcut", io_ns=3000, ret=8 * MIB), 20, 200),
])
def test_the_estimate(plan, report, fields, pause_us, added_ns):
    result = report(plan([fields] * 1000, pause_us))
    assert result["overhead_ns"] == pytest.approx(1000 * added_ns, rel=0.01)
    assert "assumed_round_trip_ns" not in result["overhead"]


@pytest.mark.parametrize("probed_ns", [100_000, 3 * 10**6])
def test_a_probe_that_met_a_busy_moment_is_corrected(plan, report, probed_ns):
    bursts = ([dict(op="stat")] * 9 + [dict(op="stat", pause_us=5000)]) * 100
    result = report(plan(bursts, round_trip_ns=probed_ns))
    assert result["overhead_ns"] == pytest.approx(1000 * (TRIP_NS + 1000), rel=0.2)
    assert "doubt" not in result["overhead"] and not findings(result)


def test_a_busy_probe_that_nothing_corrects_is_doubted(flowfs, plan, report):
    trace = plan([dict(op="stat")] * 100, 5000, round_trip_ns=3 * 10**6)
    assert "far less" in report(trace)["overhead"]["doubt"]
    assert "It may be far less" in " ".join(flowfs("report", trace).stdout.split())


def test_a_part_of_the_requests_gives_no_verdict(plan, report):
    result = report("--op", "stat", plan([dict(op="stat"), dict(op="read")] * 100))
    assert "missing" in result["overhead"]["doubt"] and "io_bound" not in result["job"]


def test_a_long_pause_within_a_walk_is_a_trip(plan, report):
    walk = [dict(op="lookup", path="/a"), dict(op="lookup", path="/a/f"),
            dict(op="stat", path="/a/f", pause_us=20)]
    assert report(plan(walk * 100, 3000))["overhead_ns"] == pytest.approx(600e6, rel=0.01)


@pytest.mark.parametrize("rhythm, within, crowded", [
    ("random", True, True), ("random", False, False), ("regular", True, False)])
def test_a_crowded_host_is_told_from_a_program_that_computes(flowfs, plan, report, rhythm, within,
                                                             crowded):
    chance = random.Random(1)
    trace = plan([
        dict(op="read", pause_us=4000 if (i % 10 == 0 if rhythm == "regular"
                                          else chance.random() < 0.1) else 20)
        | (dict(dur_ns=2 * 10**6, io_ns=2 * 10**6) if within and i % 500 == 5 else {})
        for i in range(6000)])
    result = report(trace)
    assert ("overhead" in findings(result)) == ("doubt" in result["overhead"]) == crowded
    assert bool(re.search(r"job's time\. It may be up to [\d.]+ s, 9\d%",
                          " ".join(flowfs("report", trace).stdout.split()))) == crowded


def test_an_old_trace_gets_a_stated_assumption(flowfs, plan, report):
    trace = plan([dict(op="stat")] * 10, 5000, round_trip_ns=None)
    assert report(trace)["overhead_ns"] == 10 * 16_000
    first_lines = " ".join(flowfs("report", trace).stdout.splitlines()[:7])
    assert "flowfs added about 160" in first_lines and "assumed to take 15" in first_lines


@pytest.mark.parametrize("op, header, options", [
    ("read", {}, ["--shortcut"]),
    ("read", dict(settings_shortcut=True), []),
    ("lookup", {}, ["--shortcut", "--cache paths"]),
    ("lookup", dict(cache="paths"), ["--shortcut"]),
    ("stat", {}, ["--shortcut"]),
])
def test_the_finding_names_what_helps(plan, report, op, header, options):
    found = findings(report(plan([dict(op=op)] * 6000, **header)))
    assert list(found) == ["overhead"]
    assert [option for option in ("--shortcut", "--cache paths")
            if option in found["overhead"]["advice"]] == options


def test_a_slow_store_is_not_excused(plan, report):
    slow = dict(op="stat", dur_ns=10**6, io_ns=10**6 - 1000)
    assert list(findings(report(plan([slow] * 6000)))) == ["metadata"]


def test_transfers_by_the_shortcut_are_whole(flowfs, plan, report):
    sizes = [8 * MIB, 4 * KIB] * 10
    trace = plan([dict(op="write", via="shortcut", offset=sum(sizes[:i]), size=size, ret=size)
                  for i, size in enumerate(sizes)])
    assert report(trace)["access"]["write"]["sizes"] == [dict(up_to=4 * KIB, count=10),
                                                         dict(up_to=8 * MIB, count=10)]
    rows = json.loads(flowfs("check", "--json", trace, status=None).stdout)["coverage"]
    assert {row["op"]: row["shortcut"] for row in rows if row["shortcut"]} == {"write": 20}


@pytest.mark.parametrize("kernel, expected", [("4.18.0-553.el8", True), ("6.8.0", True),
                                              ("6.12.0", False)])
def test_old_kernels_serialise_overwrites_too(plan, report, kernel, expected):
    writes = [dict(op="write", tid=10 + i % 4, offset=0, size=MIB, ret=MIB, dur_ns=5 * 10**6,
                   io_ns=5 * 10**6) for i in range(100)]
    assert ("serialised" in findings(report(plan(writes, kernel=kernel)))) == expected


@pytest.mark.parametrize("gaps_ms, expected", [([1] + [15] * 19, True), ([15], False),
                                               ([1, 100] + [15] * 18, False)])
def test_a_queue_of_writers_outlasts_waits_for_a_cpu(plan, report, gaps_ms, expected):
    writes = [dict(op="write", tid=10 + i % 4, offset=i * MIB, size=MIB, ret=MIB, dur_ns=10**7,
                   io_ns=10**7, pause_us=1000 * gaps_ms[i % len(gaps_ms)]) for i in range(100)]
    assert ("serialised" in findings(report(plan(writes)))) == expected


@pytest.mark.parametrize("handover_ms, expected", [(25, True), (200, False)])
def test_writers_without_rests_are_kept_out(plan, report, handover_ms, expected):
    writes = [dict(op="write", tid=10 + i // 3 % 4, offset=i * MIB, size=MIB, ret=MIB, dur_ns=10**7,
                   io_ns=10**7, pause_us=1000 * (handover_ms if i % 3 == 2 else 1))
              for i in range(60)]
    assert ("serialised" in findings(report(plan(writes)))) == expected


WRITERS = """
import os, sys, threading
def write(number):
    fd = os.open(sys.argv[1] + (str(number) if sys.argv[2] == "apart" else ""),
                 os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for _ in range(15):
        os.write(fd, bytes(4096))
for number in range(4):
    threading.Thread(target=write, args=[number]).start()
"""


@pytest.mark.parametrize("files", ["shared", "apart"])
def test_extending_writes_are_found_to_take_turns(flowfs, store, report, files):
    run = flowfs.run(store, [sys.executable, "-c", WRITERS, store / "f", files],
                     "--inject", "op=write,delay=10ms")
    found = findings(report(run.trace_path))
    assert ("serialised" in found) == (files == "shared")
    if files == "shared":
        assert found["serialised"]["path"] == "/f" and "--shortcut" in found["serialised"]["advice"]
