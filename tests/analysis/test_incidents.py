"""One hang is one incident, with what a storage administrator needs."""
import datetime
import json
import os
import random
import signal
import time

import pytest

from harness import MIB, ROOT, system

EPOCH_US = 1_798_185_600_000_000
WRITERS = """
for name in "$@"; do (dd if=/dev/zero of="$name" count=1; dd if=/dev/zero of="$name" count=1) & done
wait
"""


@pytest.fixture
def report(flowfs):
    return lambda *args, **popen: json.loads(flowfs("report", "--json", *args, **popen).stdout)


def lines(incident):
    return {line["label"]: line["text"] for line in incident["lines"]}


def stalls(result):
    return [finding for finding in result["findings"] if finding["kind"] == "stall"]


def test_a_frozen_store_among_several(flowfs, store, freezable, report):
    job = flowfs.through("env", "TZ=IST-5:30", "SLURM_JOB_ID=77", "SLURM_STEP_ID=3")
    names = [freezable.path / name for name in "abc"]
    with freezable.hung():
        run = job.run(freezable.path, ["sh", "-c", WRITERS, "-", *names], "--timeout", "1s",
                      "--slow", "300ms", "--namespace", "private", store, status=124)
    result = report(run.trace_path)
    [incident], [finding] = result["incidents"], stalls(result)
    first = min(run.trace.select("timeout"), key=lambda record: record["ts_us"])
    zone = datetime.timezone(datetime.timedelta(minutes=330))
    when = datetime.datetime.fromtimestamp(first["ts_us"] // 10**6, zone)

    assert incident["time"] == f"{when:%F %T} IST (UTC+05:30)"
    assert incident["first"]["flow"] == finding["flow"] == first["flow"]
    assert incident["first"]["store_path"] in map(str, names)
    assert incident["stores"] == [{"path": str(freezable.path), "fs_type": "ext4",
                                   "fs_point": str(freezable.path.parent)}]
    assert (incident["hosts"], incident["jobs"], incident["steps"]) == (
        [first["host"]], ["77"], ["3"])
    assert incident["followed"] >= 5 and incident["came_back"] is False
    assert incident["outcome"] == "never_returned"
    assert lines(incident)["Outcome"].endswith(" never returned")
    assert first["wchan"] in [place["wchan"] for place in incident["waited_in"]]
    assert incident["time"] in run.stderr and "77, step 3" in run.stderr
    message = next(line for line in run.stderr.splitlines() if "timed out after" in line)
    assert f", at {when:%Y}-" in message and message.endswith(" IST (UTC+05:30)")
    text = flowfs("report", run.trace_path).stdout
    assert text.startswith("The store hung for") and "Never finished" not in text
    for record in run.trace.select("timeout"):
        assert f"flow {record['flow']}: timed out" in " ".join(text.split())


def test_a_stop_that_ends_before_any_deadline(flowfs, stoppable, report):
    m = flowfs.mount(stoppable.path, "--slow", "1s")
    with open(m / "f", "wb", buffering=0) as file:
        with stoppable.hung():
            writer = flowfs.sandbox.spawn("head", "-c1", "/dev/zero", stdout=file)
            m.wait_for("slow")
            before_us = time.time() * 1e6
        writer.wait()
    m.unmount()
    [incident] = report(m.trace_path)["incidents"]
    assert incident["came_back"] and incident["timeouts"] == 0
    assert before_us - 1e5 < incident["back_us"] < time.time() * 1e6
    assert incident["first"]["store_path"] == str(stoppable.path / "f")
    assert lines(incident)["Store"].startswith(f"{stoppable.path} (fuse")


def test_an_injected_hang_is_a_rehearsal(flowfs, store, report):
    run = flowfs.run(store, ["mkdir", store / "d"], "--timeout", "mkdir=100ms", "--inject",
                     "op=mkdir,hang", status=124)
    result = report(run.trace_path)
    [incident] = result["incidents"]
    assert incident["rehearsed"] and "rehearsed" in stalls(result)[0]["text"]
    assert "The store hung" not in run.stderr


@pytest.mark.parametrize("way, error, outcome", [
    ((), "", "succeeded"), ((), ",error=EIO", "failed with EIO"),
    (("--shortcut",), ",error=EIO", "failed with EIO")], ids=["late", "late-error", "shortcut"])
@pytest.mark.parametrize("action", ["warn", None])
def test_a_rehearsal_says_how_its_call_ended(flowfs, store, report, way, error, outcome, action):
    deadline = ["--timeout", "mkdir=100ms", "--on-timeout", action] if action else []
    run = flowfs.run(store, ["mkdir", store / "d"], *way, *deadline, "--inject",
                     f"op=mkdir,delay=1200ms{error}", status=None)
    [incident] = report(run.trace_path)["incidents"]
    assert (incident["outcome"], incident.get("error")) == (
        ("failed", "EIO") if error else ("succeeded", None))
    assert f"Outcome      the call {outcome}" in run.stderr


def test_a_late_error_is_not_a_recovery(flowfs, stoppable, report):
    m = flowfs.mount(stoppable.path, "--timeout", "write=300ms")
    with open(m / "f", "wb", buffering=0) as file:
        with stoppable.hung():
            with pytest.raises(TimeoutError):
                file.write(b"x")
        m.wait_for("late")
    records = m.unmount().records
    [incident] = report(m.trace_path)["incidents"]
    assert lines(incident)["Came back"].startswith("yes, ")
    assert lines(incident)["Outcome"] == "the call succeeded"

    next(r for r in records if r["type"] == "late").update(ret=-5, error="EIO")
    m.trace_path.write_text("".join(json.dumps(record) + "\n" for record in records))
    [incident] = report(m.trace_path)["incidents"]
    assert lines(incident)["Came back"].startswith("with an error, ")
    assert incident["outcomes"] == [{"outcome": "failed", "error": "EIO", "count": 1}]
    assert "it failed with EIO after" in " ".join(flowfs("report", m.trace_path).stdout.split())


def test_a_call_whose_end_was_filtered_out_is_not_unfinished(flowfs, store, report):
    run = flowfs.run(store, ["mkdir", store / "d"], "--path", "other", "--on-timeout", "warn",
                     "--timeout", "mkdir=100ms", "--inject", "op=mkdir,delay=1s")
    result = report(run.trace_path)
    assert result["unfinished"] == [] and result["incidents"][0]["outcome"] == "unknown"
    assert "never returned" not in " ".join(run.stderr.split())
    flowfs("check", run.trace_path)


def test_a_suspended_daemon_is_not_the_stores_hang(flowfs, store, report):
    m = flowfs.mount(store, "--slow", "1h")
    with open(m / "f", "wb", buffering=0) as file:
        file.write(b"x")
    records = m.unmount().records
    next(r for r in records if r.get("op") == "write")["dur_ns"] = 7200 * 10**9
    m.trace_path.write_text("".join(json.dumps(record) + "\n" for record in records))
    [incident] = report(m.trace_path)["incidents"]
    assert incident["suspended"] and "The store hung" not in incident["title"]


def test_a_restarted_wait_for_a_lock_is_no_error(flowfs, store, report):
    m = flowfs.mount(store)
    program = system.python("""
import fcntl, signal
held, waiting = open(sys.argv[1], "w"), open(sys.argv[1])
fcntl.flock(held, fcntl.LOCK_EX)
signal.signal(signal.SIGUSR1, lambda *_: fcntl.flock(held, fcntl.LOCK_UN))
fcntl.flock(waiting, fcntl.LOCK_EX)
""", m / "f")
    waiter = flowfs.sandbox.spawn(*program)
    system.wait_until(lambda: m.trace_path.read_text().count('"flock"') == 1
                      and "flock" in m.ops_in_flight(), "the wait")
    waiter.send_signal(signal.SIGUSR1)
    assert waiter.wait() == 0 and m.unmount().ops("flock", error="EINTR")
    assert report(m.trace_path)["errors"] == []


def test_an_older_trace_is_dated_in_the_readers_zone(report):
    [incident] = report(ROOT / "tests/data/trace-v1.jsonl",
                        env=os.environ | {"TZ": "NST3:30"})["incidents"]
    assert incident["time"] == "2026-12-25 06:14:51 NST (UTC-03:30)"
    assert incident["came_back"] and incident["back_time"].startswith("2026-12-25 06:14:53")


class Host:
    """A trace made to a plan, with times in seconds."""

    def __init__(self, name="n01", end=100):
        self.name, self.end, self.records, self.flow = name, end, [], 0
        self.add("header", 0, format="flowfs", version=1, pid=1, source="/scratch", mount="/mnt",
                 fs_type="lustre", utc_offset_s=0, time_zone="UTC")

    def add(self, type, at, **fields):
        self.records.append(dict(type=type, ts_us=EPOCH_US + int(at * 1e6), host=self.name,
                                 **fields))
        return self

    def request(self, at, took=0.001, deadline=None, rank=0, **fields):
        """TOOK is None for a call that never returns."""
        self.flow += 1
        fields = dict(op="write", flow=self.flow, rank=rank, pid=100 + rank, tid=100 + rank,
                      path=f"/f.{rank}") | fields
        if deadline:
            self.add("timeout", at, age_ns=int(deadline * 1e9), action="fail", wchan="ptlrpc",
                     **fields)
            self.add("op", at, dur_ns=int(deadline * 1e9), ret=-110, error="ETIMEDOUT", **fields)
        if took is not None:
            self.add("late" if deadline else "op", at, dur_ns=int(took * 1e9),
                     **{"ret": MIB} | fields)
        return self

    def busy(self, start, count=200, **fields):
        for i in range(count):
            self.request(start + i / 100, **fields)
        return self

    def steady(self, took, count, **fields):
        for i in range(count):
            self.request(10 + i * (took + 0.1), took, **fields)
        return self

    def blocked(self, at, age, **fields):
        return self.add("blocked", at, **dict(pid=300, tid=300, age_ns=int(age * 1e9),
                                              deadline_ns=120 * 10**9) | fields)

    def write(self, sandbox):
        path = sandbox.name("trace.jsonl")
        self.add("footer", self.end)
        path.write_text("".join(json.dumps(record) + "\n" for record in self.records))
        return path


def healthy():
    return Host().busy(0, rank=1)


def test_calls_of_one_hang_end_in_different_ways(sandbox, report):
    host = healthy().request(10, 30, deadline=5).request(11, 29, deadline=5, rank=2)
    host.request(11, 29, deadline=5, rank=3).request(12, None, deadline=5, rank=4)
    next(record for record in host.records if record["type"] == "late")["ret"] = -28
    [incident] = report(host.write(sandbox))["incidents"]
    assert lines(incident)["Outcome"] == ("of 4 calls, 2 succeeded, 1 failed with ENOSPC, "
                                          "1 never returned; the first failed with ENOSPC")


# The hosts, and the start, followers and came_back of each incident.
PLANS = {
    "two far apart": ([healthy().request(10, 8, 2).busy(20).request(60, 3)],
                      [(10, 0, True), (60, 0, True)]),
    "three on one file": ([healthy().request(10, 3).busy(14).request(30, 3).busy(34)
                           .request(50, 3)], [(10, 0, True), (30, 0, True), (50, 0, True)]),
    "retried for long": ([Host().request(10, None, 2).request(60, None, 2)], [(10, 1, False)]),
    "one that ends beside one that does not": (
        [healthy().request(10, None, 2).request(60, 5, 2, rank=2)],
        [(10, 0, False), (60, 0, True)]),
    "every kind of record": (
        [healthy().request(10, 30, 2).request(15, 0.0001, blocked_by=201, ret=-110)
         .request(16, 24, 0.5, blocked_by=201).blocked(11, 1, blocked_by=201)
         .request(39.9, 0.1).request(30, 10, rank=2)], [(10, 4, True)]),
    "a host that gave up first": (
        [Host(end=13).request(10, None, 2), Host("n02").request(11, 30, 2)], [(10, 1, True)]),
    "a sole request": ([Host().request(10, 3, op="mkdir", ret=0)], [(10, 0, True)]),
    "threads that went on": (
        [Host().blocked(10, 1).blocked(15, 1, tid=301).request(20, tid=300).request(20, tid=301)],
        [(10, 1, True)]),
    "a thread not heard of again": ([Host().blocked(10, 1)], [(10, 0, None)]),
    "two rehearsals": ([Host().request(10, 90, 2, injected=True).request(60, 40, 2, injected=True)],
                       [(10, 0, True), (60, 0, True)]),
    "a hang of a slow rank": ([healthy().steady(1.5, 10).request(40, 50)], [(40, 0, True)]),
    "a slow rank": ([healthy().request(8, 1.5, op="open", ret=0).steady(1.5, 10)], []),
    "a slow file": ([Host().busy(0).request(10, 2, path="/cold").busy(13)
                     .request(20, 2, path="/cold").busy(23).request(30, 2, path="/cold")], []),
    "a slow store": ([Host().steady(1.5, 10)], []),
    "a long fsync of much data": ([healthy().request(10, 8, op="fsync", ret=0)], []),
    "a huge transfer": ([healthy().request(10, 2, ret=1000 * MIB)], []),
    "a wait for a lock": ([healthy().request(10, 30, op="flock", wait=True, ret=0)], []),
    "a span's timeout": ([healthy().add("timeout", 10, op="span", name="s", flow=10**14,
                                        age_ns=10**10, action="fail")], []),
}


@pytest.mark.parametrize("name", PLANS)
def test_what_is_one_hang(sandbox, report, name):
    hosts, expected = PLANS[name]
    result = report(*[host.write(sandbox) for host in hosts])
    assert [((i["start_us"] - EPOCH_US) / 1e6, i["followed"], i.get("came_back"))
            for i in result["incidents"]] == expected
    assert len(stalls(result)) == len(expected)


def test_a_thread_on_another_filesystem_does_not_blame_the_store(sandbox, report):
    inside, outside = [report(Host().blocked(10, 1, path=path).write(sandbox))["incidents"][0]
                       for path in ("/mnt/d/f", "/mnt2/f")]
    assert inside["first"]["store_path"] == "/scratch/d/f"
    assert outside["stores"] == [] and "not traced" in lines(outside)["Store"]


def test_hangs_on_many_hosts_at_any_date(sandbox, report):
    chance = random.Random(15)
    starts = sorted(chance.sample(range(10, 4 * 10**9, 1000), 40))
    hosts = [Host(f"n{number}", starts[-1] + 100) for number in range(6)]
    for host in hosts:
        for start in starts:
            delay = chance.uniform(0, 20) if host is not hosts[0] else 0
            host.busy(start - 2, 5).request(start + delay, 30 - delay, chance.choice([None, 5]))
    incidents = report(*[host.write(sandbox) for host in hosts])["incidents"]
    assert [(i["time"], len(i["hosts"]), i["followed"]) for i in incidents] == [
        (time.strftime("%F %T UTC", time.gmtime(EPOCH_US // 10**6 + start)), 6, 5)
        for start in starts]
