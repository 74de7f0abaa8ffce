"""flowfs check and report --flow, on real traces and on ones that were then harmed."""
import json
import os
import random
from collections import Counter

import pytest

from harness import KIB, stores, system


def check(flowfs, *traces, kinds=()):
    status = 1 if kinds else 0
    verdict = json.loads(flowfs("check", "--json", *traces, status=status).stdout)
    assert {finding["kind"] for finding in verdict["findings"]} == set(kinds)
    assert verdict["ok"] == (not kinds)
    assert_fits(flowfs("check", *traces, status=status).stdout)
    return verdict


def assert_fits(text):
    assert all(len(line) <= 80 and line.isprintable() for line in text.split("\n"))


def save(sandbox, records):
    path = sandbox.name("edited.jsonl")
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def whole(trace, records):
    """RECORDS as a trace of the same mount, with a true footer."""
    types = Counter(record["type"] for record in records)
    counts = {"requests": types["op"], "ops": types["op"], "timeouts": types["timeout"]}
    return [trace.header, *records, trace.footer | counts]


@pytest.fixture
def healthy(flowfs, store):
    return flowfs.run(store, ["sh", "-c", 'cd "$0"; echo x >f; cat f; mv f g; rm g', store])


@pytest.fixture
def hung(flowfs, freezable):
    """A write that timed out, twelve that it blocked, and its late result."""
    m = flowfs.mount(freezable.path, "--timeout", "write=300ms", "--slow", "100ms")
    with open(m / ("\x1b[2J" + "n" * 150), "wb", buffering=0) as file:
        with freezable.hung():
            for _ in range(13):
                with pytest.raises(TimeoutError):
                    file.write(b"late")
        m.wait_for("late")
    m.wait_for("op", op="release")
    return m.trace_path, m.unmount()


def test_coverage_counts_what_the_trace_has(flowfs, healthy):
    verdict = check(flowfs, healthy.trace_path)
    trace = healthy.trace
    assert verdict["requests"] == trace.footer["ops"]
    for row in verdict["coverage"]:
        assert row["count"] == len(trace.ops(row["op"], cat=row["cat"]))
        for via in "uring", "syscall", "shortcut":
            assert row[via] == len(trace.ops(row["op"], via=via))
    assert {row["function"] for row in verdict["ior_posix"] if not row["exercised"]} == {
        "POSIX_Mknod", "POSIX_Fsync", "POSIX_Sync"}


def test_each_harm_is_found(flowfs, sandbox, healthy):
    trace = healthy.trace
    records, write = trace.records, trace.op("write")
    for kinds, harmed in [
        (["no_header"], records[1:]),
        (["no_footer"], records[:-1]),
        (["count"], [r for r in records if r != write]),
        (["count"], [*records[:-1], trace.footer | {"requests": 0}]),
        (["count"], [*records[:-1], trace.footer | {"timeouts": 1}]),
        (["duplicate_flow"], whole(trace, [*records[1:-1], write])),
    ]:
        check(flowfs, save(sandbox, harmed), kinds=kinds)

    text = healthy.trace_path.read_text()
    for kinds, harmed in [
        (["torn", "no_footer"], text[:-20]),
        (["damaged"], text.replace("\n", '\n{"type":"op",oops\n', 1)),
    ]:
        healthy.trace_path.write_text(harmed)
        check(flowfs, healthy.trace_path, kinds=kinds)


def test_mounts_have_their_own_flows(flowfs, store, healthy):
    other = flowfs.run(store, ["touch", store / "f"])
    assert check(flowfs, healthy.trace_path, other.trace_path)["traces"] == 2


def test_duplicates_are_counted_among_sparse_flows(flowfs, sandbox, healthy):
    rng = random.Random(1)
    flows = [rng.choice([1, 2000, 2**32, 2**52]) + rng.randrange(300) for _ in range(600)]
    trace = healthy.trace
    write = trace.op("write")
    path = save(sandbox, whole(trace, [write | {"flow": flow} for flow in flows]))
    verdict = check(flowfs, path, kinds=["duplicate_flow"])
    assert verdict["finding_counts"] == {"duplicate_flow": len(flows) - len(set(flows))}


@pytest.mark.parametrize("buffer, kinds", [("64M", []), ("256K", ["dropped"])])
def test_a_rescued_file_completes_its_trace(flowfs, sandbox, mount, buffer, kinds):
    m = mount("--buffer-size", buffer, trace=stores.tmpfs(sandbox, "64k") / "trace")
    fd = os.open(m / "f", os.O_WRONLY | os.O_CREAT)
    m.wait_for("op", op="create")
    for _ in range(3 * KIB):
        os.write(fd, b"x")
    os.close(fd)
    flowfs("unmount", m.path, status=1)
    [rest] = (sandbox.path / "tmp").iterdir()
    check(flowfs, rest, m.trace_path, kinds=kinds)
    check(flowfs, rest, kinds=["partial", *kinds])


def test_timeouts_need_an_answer_and_a_late_result(flowfs, sandbox, hung):
    path, trace = hung
    body, late, timeout = trace.records[1:-1], trace.one("late"), trace.one("timeout")
    answer = trace.op("write", flow=late["flow"])
    check(flowfs, path)
    for kind, missing in ("no_late", late), ("unanswered", answer):
        check(flowfs, save(sandbox, whole(trace, [r for r in body if r != missing])), kinds=[kind])
    check(flowfs, save(sandbox, whole(trace, [timeout | {"action": "warn"}, answer])))

    header, *rest = whole(trace, [timeout, late])
    check(flowfs, save(sandbox, [header | {"categories": ["meta"]}, *rest]))


def test_a_mount_may_come_in_pieces(flowfs, sandbox, hung):
    _, trace = hung
    body = trace.records[1:-1]
    cut = body.index(trace.one("late"))
    first = whole(trace, body[:cut])
    second = whole(trace, body[cut:])
    second[0] = trace.header | {"ts_us": trace.header["ts_us"] + 1000}
    check(flowfs, save(sandbox, second))
    check(flowfs, save(sandbox, second), save(sandbox, first))
    assert check(flowfs, save(sandbox, first + second))["traces"] == 2


def test_the_story_of_a_hung_write(flowfs, hung):
    path, trace = hung
    flow = trace.one("timeout")["flow"]
    [story] = json.loads(flowfs("report", "--json", "--flow", flow, path).stdout)["flows"]
    blocked = trace.ops("write", blocked_by=flow)
    assert story["process"] == trace.one("process", pid=os.getpid())
    assert (story["open"], story["release"]) == (trace.op("create"), trace.op("release"))
    assert story["answer"] == trace.op("write", flow=flow)
    assert all(story[type] == trace.one(type, flow=flow) for type in ("slow", "timeout", "late"))
    assert (story["blocked"], story["blocked_count"]) == (blocked[:10], 12)

    text = flowfs("report", "--flow", flow, path).stdout
    assert_fits(text)
    assert "failed with ETIMEDOUT" in text and "returned 4" in text and "2 more" in text

    refused = flowfs("report", "--json", "--flow", blocked[0]["flow"], path).stdout
    assert json.loads(refused)["flows"][0]["blocker"]["flow"] == flow
    assert "no such request" in flowfs("report", "--flow", 10**9, path, status=1).stderr


CROWD = """
import threading
fds = [os.open(f"{sys.argv[1]}/{n % int(sys.argv[2])}", os.O_WRONLY) for n in range(200)]
def write(n):
    try:
        os.pwrite(fds[n], b"x", n)
    except TimeoutError:
        pass
threads = [threading.Thread(target=write, args=[n]) for n in range(200)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
"""


@pytest.mark.parametrize("files, ending", [(1, "unmount"), (200, "unmount"), (200, "clear"),
                                           (200, "run"), (200, "thaw")])
def test_a_hang_of_200_callers_that_ends_with_the_mount_has_every_late_result(
        request, flowfs, store, files, ending):
    rehearsal = ["--inject", "op=write,hang"]
    if ending == "thaw":
        freezable = request.getfixturevalue("freezable")
        store, rehearsal = freezable.path, []
    for n in range(files):
        (store / str(n)).write_bytes(bytes(200))
    options = ["--timeout", "write=200ms", *rehearsal]

    if ending == "run":
        run = flowfs.run(store, system.python(CROWD, store, files), *options, status=124)
        path, trace, said = run.trace_path, run.trace, run.stderr
    else:
        m = flowfs.mount(store, *options)
        if ending == "thaw":
            freezable.hang()
        system.run(*system.python(CROWD, m.path, files))
        if ending == "thaw":
            freezable.thaw()
        elif ending == "clear":
            flowfs("inject", m.path, "--clear")
        path, trace, said = m.trace_path, m.unmount(), m.log

    assert len(trace.ops("write", error="ETIMEDOUT")) == 200
    timed_out = {record["flow"] for record in trace.select("timeout")}
    others = {record["flow"] for record in trace.select("late")} - timed_out
    assert not [op for op in trace.select("op") if op["flow"] in others]
    assert len(trace.select("late")) == trace.footer["timeouts"] >= files
    assert "still outstanding" not in said
    check(flowfs, path)
