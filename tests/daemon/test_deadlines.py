"""Deadlines, against stores that really hang."""
import contextlib
import errno
import fcntl
import os
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, PATIENCE, system

DEADLINE = 0.3
SLACK = 3.0
PROMISED = 0.1  # seconds from the deadline to the release, in docs/deadlines.md


def seconds_to_time_out(call, *args):
    start = time.monotonic()
    with pytest.raises(OSError) as caught:
        call(*args)
    assert caught.value.errno == errno.ETIMEDOUT
    return time.monotonic() - start


def assert_times_out(call, *args):
    assert DEADLINE <= seconds_to_time_out(call, *args) < DEADLINE + SLACK


def test_a_hung_write_is_failed_reported_and_followed_up(flowfs, sandbox, freezable, engine):
    m = flowfs.mount(freezable.path, "--engine", engine, "--timeout", "write=300ms")
    with open(m / "f", "wb", buffering=0) as file, freezable.hung():
        assert_times_out(os.pwrite, file.fileno(), b"late", 5)
        timeout = m.wait_for("timeout", op="write", path="/f", offset=5, size=4, action="fail")
        system.wait_until(lambda: "timed out" in m.log, "the message")
    flow = timeout["flow"]
    m.wait_for("late", op="write", flow=flow, ret=4)
    trace = m.unmount()

    assert re.search(rf"operation 'write' timed out after .*: /f, offset 5, size 4, "
                     rf"pid {os.getpid()}, host \S+, flow {flow}, at \d+-\d\d-\d\d "
                     r"\d\d:\d\d:\d\d .*UTC\S*$", m.log, re.M)
    assert m.log.count("timed out") == trace.footer["timeouts"] == 1
    assert timeout["age_ns"] >= DEADLINE * 1e9
    assert trace.op("write", flow=flow)["error"] == "ETIMEDOUT"
    assert (freezable.path / "f").read_bytes() == bytes(5) + b"late"


@pytest.mark.parametrize("callers", [1, 16])
def test_callers_are_released_within_100_ms_of_the_deadline(flowfs, freezable, engine, callers):
    """On the median, which a busy machine's pauses do not move. A file takes only one timeout."""
    deadline, count = 0.05, 15 if callers == 1 else 64
    m = flowfs.mount(freezable.path, "--engine", engine, "--timeout", f"write={deadline}")
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open(m / str(n), "wb", buffering=0)) for n in range(count)]
        with ThreadPoolExecutor(callers) as pool, freezable.hung():
            waits = list(pool.map(lambda file: seconds_to_time_out(file.write, b"x"), files))
    trace = m.unmount()

    answers = [r["dur_ns"] / 1e9 for r in trace.ops("write", error="ETIMEDOUT", blocked_by=None)]
    reports = [r["age_ns"] / 1e9 for r in trace.select("timeout", op="write")]
    for seconds in answers, reports, waits:
        print(f"median {(statistics.median(seconds) - deadline) * 1e3:.2f} ms past the deadline")
        assert len(seconds) == count
        assert deadline <= min(seconds) and statistics.median(seconds) < deadline + PROMISED


def test_a_hung_lookup_times_out(flowfs, stoppable, engine):
    m = flowfs.mount(stoppable.path, "--engine", engine, "--timeout", "300ms")
    with stoppable.hung():
        assert_times_out(os.stat, m / "f")
    m.wait_for("late", op="lookup", path="/f", error="ENOENT")


def test_a_cold_read_times_out(flowfs, sandbox, stallable, engine):
    (stallable.path / "f").write_bytes(b"cold" * 1024)
    behind = sandbox.open(stallable.path / "f")
    os.fsync(behind)
    # The loop device reads the image through the page cache, so that must be cold too.
    for fd in behind, sandbox.open(stallable.image):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    fd = sandbox.open(flowfs.mount(stallable.path, "--engine", engine,
                                   "--timeout", "data=300ms") / "f", os.O_RDONLY)
    with stallable.hung():
        assert_times_out(os.pread, fd, 4, 0)
    assert os.pread(fd, 4, 0) == b"cold"


def test_a_late_open_is_closed_again(flowfs, leasable, engine):
    m = flowfs.mount(leasable.path, "--engine", engine, "--timeout", "open=300ms")
    with leasable.hung():
        assert_times_out(os.open, m / "leased", os.O_RDONLY)
    m.wait_for("late", op="open", path="/leased")
    with open(leasable.file) as file:  # a write lease is refused while anyone else has it open
        system.wait_until(lambda: system.libc.fcntl(file.fileno(), fcntl.F_SETLEASE,
                                                    fcntl.F_WRLCK) == 0, "the file to be closed")


def test_a_late_write_cannot_overwrite_a_newer_one(flowfs, sandbox, freezable, engine):
    (freezable.path / "other").write_text("readable")
    m = flowfs.mount(freezable.path, "--engine", engine, "--timeout", "write=300ms")
    fd = sandbox.open(m / "f")
    with freezable.hung():
        assert_times_out(os.pwrite, fd, b"old", 0)
        seconds_to_time_out(os.pwrite, fd, b"refused", 0)
        seconds_to_time_out(os.ftruncate, fd, 0)
        assert (m / "other").read_text() == "readable"
    flow = m.wait_for("late", op="write")["flow"]
    os.pwrite(fd, b"new", 0)

    assert (freezable.path / "f").read_bytes() == b"new"
    for op in "write", "truncate":
        refused = m.wait_for("op", op=op, blocked_by=flow, error="ETIMEDOUT")
        assert "via" not in refused


def test_a_hung_change_blocks_its_directory_only(flowfs, freezable):
    for name in "ab":
        (freezable.path / name).mkdir()
    m = flowfs.mount(freezable.path, "--timeout", "mkdir=300ms")
    with freezable.hung():
        for name in "a/first", "a/second", "b/third":
            seconds_to_time_out(os.mkdir, m / name)
    for name in "/a/first", "/b/third":
        m.wait_for("late", path=name, ret=0)
    trace = m.unmount()
    assert trace.op("mkdir", path="/a/second")["blocked_by"] == trace.op(
        "mkdir", path="/a/first")["flow"]
    assert os.listdir(freezable.path / "a") == ["first"]


def test_hung_requests_wait_side_by_side(flowfs, stoppable, engine):
    m = flowfs.mount(stoppable.path, "--engine", engine, "--timeout", "lookup=1s")
    with ThreadPoolExecutor(24) as pool, stoppable.hung():
        waits = list(pool.map(lambda i: seconds_to_time_out(os.stat, m / str(i)), range(24)))
    assert 1 <= min(waits) and max(waits) < 1 + SLACK
    assert m.unmount().footer["timeouts"] == 24


@pytest.mark.parametrize("environment, options", [
    ([], ["--timeout", "0.3"]),
    (["FLOWFS_OPERATION_TIMEOUT=0.3"], []),
    (["FLOWFS_OPERATION_TIMEOUT=50"], ["--timeout", "300ms"]),
    ([], ["--timeout", "meta=300ms", "--timeout", "50s"]),
    ([], ["--timeout", "mkdir=300ms", "--timeout", "meta=50s"]),
    ([], ["-o", "timeout=300ms"]),
])
def test_the_most_specific_deadline_applies(flowfs, freezable, environment, options):
    m = flowfs.through("env", *environment).mount(freezable.path, *options)
    with freezable.hung():
        assert_times_out(os.mkdir, m / "d")


@pytest.mark.parametrize("options, record", [
    (["--timeout", "300ms", "--on-timeout", "warn"], dict(type="timeout", action="warn")),
    (["--timeout", "200ms", "--timeout", "mkdir=0", "--slow", "400ms"], dict(type="slow")),
])
def test_a_request_is_reported_while_it_goes_on(flowfs, sandbox, freezable, options, record):
    m = flowfs.mount(freezable.path, "--categories", "data", *options)
    with freezable.hung():
        caller = sandbox.spawn("mkdir", m / "d")
        assert m.wait_for(**record, op="mkdir", path="/d")["age_ns"] >= DEADLINE * 1e9
        assert caller.poll() is None
    assert caller.wait(PATIENCE) == 0
    trace = m.unmount()
    assert len(trace.select("slow") + trace.select("timeout") + trace.select("late")) == 1
    assert "mkdir" in m.log


def test_warn_leaves_the_status_of_the_command(flowfs, freezable):
    with freezable.hung():
        run = flowfs.start(freezable.path, ["mkdir", freezable.path / "d"],
                           "--timeout", "300ms", "--on-timeout", "warn")
        assert any("'mkdir' timed out" in line for line in run.process.stderr)
    assert run.finish(0).trace.op("mkdir")["ret"] == 0


def test_abort_kills_a_command_that_ignores_sigterm(flowfs, freezable):
    script = f"trap '' TERM; mkdir {freezable.path}/d; exec sleep 100"
    with freezable.hung():
        run = flowfs.run(freezable.path, ["sh", "-c", script], "--timeout", "300ms",
                         "--on-timeout", "abort", status=124)
    assert run.trace.one("timeout", op="mkdir")["action"] == "abort"


def test_abort_ends_a_mount(flowfs, freezable):
    m = flowfs.mount(freezable.path, "--timeout", "300ms", "--on-timeout", "abort")
    with freezable.hung():
        system.run("mkdir", m / "d", status=1)
        system.wait_until(lambda: not m.is_mounted, "the mount to end")
        assert m.wait_for("footer")["timeouts"] == 1


def test_unmount_lists_the_calls_still_outstanding(flowfs, freezable):
    m = flowfs.mount(freezable.path, "--timeout", "300ms")
    with freezable.hung():
        assert_times_out(os.mkdir, m / "stuck")
        result = flowfs("unmount", m.path)
        assert not m.is_mounted and m.wait_for("footer")
    assert "mkdir" in result.stderr and "/stuck" in result.stderr


def test_a_killed_caller_is_released(flowfs, sandbox, freezable):
    m = flowfs.mount(freezable.path, "--slow", "100ms")
    with freezable.hung():
        caller = sandbox.spawn("mkdir", m / "d")
        m.wait_for("slow", op="mkdir")
        caller.kill()
        assert caller.wait(PATIENCE) == -9


def test_waiting_for_a_lock_has_a_deadline_only_on_request(mount, sandbox, store):
    holder = sandbox.open(store / "f")
    fcntl.flock(holder, fcntl.LOCK_EX)
    assert_times_out(fcntl.flock, sandbox.open(mount("--timeout", "lock=300ms") / "f"),
                     fcntl.LOCK_EX)

    waiter = sandbox.spawn("flock", "--shared", mount("--timeout", "300ms") / "f", "true")
    time.sleep(2 * DEADLINE)
    assert waiter.poll() is None
    fcntl.flock(holder, fcntl.LOCK_SH)
    assert waiter.wait(PATIENCE) == 0


WRITEBACK = """
fd = os.open(sys.argv[1], os.O_RDWR)
data = bytes(range(1, 129)) * (1 << 18)
if sys.argv[2] == "none":
    pages = mmap.mmap(fd, len(data))
    pages[:]
print("ready", flush=True)
input()
if sys.argv[2] == "none":
    pages[:] = data
    pages.flush()
else:
    os.write(fd, data)
os.close(fd)
"""


@pytest.mark.parametrize("cache_mode", ["none", "writeback"], ids=["mmap", "cache"])
def test_writeback_is_reported_but_never_failed(flowfs, sandbox, freezable, cache_mode):
    os.ftruncate(sandbox.open(freezable.path / "f"), 32 * MIB)
    m = flowfs.mount(freezable.path, "--cache", cache_mode, "--timeout", "write=300ms")
    writer = sandbox.spawn(*system.python(WRITEBACK, m / "f", cache_mode))
    assert writer.stdout.readline() == "ready\n"
    with freezable.hung():
        print(file=writer.stdin, flush=True)
        assert m.wait_for("timeout", op="write", writeback=True)["action"] == "warn"
    assert writer.wait(PATIENCE) == 0, writer.stderr.read()

    assert not [record for record in m.unmount().ops("write") if "error" in record]
    intact = (freezable.path / "f").read_bytes() == bytes(range(1, 129)) * (1 << 18)
    assert intact


def test_the_page_cache_forgets_a_refused_write(flowfs, sandbox, freezable):
    (freezable.path / "f").write_bytes(b"0" * 8192)
    m = flowfs.mount(freezable.path, "--cache", "kernel", "--timeout", "write=300ms")
    fd = sandbox.open(m / "f")
    assert os.pread(fd, 8192, 0) == b"0" * 8192
    with freezable.hung():
        assert_times_out(os.pwrite, fd, b"1" * 4096, 0)
        seconds_to_time_out(os.pwrite, fd, b"2" * 4096, 4096)
    m.wait_for("late", op="write")
    system.wait_until(lambda: os.pread(fd, 8192, 0) == b"1" * 4096 + b"0" * 4096,
                      "the mount to agree with the store")


@pytest.mark.parametrize("environment, options", [(["FLOWFS_DEBUG=1"], []), ([], ["--debug"])])
def test_debug_prints_each_start_and_end(flowfs, store, environment, options):
    run = flowfs.through("env", *environment).run(store, ["mkdir", store / "d"], *options)
    flow = run.trace.op("mkdir")["flow"]
    start, end = [line for line in run.stderr.splitlines()
                  if "mkdir" in line and re.search(rf"flow {flow}\b", line)]
    assert "/d" in start and re.search(r"\b120 ?s", start)
    assert end != start
