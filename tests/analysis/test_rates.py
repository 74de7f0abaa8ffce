"""Rates are those that the benchmarks print, and have one meaning throughout a report."""
import json
import random
import re

import pytest

from harness import KIB, MIB, system
from harness.plans import EPOCH_US, kinds, planned, transfers

MS = 10**6
either_way = pytest.mark.parametrize("capture", ["--no-shortcut", "--shortcut"])
with_marks = pytest.mark.parametrize("marked", [False, True], ids=["unmarked", "marked"])


def run_benchmark(flowfs, store, words, marked, capture, **delays):
    """The delays make each phase long beside a busy host's hold-ups at its ends."""
    command = system.mpirun(2, *words)
    if marked:
        command = ["sh", "-ec", 'flowfs mark "$0" all; "$@"', store, *command]
    rules = [f"--inject=op={op},delay={ms}ms" for op, ms in delays.items()]
    return flowfs.run(store, command, capture, *rules)


def phase_with_most(found, measure):
    return max(found["phases"], key=measure)


@system.needs("ior")
@either_way
@with_marks
@pytest.mark.parametrize("options", ["-F", "-F -e", "-e -i 2"])
def test_bandwidth_is_what_ior_prints(flowfs, store, report, options, marked, capture):
    run = run_benchmark(
        flowfs, store, ["ior", "-w", "-r", "-t", "512k", "-b", "16m", "-o", store / "f",
                        *options.split(), "-O", "summaryFormat=JSON", "-O", "summaryFile=ior.json"],
        marked, capture, write=40, read=30, fsync=600, close=80, create=80)
    found = report("--ior", "ior.json", run.trace_path)
    assert found["phases_by"] == ("marks" if marked else "activity")
    with open("ior.json") as file:
        results = json.load(file)["tests"][0]["Results"]
    for way, moved in ("write", "bytes_written"), ("read", "bytes_read"):
        printed = [result["bwMiB"] * MIB for result in results if result["access"] == way]
        overall = len(printed) / sum(1 / rate for rate in printed)
        key = f"{way}_bytes_per_s"
        assert [phase[key] for phase in found["phases"] if phase[moved]] == pytest.approx(
            [overall] if marked else printed, rel=0.1)
        assert [phase["trace_bytes_per_s"] for phase in found["ior"]["phases"]
                if phase["access"] == way] == pytest.approx(printed, rel=0.1)
        assert found[key] == found["ops"][way]["bytes_per_s"] == pytest.approx(overall, rel=0.1)


@system.needs("mdtest")
@either_way
@with_marks
def test_each_operation_has_the_rate_that_mdtest_prints(flowfs, store, report, marked, capture):
    run = run_benchmark(flowfs, store, ["mdtest", "-F", "-n", 500, "-d", store], marked, capture,
                        create=4, stat=2, open=2, unlink=3)
    found = report(run.trace_path)
    text = " ".join(flowfs("report", "--all", run.trace_path).stdout.split())
    for op, line in dict(create="creation", stat="stat", open="read", unlink="removal").items():
        printed = float(re.search(rf"File {line}\s+:?\s*([\d.]+)", run.stdout)[1])
        phase = phase_with_most(found, lambda phase: phase["ops"].get(op, {}).get("count", 0))
        assert phase["ops"][op]["count"] == pytest.approx(1000, abs=5)
        assert phase["ops"][op]["per_s"] == pytest.approx(printed, rel=0.1), op
        assert op in phase["main_ops"]
        assert any(abs(int(shown) - printed) < 0.1 * printed
                   for shown in re.findall(rf"(\d+) {op}\b", text))


def visit(flow, op, count, each_ms, sync_ms=0):
    """One file from its open, which is request number FLOW, to its close."""
    return [dict(op="open", dur_ns=20 * MS, flow=flow),
            *transfers(range(0, count * MIB, MIB), MIB, op=op, dur_ns=each_ms * MS, open_flow=flow),
            *[dict(op="fsync", dur_ns=sync_ms * MS, open_flow=flow)] * (sync_ms > 0),
            dict(op="close", dur_ns=30 * MS, open_flow=flow)]


def add_mark(path):
    header, *rest = path.read_text().splitlines(keepends=True)
    mark = dict(type="mark", ts_us=EPOCH_US, host="n01", text="all")
    path.write_text("".join([header, json.dumps(mark) + "\n", *rest]))


@with_marks
@pytest.mark.parametrize("shuffled", [False, True])
def test_each_direction_has_its_own_time(sandbox, report, marked, shuffled):
    trace = planned(sandbox.path / "t", [
        request for flow in (10_000, 20_000, 30_000) for request in (
            *visit(flow, "write", 100, 2, sync_ms=750), *visit(flow + 1, "read", 50, 1))])
    if shuffled:
        header, *body, footer = trace.read_text().splitlines(keepends=True)
        trace.write_text("".join([header, *random.Random(1).sample(body, len(body)), footer]))
    if marked:
        add_mark(trace)
    found = report(trace)
    assert len(found["phases"]) == (1 if marked else 6)
    for figures in found, *found["phases"]:
        for way, moved, rate in ("write", "bytes_written", 100), ("read", "bytes_read", 500):
            assert figures[f"{way}_bytes_per_s"] == pytest.approx(
                rate * MIB if figures[moved] else 0, rel=0.01)


@pytest.mark.parametrize("bursts", [3, 70_000])
def test_the_time_between_checkpoints_is_not_the_stores(sandbox, report, bursts):
    found = report(planned(sandbox.path / "t", [
        dict(size=MIB, offset=i * MIB, dur_ns=10 * MS, ts_us=EPOCH_US + i * 500_000)
        for i in range(bursts)]))
    assert found["write_bytes_per_s"] == pytest.approx(100 * MIB, rel=0.01)
    assert found["ops"]["write"]["per_s"] == pytest.approx(100, rel=0.01)


def test_an_operations_time_holds_its_loop_and_not_other_phases(sandbox, report):
    creating = [dict(op="create", dur_ns=MS), dict(op="fsync", dur_ns=19 * MS)] * 100
    trace = planned(sandbox.path / "t", [*creating, *[dict(op="unlink", dur_ns=MS)] * 100] * 3)
    add_mark(trace)
    [phase] = report(trace)["phases"]
    assert phase["ops"]["create"] == dict(count=300, per_s=pytest.approx(50, rel=0.02))
    assert phase["ops"]["unlink"] == dict(count=300, per_s=pytest.approx(1000, rel=0.02))


POOL = """
import concurrent.futures, random
pool = [concurrent.futures.ThreadPoolExecutor(1) for _ in range(4)]
fd, chance = os.open(sys.argv[1], os.O_RDONLY), random.Random(1)
for block in chance.sample(range(512), 512):
    call = (os.read, fd, 4096) if sys.argv[2] == "read" else (os.pread, fd, 4096, block * 4096)
    chance.choice(pool).submit(*call).result()
"""


@either_way
@pytest.mark.parametrize("call", ["read", "shuffled"])
def test_a_pool_that_shares_a_descriptor(flowfs, store, report, call, capture):
    (store / "f").write_bytes(bytes(2 * MIB))
    run = flowfs.run(store, system.python(POOL, store / "f", call), capture)
    pattern = report(run.trace_path)["access"]["read"]
    assert pattern["transfers"] == 512
    assert pattern["sequential"] == 512 if call == "read" else pattern["random"] > 470


def test_threads_of_a_pool_may_overtake_each_other(sandbox, report):
    chance = random.Random(1)
    found = report(planned(sandbox.path / "t", [
        dict(op="read", tid=200 + thread, offset=block * 64 * KIB, size=64 * KIB)
        for first in range(0, 800, 4)
        for thread, block in zip(chance.sample(range(4), 4),
                                 chance.sample(range(first, first + 4), 4))]))
    assert found["access"]["read"]["random"] < 20 and "random_io" not in kinds(found)
