"""Each kind of hang, many hangs at once, killed callers, and the limits on workers."""
import contextlib
import errno
import json
import os
import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, system

SLACK = 3.0


def error_of(call, *args):
    try:
        call(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def is_of_the_store(wchan):
    return not re.search(r"^0?$|io_cqring|io_uring|io_wq|futex|nanosleep|fuse_dev", wchan)


def write_and_sync(fd):
    os.pwrite(fd, b"x" * 4096, 0)
    os.fsync(fd)


# The store, the operation that hangs on it, and a call that makes it.
HANGS = {
    "frozen-data": ("freezable", "write", lambda m, fd: os.pwrite(fd, b"x", 0)),
    "frozen-meta": ("freezable", "mkdir", lambda m, fd: os.mkdir(m / "d")),
    "stopped-data": ("stoppable", "write", lambda m, fd: os.pwrite(fd, b"x", 0)),
    "stopped-meta": ("stoppable", "statfs", lambda m, fd: os.fstatvfs(fd)),
    "stalled-data": ("stallable", "fsync", lambda m, fd: write_and_sync(fd)),
    "stalled-meta": ("stallable", "fsyncdir", lambda m, fd: sync_new_entry(m)),
    "leased-data": ("leasable", "open", lambda m, fd: (m / "leased").read_text()),
    "leased-meta": ("leasable", "truncate", lambda m, fd: os.truncate(m / "leased", 1)),
}


def sync_new_entry(m):
    os.mkdir(m / "d")
    fd = os.open(m.path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


@pytest.mark.parametrize("kind", HANGS)
def test_each_hang_is_timed_out_located_and_survived(request, flowfs, sandbox, engine, kind):
    fixture, op, call = HANGS[kind]
    store = request.getfixturevalue(fixture)
    m = flowfs.mount(store.path, "--engine", engine, "--timeout", f"{op}=300ms")
    fd = sandbox.open(m / "f")
    with store.hung():
        assert error_of(call, m, fd) == "ETIMEDOUT"
        timeout = m.wait_for("timeout", op=op)
    m.wait_for("late", flow=timeout["flow"])

    assert 0.3e9 <= m.wait_for("op", flow=timeout["flow"])["dur_ns"] < (0.3 + SLACK) * 1e9
    assert is_of_the_store(timeout["wchan"])
    os.pwrite(fd, b"after", 0)
    os.mkdir(m / "later")
    assert (store.path / "f").read_bytes()[:5] == b"after"


IN_PID_NAMESPACE = """
flowfs mount --engine uring --trace trace --slow 100ms --timeout write=300ms "$1" "$2" || exit
exec 3> "$2/f"
echo && read
printf x >&3
flowfs status --json "$2" > status
echo && read
exec 3>&-
flowfs unmount "$2"
"""


def test_a_hang_is_located_in_a_pid_namespace(flowfs, sandbox, freezable, uring):
    """There, the number in a helper's name is not the id of its worker."""
    job = sandbox.spawn("unshare", "-mpf", "--mount-proc", "--kill-child", "bash", "-c",
                        IN_PID_NAMESPACE, "-", freezable.path, sandbox.mkdir("m"))
    job.stdout.readline()
    with freezable.hung():
        print(file=job.stdin, flush=True)
        job.stdout.readline()
    job.communicate("\n", timeout=PATIENCE)

    records = map(json.loads, (sandbox.path / "trace").read_text().splitlines())
    places = [record["wchan"] for record in records
              if record["type"] in ("slow", "timeout") and record["op"] == "write"]
    places += re.findall(r'"wchan": ?"(.*?)"', (sandbox.path / "status").read_text())
    assert len(places) == 3 and all(map(is_of_the_store, places))


def test_a_wait_of_flowfs_is_not_blamed_on_the_store(mount):
    m = mount("--timeout", "mkdir=100ms", "--inject", "op=mkdir,hang")
    assert error_of(os.mkdir, m / "d") == "ETIMEDOUT"
    assert "wchan" not in m.wait_for("timeout")


def test_200_hung_requests_do_not_stall_a_healthy_file(flowfs, sandbox, freezable, engine):
    healthy = freezable.path / "healthy"
    healthy.mkdir()
    system.run("mount", "-t", "tmpfs", "tmpfs", healthy)
    sandbox.defer(system.detach, healthy)
    m = flowfs.mount(freezable.path, "--engine", engine, "--slow", "100ms")
    fds = [sandbox.open(m / f"f{i}") for i in range(200)]

    with ThreadPoolExecutor(len(fds)) as pool, freezable.hung():
        writes = [pool.submit(os.pwrite, fd, b"hung", 0) for fd in fds]
        system.wait_until(lambda: m.log.count("is slow") >= len(fds), "all to hang")
        (m / "healthy/f").write_text("fine")
        assert (m / "healthy/f").read_text() == "fine"
        assert not any(write.done() for write in writes)
    assert [write.result() for write in writes] == [4] * len(fds)


KILLED = """
fds = [os.open(f"{sys.argv[1]}/f{i}", os.O_RDWR | os.O_CREAT) for i in range(100)]
print(flush=True)
sys.stdin.readline()
os.write(fds[0], b"x")
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGABRT])
def test_a_killed_caller_goes_though_each_close_hangs(flowfs, sandbox, stoppable, ending):
    m = flowfs.mount(stoppable.path, "--timeout", "0", "--slow", "100ms")
    caller = sandbox.spawn("prlimit", "--core=0", *system.python(KILLED, m.path))
    caller.stdout.readline()
    with stoppable.hung():
        print(file=caller.stdin, flush=True)
        m.wait_for("slow", op="write")
        caller.send_signal(ending)
        assert caller.wait(PATIENCE / 2) == -ending
    m.wait_for("late", op="write")
    assert m.wait_for("op", op="write")["error"] == "EINTR"


def test_a_change_waits_for_that_of_a_killed_caller(flowfs, sandbox, freezable):
    m = flowfs.mount(freezable.path, "--slow", "100ms")
    fd = sandbox.open(m / "f")
    with ThreadPoolExecutor(1) as pool, freezable.hung():
        caller = sandbox.spawn(*system.python(f"os.pwrite({fd}, b'old', 0)"), pass_fds=[fd])
        m.wait_for("slow", op="write", pid=caller.pid)
        caller.kill()
        caller.wait(PATIENCE)
        newer = pool.submit(os.pwrite, fd, b"new", 0)
        assert "via" not in m.wait_for("slow", op="write", pid=os.getpid())
    assert newer.result() == 3
    assert (freezable.path / "f").read_bytes() == b"new"


def test_a_handled_signal_does_not_fail_a_request(flowfs, sandbox, freezable):
    m = flowfs.mount(freezable.path, "--slow", "100ms")
    fd = sandbox.open(m / "f")
    code = f"""
import ctypes, signal
signal.signal(signal.SIGTERM, lambda *_: None)
print(ctypes.CDLL(None).write({fd}, b"abc", 3))"""
    with freezable.hung():
        caller = sandbox.spawn(*system.python(code), pass_fds=[fd])
        m.wait_for("slow", op="write")
        caller.terminate()
        time.sleep(0.6)
    assert caller.communicate(timeout=PATIENCE)[0] == "3\n"


def test_past_the_worker_limit_requests_are_refused_at_once(flowfs, sandbox, freezable):
    m = flowfs.mount(freezable.path, "--max-workers", "8", "--timeout", "write=100ms")
    fds = [sandbox.open(m / f"f{i}") for i in range(9)]
    spare = os.open(m / "spare", os.O_RDWR | os.O_CREAT)
    with freezable.hung():
        assert [error_of(os.pwrite, fd, b"x", 0) for fd in fds] == ["ETIMEDOUT"] * 8 + ["EAGAIN"]
        os.close(spare)
        m.wait_for("op", op="release", path="/spare", ret=0)
        assert error_of(os.stat, m / "f0") == "EAGAIN"
        system.wait_until(lambda: "--max-workers is 8" in m.log, "the message")
    system.wait_until(lambda: not error_of(os.pwrite, fds[8], b"x", 0), "a free worker")


def test_past_the_limit_on_open_files_opening_is_refused(flowfs, store):
    m = flowfs.through("prlimit", "--nofile=256").mount(store)
    with contextlib.ExitStack() as files:
        with pytest.raises(OSError) as refusal:
            for i in range(256):
                files.enter_context(open(m / f"f{i}", "w"))
        assert refusal.value.errno == errno.EMFILE and i > 128
        assert not (store / f"f{i}").exists()
        assert os.stat(m / "f0").st_size == 0
    system.wait_until(lambda: not error_of((m / "again").write_text, "x"), "the releases")
    assert "ulimit -Hn" in m.log


def test_files_far_outnumber_descriptors(flowfs, tmpfs):
    m = flowfs.through("prlimit", "--nofile=1024").mount(tmpfs, "--no-trace", "--cache", "kernel")
    names = [f"d{i % 50}/f{i}" for i in range(2500)]
    for i in range(50):
        os.mkdir(m / f"d{i}")
    for name in names:
        (m / name).write_text(name)
    assert all((m / name).read_text() == name for name in names)


RACE_DEADLINE = 0.02
RACE_REQUESTS = 10_000


IDLE_WORKERS = 8  # on /dev/fuse a listener and a spare, and on the ring two for each queue in use


def workers_left(m):
    return len(system.threads_named("flowfs-worker", m.pid))


def dismiss_ring_workers(m):
    """One leaves only with an answer, after a stall. Spare entries may be ahead of it in line."""
    for crowd in (300, 600, 1000):
        together = threading.Barrier(crowd)
        with ThreadPoolExecutor(crowd) as pool:
            list(pool.map(lambda _: (together.wait(), os.statvfs(m.path)), range(crowd)))
        time.sleep(0.3)
        if workers_left(m) <= IDLE_WORKERS:
            return


def churn(directory, stop):
    """Requests of the kinds that leave something to undo, each of which may time out."""
    while not stop.is_set():
        error_of(os.mkdir, directory / "d")
        with contextlib.suppress(OSError):
            fd = os.open(directory / "f", os.O_RDWR | os.O_CREAT)
            error_of(os.pwrite, fd, b"x", 0)
            os.close(fd)
        error_of(os.listdir, directory)
        error_of(os.unlink, directory / "f")
        error_of(os.rmdir, directory / "d")


def backing_descriptors(pid, store):
    links = []
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return [link for link in links if link.startswith(f"{store}/")]


def stutter(store, m, chance):
    """Stalls the store for about a deadline at a time, and counts the close calls that makes."""
    close_calls = 0
    with open(m.trace_path) as trace:
        while close_calls < RACE_REQUESTS:
            store.stall(RACE_DEADLINE * chance.uniform(0.6, 1.4))
            time.sleep(RACE_DEADLINE / 4)
            durations = re.findall(r'"type":"op".*"dur_ns":(\d+),', trace.read())
            close_calls += sum(0.5 < int(ns) / 1e9 / RACE_DEADLINE < 2 for ns in durations)
    return close_calls


@pytest.mark.timeout(240)
def test_requests_that_end_around_their_deadline_leak_nothing(flowfs, sandbox, stoppable, engine):
    names = [f"w{i}" for i in range(64)]
    for name in names:
        (stoppable.path / name).mkdir()
    m = flowfs.mount(stoppable.path, "--engine", engine, "--timeout", RACE_DEADLINE,
                     "--timeout", "statfs=0", "--inject", "op=statfs,delay=1s")
    pid, stop, chance = m.pid, threading.Event(), random.Random(1)
    # So that the ring uses one queue, however many cores there are.
    sandbox.defer(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    with ThreadPoolExecutor(len(names)) as pool:
        try:
            jobs = [pool.submit(churn, m / name, stop) for name in names]
            close_calls = stutter(stoppable, m, chance)
        finally:
            stop.set()
    assert [job.result() for job in jobs] == [None] * len(jobs)

    # A node that the kernel never heard of would keep the descriptor of its deleted file.
    def emptied():
        for name in names:
            error_of(os.unlink, m / name / "f")
            error_of(os.rmdir, m / name / "d")
            error_of(os.rmdir, m / name)
            error_of(os.stat, m / name)
        return not os.listdir(stoppable.path) and not backing_descriptors(pid, stoppable.path)

    system.wait_until(emptied, "all descriptors to be closed")
    system.wait_until(lambda: json.loads(flowfs("status", "--json", m.path).stdout)["totals"][
        "known_files"] == 1, "all nodes but the root to be forgotten")
    if m.wait_for("header")["transport"] == "ring":
        dismiss_ring_workers(m)
    system.wait_until(lambda: workers_left(m) <= IDLE_WORKERS, "idle workers to end")
    # Each may have a helper, and the daemon has a few threads for other jobs.
    system.wait_until(lambda: len(os.listdir(f"/proc/{pid}/task")) <= 2 * IDLE_WORKERS + 8,
                      "their helpers to end")
    trace = m.unmount()

    assert close_calls >= RACE_REQUESTS and "cannot answer" not in m.log
    flows = {record["flow"] for record in trace.select("op")}
    assert flows == set(range(1, len(flows) + 1))
    timeouts = sorted(record["flow"] for record in trace.select("timeout"))
    assert timeouts == sorted(record["flow"] for record in trace.select("late"))
    assert RACE_REQUESTS / 20 < len(timeouts) < len(flows)
