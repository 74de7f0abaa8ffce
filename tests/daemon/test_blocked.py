"""Threads that wait in the kernel with no request in flight."""
import csv
import io
import json
import os
import signal
import time
from pathlib import Path

import pytest

from harness import faults, system
from harness.trace import Trace

QUICK = ("--slow", "200ms", "--timeout", "600ms")

# Each says "ready", and waits for a line before the step that hangs.
STAT = """
print("ready", flush=True)
input()
os.stat(sys.argv[1])
"""
QUEUE = """
import threading
barrier = threading.Barrier(int(sys.argv[2]))
def write(fd):
    barrier.wait()
    try:
        os.write(fd, b"data")
    except OSError:
        pass
os.close(os.open(sys.argv[1], os.O_CREAT))
for _ in range(int(sys.argv[2])):
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    threading.Thread(target=write, args=[fd]).start()
"""
HARMLESS = """
import fcntl, select, subprocess, threading, time
os.chdir(sys.argv[1])
os.mkfifo("fifo")
def lock(path):
    fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
def spawn():
    import ctypes
    libc, actions = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.posix_spawn_file_actions_init(actions)
    libc.posix_spawn_file_actions_addopen(actions, 0, b"fifo", os.O_RDONLY, 0)
    libc.posix_spawn(None, b"/bin/true", actions, None, (ctypes.c_char_p * 2)(b"true"), None)
def busy():
    fd = os.open(sys.argv[2] + "/busy", os.O_RDWR | os.O_CREAT)
    while True:
        os.fstat(fd)
        time.sleep(0.002)
# First, since spawn()'s child would hold the pipe on which Popen waits.
children = [subprocess.Popen(["sh", "-c", code])
            for code in ("kill -STOP $$", "while :; do :; done")]
locks = ["lock", sys.argv[2] + "/lock"]
for path in locks:
    lock(path)
for wait in (lambda: os.read(os.pipe()[0], 1), threading.Event().wait, spawn, busy,
             lambda: select.select([], [], []), lambda: lock(locks[0]), lambda: lock(locks[1])):
    threading.Thread(target=wait, daemon=True).start()
time.sleep(1.5)
for child in children:
    child.kill()
os.open("fifo", os.O_WRONLY)
os._exit(0)
"""
# The first wait of each group holds the mutex of a pipe or socket, which the others then wait for.
STREAMS = """
import ctypes, pty, socket, threading, time
libc, file = ctypes.CDLL(None), os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.write(file, bytes(4096))
server = socket.create_server(("127.0.0.1", 0))
def connect():
    return socket.create_connection(server.getsockname()).detach(), server.accept()[0].detach()
os.mkfifo("fifo")
waits = []
for out, into in os.pipe(), [os.open("fifo", os.O_RDWR)] * 2:
    idle, other = connect()[0], os.pipe()
    os.write(other[1], b"x")
    waits += [(os.splice, idle, into, 1), (os.read, out, 1), (os.write, into, b"x"),
              (libc.tee, other[0], into, 1, 0), (os.sendfile, into, file, 0, 1),
              (os.splice, out, file, 1), (os.splice, file, into, 1, 0), (os.close, os.dup(out))]
full, unix = connect()[0], socket.socketpair()
os.ftruncate(file, 1 << 26)
def flood():
    while True:
        os.sendfile(full, file, 0, 1 << 26)
chatty = connect()
def listen():
    while True:
        os.read(chatty[0], 1)
waits += [(flood,), (listen,), (os.read, pty.openpty()[1], 1), (os.read, os.eventfd(0), 8),
          (server.accept,), (unix[0].recv, 1), (unix[0].recv, 1), (os.read, connect()[0], 1)]
for call, *arguments in waits:
    threading.Thread(target=call, args=arguments, daemon=True).start()
    time.sleep(0.01)
for _ in range(3):
    time.sleep(0.6)
    os.write(chatty[1], b"x")
os._exit(0)
"""
COPIER = """
file, (out, into) = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT), os.pipe()
os.write(into, b"data")
print("ready", flush=True)
input()
os.splice(out, file, 4)
"""


def start(flowfs, store, code, file, *options):
    run = flowfs.start(store, ["env", "PMI_RANK=3", *system.python(code, file)], *options)
    faults.read_until(run.process.stdout, "ready\n")
    return run


def test_a_hang_elsewhere_ends_the_job_and_shows_in_every_reader(flowfs, store, stoppable):
    run = start(flowfs, store, STAT, stoppable.path / "f", *QUICK, "--on-timeout", "abort")
    with stoppable.hung():
        faults.proceed(run.process)
        run.process.wait(faults.ENDING * faults.SLACK)
    run.finish(124)
    slow, missed = run.trace.select("blocked")
    assert "action" not in slow and missed["action"] == "abort"
    assert slow["age_ns"] >= 200e6 and missed["age_ns"] >= 600e6
    assert (missed["path"], missed["rank"]) == (str(stoppable.path / "f"), 3)
    assert "stat" in missed["syscall"] and "blocked_by" not in missed
    for text in ("past its deadline of 600 ms", missed["wchan"], "rank 3", f"pid {missed['pid']}",
                 "1 blocked thread"):
        assert text in run.stderr
    assert "No timeouts" not in run.stderr and "another node" not in run.stderr

    def read(*args):
        return flowfs(*args, run.trace_path).stdout

    assert "Blocked in the kernel: 1 thread" in read("report")
    assert "No timeouts" not in read("report")
    report = json.loads(read("report", "--json"))
    assert (report["blocked"], report["blocked_count"]) == ([missed], 1)
    assert report["findings"][0]["kind"] == "stall"
    assert json.loads(read("report", "--json", "--rank", "2"))["blocked"] == []
    assert json.loads(read("check", "--json"))["blocked_count"] == 1
    assert "1 thread" in read("check")
    row = list(csv.DictReader(io.StringIO(read("export", "--output=-", "--format", "csv"))))[-1]
    assert (row["type"], row["syscall"]) == ("blocked", missed["syscall"])
    events = json.loads(read("export", "--output=-", "--format", "perfetto"))["traceEvents"]
    assert sum(event["name"] == f"blocked: {missed['syscall']}" for event in events) == 2


@pytest.mark.parametrize("action, status", [("fail", 124), ("warn", 0)])
def test_the_job_goes_on_when_a_frozen_filesystem_does(flowfs, store, freezable, action, status):
    run = start(flowfs, store, faults.WRITER, freezable.path / "f", *QUICK, "--on-timeout", action)
    with freezable.hung():
        faults.proceed(run.process)
        faults.read_until(run.process.stderr, "past its deadline")
        thread, = json.loads(flowfs("status", "--json", store).stdout)["blocked"]
        assert (thread["syscall"], thread["path"]) == ("write", str(freezable.path / "f"))
        assert "Blocked in the kernel" in flowfs("status", store).stdout
        assert "Blocked in the kernel: 1" in flowfs("top", "--count", 1, store).stdout
    assert "1 blocked thread" in run.finish(status).stderr
    assert (freezable.path / "f").read_text() == "data"


def test_status_does_not_list_a_thread_that_has_gone_on(flowfs, store, freezable):
    """The watcher looks only once a second here."""
    def blocked():
        return json.loads(flowfs("status", "--json", store).stdout)["blocked"]

    code = faults.WRITER + "\nprint('back', flush=True)\ninput()"
    run = start(flowfs, store, code, freezable.path / "f")
    with freezable.hung():
        faults.proceed(run.process)
        system.wait_until(blocked, "the blocked thread")
    faults.read_until(run.process.stdout, "back\n")
    assert blocked() == []
    run.finish(input="\n")


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_an_ordinary_user_finds_a_hang_of_an_orphan(user_flowfs, user_store, freezable, namespace):
    freezable.path.chmod(0o777)
    code = "if os.fork(): os.read(os.pipe()[0], 1)\nif os.fork(): os._exit(0)\n" + faults.WRITER
    run = start(user_flowfs, user_store, code, freezable.path / "f", *QUICK, "--on-timeout=abort",
                "--namespace", namespace)
    with freezable.hung():
        faults.proceed(run.process)
        faults.read_until(run.process.stderr, "past its deadline")
    missed = run.finish(124).trace.one("blocked", action="abort")
    assert missed["rank"] == 3 and missed["wchan"]


def test_a_mount_watches_its_users_and_rests_without_any(flowfs, store, stoppable):
    mount = flowfs.mount(store, *QUICK)
    tid, = system.wait_until(lambda: system.threads_named("flowfs-watch", mount.pid), "the watch")
    thread = Path(f"/proc/{mount.pid}/task/{tid}")
    user = faults.caller(flowfs, f"os.listdir({str(mount.path)!r})" + STAT, stoppable.path / "f")
    stranger = faults.caller(flowfs, STAT, stoppable.path / "f")
    with stoppable.hung():
        faults.proceed(stranger)
        faults.proceed(user)
        mount.wait_for("blocked", action="fail")
    for process in (user, stranger):
        process.wait()

    def rests():
        before = (thread / "status").read_text().splitlines()[-2:]
        time.sleep(0.3)
        return before == (thread / "status").read_text().splitlines()[-2:]

    system.wait_until(rests, "the watch to rest")
    assert {record["pid"] for record in mount.unmount().select("blocked")} == {user.pid}


def test_a_queue_behind_a_timeout_is_no_second_hang(flowfs, store):
    run = flowfs.run(store, system.python(QUEUE, store / "f", 10), "--slow=300ms", "--timeout=2s",
                     "--inject", "op=write,count=1,hang", status=124)
    flow = run.trace.one("timeout")["flow"]
    queued = run.trace.select("blocked")
    assert len({record["tid"] for record in queued}) == 9
    assert all(record["blocked_by"] == flow and "action" not in record for record in queued)
    assert f"behind flow {flow}" in run.stderr


def test_all_of_a_long_queue_is_recorded_and_the_log_stays_short(flowfs, store):
    run = flowfs.start(store, system.python(QUEUE, store / "f", 200), *QUICK, "--on-timeout=warn",
                       "--inject", "op=write,count=1,hang")
    faults.read_until(run.process.stderr, "timed out")
    system.wait_until(lambda: len({record["tid"] for record in
                                   Trace(run.trace_path, live=True).select("blocked")}) == 199,
                      "a record of each queued thread")
    flowfs("inject", store, "--clear")
    assert "199 blocked threads" in run.finish().stderr
    assert run.stderr.count("blocked in the kernel") < 15
    assert not any("action" in record for record in run.trace.select("blocked"))


def test_a_queue_behind_a_request_without_deadline_misses_its_own(flowfs, store):
    run = flowfs.run(store, system.python(QUEUE, store / "f", 2), *QUICK, "--timeout=write=0",
                     "--on-timeout=abort", "--inject", "op=write,hang", status=124)
    hung = run.trace.select("slow", op="write")[0]
    missed = run.trace.one("blocked", action="abort")
    assert missed["blocked_by"] == hung["flow"] and missed["tid"] != hung["tid"]


def test_waits_that_are_not_for_a_filesystem_raise_no_alarm(flowfs, store, stoppable):
    run = flowfs.run(store, system.python(HARMLESS, store, stoppable.path), *QUICK)
    assert run.trace.select("blocked") == []


def test_idle_pipes_sockets_and_terminals_raise_no_alarm(flowfs, sandbox, store):
    run = flowfs.run(store, system.python(STREAMS, sandbox.path / "file"), *QUICK)
    assert run.trace.select("blocked") == [] and "Traceback" not in run.stderr


def test_a_splice_is_named_by_the_file_that_it_waits_for(flowfs, store, freezable):
    run = start(flowfs, store, COPIER, freezable.path / "f", *QUICK)
    with freezable.hung():
        faults.proceed(run.process)
        faults.read_until(run.process.stderr, "past its deadline")
    missed = run.finish(124).trace.one("blocked", action="fail")
    assert (missed["syscall"], missed["path"]) == ("splice", str(freezable.path / "f"))


def test_time_in_which_the_daemon_was_stopped_does_not_count(flowfs, store):
    run = start(flowfs, store, STAT.replace("stat", "listdir"), store, *QUICK)
    daemon = Trace(run.trace_path, live=True).header["pid"]
    os.kill(daemon, signal.SIGSTOP)
    try:
        faults.proceed(run.process)
        time.sleep(1)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert run.finish().trace.select("blocked") == []


@pytest.mark.parametrize("namespace", ["host", "private"])
def test_a_hang_in_the_path_above_the_mount_is_named(flowfs, stoppable, namespace):
    run = start(flowfs, stoppable.path, STAT, stoppable.path / "f", *QUICK, "--on-timeout=abort",
                "--namespace", namespace)
    with stoppable.hung():
        faults.proceed(run.process)
        said = faults.read_until(run.process.stderr, "past its deadline")
        run.process.wait(faults.ENDING * faults.SLACK)
    assert str(stoppable.path / "f") in said and run.process.returncode == 124
    faults.wait_for_unmount(stoppable.path)


def test_a_writer_that_is_throttled_for_good_is_found(flowfs, store):
    writer = faults.WRITER.replace('os.write(fd, b"data")', "while 1: os.write(fd, bytes(65536))")
    mount = flowfs.mount(store, *QUICK, "--cache=writeback", "--inject", "op=write,hang")
    process = faults.caller(flowfs, writer, mount / "f")
    faults.proceed(process)
    try:
        record = mount.wait_for("blocked", wchan="balance_dirty_pages")
    finally:
        process.kill()
        flowfs("inject", mount.path, "--clear")
        process.wait()
    assert (record["pid"], record["syscall"]) == (process.pid, "write")
