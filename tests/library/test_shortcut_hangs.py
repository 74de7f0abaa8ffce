"""Under --shortcut, any call that hangs is named at its deadline, and nothing else is."""
import contextlib
import errno
import fcntl
import os
import signal
import time

import pytest

from harness import system
from harness.faults import ENDING, WRITER, proceed, read_until, within
from harness.shortcut import run_in, status
from harness.trace import Trace

# Opens the file "f", says "ready", and waits for a line before the step that hangs.
CALLER = """
import ctypes, fcntl
c = ctypes.CDLL(None)
c.fopen.restype = ctypes.c_void_p
os.chdir(sys.argv[1])
fd = os.open("f", os.O_RDWR | os.O_CREAT)
stream = ctypes.c_void_p(c.fopen(b"f", b"r+"))
print("ready", os.getpid(), flush=True)
input()
"""
WARN = ["--timeout", "300ms", "--on-timeout", "warn"]


def start(flowfs, store, step, *options, prefix=()):
    run = flowfs.start(store, [*prefix, *system.python(CALLER + step, store)], "--shortcut",
                       *options)
    return run, int(read_until(run.process.stdout, "\n").split()[1])


def timeouts(run):
    return system.wait_until(lambda: Trace(run.trace_path, live=True).select("timeout"),
                             "a missed deadline")


def test_a_hung_transfer_is_named_and_ends_the_run(flowfs, freezable):
    store = freezable.path
    run = flowfs.through("env", "OMPI_COMM_WORLD_RANK=5").start(
        store, system.python(WRITER, store / "f"), "--shortcut", "--timeout", "write=500ms")
    read_until(run.process.stdout, "ready\n")
    with freezable.hung(), within(0.5 + ENDING):
        proceed(run.process)
        # The stuck caller holds the pipes until the thaw.
        assert run.process.wait(4 * ENDING) == 124
        record = Trace(run.trace_path, live=True).one("timeout", op="write")
    line, = [line for line in run.finish(124).stderr.splitlines() if "'write' timed out" in line]
    assert "/f" in line and "rank 5" in line and str(record["flow"]) in line
    assert [record[key] for key in ("via", "path", "rank", "size", "action")] == [
        "shortcut", "/f", 5, 4, "abort"]


def test_a_hung_transfer_is_in_status_and_may_finish(flowfs, freezable):
    store = freezable.path
    run, _ = start(flowfs, store, "os.write(fd, b'data')", *WARN)
    with freezable.hung():
        proceed(run.process)
        system.wait_until(lambda: status(flowfs, store)["totals"]["timeouts"], "the deadline")
        hung, = status(flowfs, store)["in_flight"]
    assert (hung["op"], hung["path"], hung["via"]) == ("write", "/f", "shortcut")
    trace = run.finish(None).trace
    assert trace.one("timeout", action="warn")["flow"] == hung["flow"]
    assert trace.op("write", flow=hung["flow"], ret=4)["dur_ns"] >= 300e6


def test_every_kind_of_call_on_a_stopped_store(flowfs, stoppable):
    """Each has a thread, and a file that no other thread has locked."""
    steps = {
        ("open", "/0"): "os.open('0', os.O_RDONLY)", ("stat", "/1"): "os.stat('1')",
        ("stat", "/d/e/new"): "os.lstat('d/e/new')",
        ("read", "/2"): "os.read(fds[2], 9)", ("write", "/3"): "os.pwrite(fds[3], b'x', 0)",
        ("fsync", "/4"): "os.fsync(fds[4])", ("close", "/5"): "os.close(fds[5])",
        ("unlink", "/6"): "os.unlink('6')", ("rename", "/7"): "os.rename('7', 'd/7')",
        ("opendir", "/d"): "os.listdir('d')", ("statfs", "/"): "os.statvfs('.')",
        ("read", "/f"): "c.fgetc(stream)",
        ("write", "/8"): "c.fflush(output)",
        ("read", "/9"): "c.aio_read(block), c.aio_suspend(ctypes.byref(pointer), 1, None)"}
    (stoppable.behind / "d/e/new").mkdir(parents=True)
    for name in [*range(10), "f"]:
        (stoppable.behind / str(name)).write_text("data")
    run, _ = start(flowfs, stoppable.path, f"""
import struct, threading
fds = [os.open(str(n), os.O_RDWR) for n in range(10)]
output = ctypes.c_void_p(c.fopen(b"8", b"r+"))
c.fputs(b"x", output)
data = ctypes.create_string_buffer(4)
fields = struct.pack("iiiPN", fds[9], 0, 0, ctypes.addressof(data), 4)
block = ctypes.create_string_buffer(fields, 256)
pointer = ctypes.c_void_p(ctypes.addressof(block))
print("set", flush=True)
input()
for step in {list(steps.values())}:
    threading.Thread(target=eval, args=(step, globals())).start()
""", "--timeout", "1s", "--on-timeout", "warn")
    proceed(run.process)
    read_until(run.process.stdout, "set\n")
    with stoppable.hung():
        proceed(run.process)
        with contextlib.suppress(AssertionError):
            system.wait_until(lambda: len(timeouts(run)) >= len(steps), "every deadline", 4)
    trace = run.finish(None).trace
    assert sorted((r["op"], r["path"]) for r in trace.select("timeout")) == sorted(steps)
    for record in trace.select("timeout"):
        assert trace.op(record["op"], flow=record["flow"], path=record["path"])["dur_ns"] >= 1e9
    assert not trace.select("blocked")


def test_a_sleep_that_signals_would_end_is_a_hang_too(flowfs, leasable):
    run, pid = start(flowfs, leasable.path, "os.open('leased', os.O_RDWR)", *WARN)
    with leasable.hung():
        proceed(run.process)
        record, = timeouts(run)
        assert system.thread_states(pid) == {"S"}
    assert (record["op"], record["path"], record["pid"]) == ("open", "/leased", pid)
    assert run.finish(None).trace.op("open", flow=record["flow"], ret=0)


@pytest.mark.parametrize("op, step, take", [
    ("flock", "fcntl.flock(fd, fcntl.LOCK_EX)", fcntl.flock),
    ("setlk", "fcntl.lockf(fd, fcntl.LOCK_EX)", fcntl.lockf)])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_wait_for_a_lock_has_only_its_own_deadline(flowfs, sandbox, store, op, step, take,
                                                     bounded):
    held = sandbox.open(store / "f")
    take(held, fcntl.LOCK_EX)
    run, _ = start(flowfs, store, step, *WARN, "--slow", "600ms",
                   *["--timeout", "lock=400ms"] * bounded)
    proceed(run.process)
    kind = "timeout" if bounded else "slow"
    system.wait_until(lambda: Trace(run.trace_path, live=True).select(kind, op=op, wait=True), kind)
    take(held, fcntl.LOCK_UN)
    trace = run.finish(None).trace
    assert len(trace.select("timeout")) == bounded and trace.op(op, ret=0, wait=True)


def test_waits_that_are_not_the_stores_are_no_hang(flowfs, store):
    script = """mkfifo pipe; (sleep 0.7; exec >pipe; sleep 0.7; echo late) & cat pipe
                sleep 0.7 | cat >f; wait"""
    run = run_in(flowfs, store, ["sh", "-c", script], "--timeout", "400ms")
    assert run.stdout == "late\n" and not run.trace.select("timeout")


def test_time_for_which_the_job_is_stopped_does_not_count(flowfs, store):
    script = """dd if=/dev/zero of=f bs=8M count=9999 &
                until [ -s f ]; do :; done
                kill -STOP $!; sleep 1.5; kill -KILL $!; wait"""
    trace = run_in(flowfs, store, ["sh", "-c", script], "--timeout", "1s").trace
    assert trace.ops("write") and not trace.select("timeout")


def test_a_large_transfer_that_moves_on_is_no_hang(flowfs, sandbox, store):
    system.require("bindfs")
    slow = sandbox.mkdir("slow")
    sandbox.spawn("bindfs", "-f", "--write-rate=4M", store, slow)
    sandbox.defer(system.detach, slow)
    system.wait_until(lambda: system.is_fuse_mount(slow), "bindfs to mount")
    (slow / "d").mkdir()
    run = run_in(flowfs, slow / "d", ["dd", "if=/dev/zero", "of=f", "bs=12M", "count=1"],
                 "--timeout", "1500ms")
    assert run.trace.op("write", ret=12 << 20)["dur_ns"] > 2e9


def test_a_call_that_its_threads_death_cuts_off_is_unfinished(flowfs, leasable):
    store = leasable.path
    run, pid = start(flowfs, store, "os.open('leased', os.O_RDWR)", "--timeout", "1500ms",
                     prefix=["sh", "-c", '"$@"; sleep 2', "-"])
    with leasable.hung():
        proceed(run.process)
        system.wait_until(lambda: status(flowfs, store)["in_flight"], "the call")
        os.kill(pid, signal.SIGKILL)
        trace = run.finish().trace
    assert trace.op("open", path="/leased", unfinished=True, ret=-errno.EINTR, pid=pid)
    assert not trace.select("timeout")


def test_each_write_of_a_killed_writer_that_landed_has_a_record(flowfs, store):
    script = """for i in $(seq 12); do timeout -s KILL 0.03 dd if=/dev/zero of=$i bs=1M
                stat -c %s $i || echo 0; rm -f $i; done"""
    run = run_in(flowfs, store, ["sh", "-c", script], "--timeout", "write=5s")
    landed = [-(-int(size) // (1 << 20)) for size in run.stdout.split()]
    trace = run.trace
    for number, count in enumerate(landed, 1):
        assert len(trace.ops("write", path=f"/{number}")) in (count, count + 1)
        assert len(trace.ops("write", path=f"/{number}", unfinished=None)) in (count - 1, count)
    assert len(landed) == 12 and not trace.select("timeout")


def test_a_hung_trace_disk_holds_up_no_deadline(flowfs, sandbox, store, freezable, stoppable):
    """One thread keeps the trace's buffer full, while another hangs on a second store."""
    code = CALLER + """
import threading
def fill():
    while True:
        os.pread(fd, 1, 0)
threading.Thread(target=fill, daemon=True).start()
for _ in range(30_000):
    os.pread(fd, 1, 0)
print("full", flush=True)
os.open(sys.argv[2] + "/wanted", os.O_RDWR)
"""
    process = sandbox.spawn("flowfs", "run", "--shortcut", "--trace", freezable.path / "trace",
                            "--buffer-size", "1M", "--timeout", "open=500ms", store,
                            stoppable.path, "--", *system.python(code, store, stoppable.path))
    read_until(process.stdout, "ready")
    with freezable.hung(), stoppable.hung():
        proceed(process)
        read_until(process.stdout, "full\n")
        with within(1):
            assert "/wanted" in read_until(process.stderr, "'open' timed out")
    process.communicate()
    assert process.returncode == 124


CLOCKS = {"ahead": ["unshare", "-Tf", "--monotonic", "86400"],
          "behind": ["unshare", "-Tf", "--monotonic", "-20"],
          "faketime": ["faketime", "-f", "+3d x50"]}


@pytest.fixture(params=CLOCKS)
def other_clock(request):
    prefix = CLOCKS[request.param]
    system.require(prefix[0])
    if system.run(*prefix, "true", status=None).returncode:
        pytest.skip("this kernel has no time namespaces")
    return prefix


def test_times_under_another_clock(flowfs, sanitized, store, other_clock):
    if other_clock[0] == "faketime" and sanitized:
        pytest.skip("a sanitized program hangs at its start under faketime")
    trace = run_in(flowfs, store, [*other_clock, "flowfs", "span", "copy", "--", "dd",
                                   "if=/dev/zero", "of=f", "bs=4k", "count=3"]).trace
    span, writes = trace.one("span", name="copy"), trace.ops("write", ret=4096)
    end_us = span["ts_us"] + span["dur_ns"] / 1000
    assert trace.header["ts_us"] <= span["ts_us"] < end_us <= trace.footer["ts_us"]
    assert len(writes) == 3 and all(span["ts_us"] <= r["ts_us"] <= end_us for r in writes)


def test_deadlines_under_another_clock(flowfs, freezable, other_clock):
    store = freezable.path
    run, _ = start(flowfs, store, "os.mkdir('d')", "--timeout", "500ms", "--on-timeout", "warn",
                   prefix=other_clock)
    with freezable.hung():
        proceed(run.process)
        began = time.monotonic()
        record, = timeouts(run)
        waited = time.monotonic() - began
    assert (record["op"], record["path"]) == ("mkdir", "/d")
    assert 0.45 <= waited and 0.5 <= record["age_ns"] / 1e9 <= waited + 0.5
    run.finish(None)
