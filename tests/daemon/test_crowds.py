"""More requests than there are workers wait their turn, for as long as the store makes progress."""
import contextlib
import fcntl
import mmap
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PATIENCE, system
from test_hangs import error_of
from test_locks import waiters_on
from test_thread_limits import limit, limit_cgroup  # noqa: F401

MOST_WORKERS = 16  # the four, and those that hold the next requests


def crowd(count, act):
    """The errors of COUNT threads that call ACT with their number, all at once."""
    gate = threading.Barrier(count)

    def call(number):
        gate.wait(PATIENCE)
        return error_of(act, number)

    with ThreadPoolExecutor(count) as pool:
        return set(pool.map(call, range(count)))


def use_files(m, number):
    fd = os.open(m / f"f{number}", os.O_WRONLY | os.O_CREAT)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.write(fd, b"x")
    os.close(fd)


@pytest.mark.parametrize("options", [[], ["--max-workers", "16"]])
def test_deep_queues_of_direct_writes(flowfs, store, options):
    system.require("fio")
    (store / "f").write_bytes(bytes(8 << 20))
    delay = "10ms" if options else "1s"
    run = flowfs.run(store, ["fio", "--name=j", f"--filename={store}/f", "--size=512k",
                             "--offset_increment=512k", "--ioengine=libaio", "--direct=1",
                             "--rw=write", "--iodepth=128", "--numjobs=16", "--thread"],
                     "--inject", f"op=write,delay={delay}", *options)
    assert [write["ret"] for write in run.trace.select("op", op="write")] == [4096] * 2048


def test_waiting_for_a_worker_is_not_held_against_the_deadline(mount, store):
    m = mount("--max-workers", "4", "--timeout", "write=2s", "--inject", "op=write,delay=300ms")
    assert crowd(48, lambda number: use_files(m, number)) == {None}
    assert [file.read_text() for file in store.iterdir()] == ["x"] * 48
    assert m.unmount().footer["timeouts"] == 0


def test_a_crowd_takes_no_thread_for_each_caller(mount, sandbox):
    m = mount("--max-workers", "4", "--transport", "device", "--engine", "sync",
              "--inject", "op=read,delay=5ms")
    fd = sandbox.open(m / "f")
    assert crowd(1000, lambda _: os.pread(fd, 1, 0)) == {None}
    # An idle worker stays for 3 s.
    names = system.run("ps", "-L", "-o", "comm=", "-p", m.pid).stdout.split()
    assert 4 <= names.count("flowfs-worker") <= MOST_WORKERS


def test_with_no_more_threads_a_slow_store_still_serves_all(mount, store, limit):  # noqa: F811
    m = mount("--inject", "op=write,delay=200ms", "--inject", "op=close,delay=150ms")
    limit(m, 4)
    assert crowd(16, lambda number: use_files(m, number)) == {None}
    assert [file.read_text() for file in store.iterdir()] == ["x"] * 16


def test_those_in_the_queue_are_freed_when_the_calls_before_them_hang(flowfs, sandbox, freezable):
    m = flowfs.mount(freezable.path, "--max-workers", "4", "--timeout", "write=500ms")
    fds = [sandbox.open(m / f"f{i}") for i in range(64)]
    with freezable.hung():
        assert crowd(64, lambda i: os.pwrite(fds[i], b"x", 0)) == {"ETIMEDOUT", "EAGAIN"}
    system.wait_until(lambda: "--max-workers is 4" in m.log, "the message")
    assert m.log.count("timed out") == 4


@pytest.mark.parametrize("threads", ["any", "few"])
def test_a_caller_in_the_queue_can_be_killed(mount, flowfs, sandbox, threads):
    m = mount("--max-workers", "4", "--inject", "op=statfs,hang")
    sandbox.defer(flowfs, "inject", m.path, "--clear")
    if threads == "few":
        limit_cgroup(sandbox, m.pid, 2)
    callers = [sandbox.spawn("stat", "-f", m.path) for _ in range(24)]
    system.wait_until(lambda: all("request_wait" in Path(f"/proc/{caller.pid}/wchan").read_text()
                                  for caller in callers), "the callers")
    for caller in callers:
        caller.kill()
    for caller in callers:
        caller.communicate(timeout=PATIENCE)
    assert {caller.returncode for caller in callers} == {-signal.SIGKILL}


def test_calls_that_wait_for_pages_do_not_keep_those_out(mount, sandbox, store):
    """Each write has the kernel write back and drop a mapping's page, while others read theirs."""
    m = mount("--max-workers", "4", "--timeout", "10s", "--inject", "op=read,delay=5ms")
    for number in range(8):
        (store / f"f{number}").write_bytes(bytes(4096))
    fds = [sandbox.open(m / f"f{number}") for number in range(8)]
    code = """
mapping = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
print(flush=True)
while True:
    mapping[4095] = 1"""
    try:
        mmap.mmap(fds[0], 0).close()
    except OSError:
        pytest.skip("this kernel cannot map an uncached file")
    mappers = [sandbox.spawn(*system.python(code, m / f"f{number}")) for number in range(4)]
    for mapper in mappers:
        mapper.stdout.readline()
    errors = crowd(64, lambda n: [os.pwrite(fds[n % 8], b"x", n) for _ in range(3)])
    for mapper in mappers:
        mapper.kill()
        mapper.communicate()
    assert errors == {None} and "timed out" not in m.log


@contextlib.contextmanager
def waiting_for_a_lock(m, sandbox, count):
    """Yields the holder's descriptor, and futures of the waiters' errors."""
    holder, *fds = [sandbox.open(m / "f") for _ in range(count + 1)]

    def take_turn(fd):
        fcntl.flock(fd, fcntl.LOCK_EX)
        fcntl.flock(fd, fcntl.LOCK_UN)

    fcntl.flock(holder, fcntl.LOCK_EX)
    with ThreadPoolExecutor(count) as pool:
        try:
            yield holder, lambda: [pool.submit(error_of, take_turn, fd) for fd in fds]
        finally:
            fcntl.flock(holder, fcntl.LOCK_UN)


def test_any_number_may_wait_for_a_lock(mount, sandbox, store):
    m = mount("--max-workers", "4")
    with waiting_for_a_lock(m, sandbox, 100) as (holder, start):
        waiters = start()
        system.wait_until(lambda: waiters_on(store / "f") + sum(w.done() for w in waiters) == 100,
                          "the waiters")
        assert os.write(holder, b"x") == 1
    assert {waiter.result() for waiter in waiters} == {None}


def test_a_holder_is_served_though_waiters_have_taken_every_thread(mount, sandbox,
                                                                   limit):  # noqa: F811
    m = mount()
    with waiting_for_a_lock(m, sandbox, 32) as (holder, start):
        limit(m, 4)
        waiters = start()
        system.wait_until(lambda: "new waits fail with ENOLCK" in m.log, "the message")
        assert os.write(holder, b"x") == 1
    assert {waiter.result() for waiter in waiters} == {None, "ENOLCK"}
