"""Callers that the kernel queues behind a hung request, and time in which nothing ran."""
import fcntl
import os
import select
import signal
import time
from pathlib import Path

import pytest

from harness import PATIENCE, system

CALLERS = 100
DEADLINE = 1.0

# Each child has d/f open and d as its directory. It prints a byte when ready, and when freed.
CROWD = """
os.chdir(sys.argv[1])
go, _ = os.pipe()
shared = os.open("f", os.O_RDWR)
for n in range(int(sys.argv[2])):
    if os.fork() == 0:
        fd = os.open("f", os.O_RDWR)
        os.write(1, b"%d " % os.getpid())
        os.read(go, 1)
        try:
            eval(sys.argv[3 + n % len(sys.argv[3:])])
        except OSError:
            pass
        os.write(1, b".")
        os.read(0, 1)
        os._exit(0)
os.read(0, 1)
os.write(_, bytes(int(sys.argv[2])))
for n in range(int(sys.argv[2])):
    os.wait()
"""
CALLS = {
    "fsync": ["os.fsync(fd)"],
    "create": ["os.open(f'n{n}', os.O_CREAT)"],
    "one-path": ["os.stat('x')"],
    "one-offset": ["os.read(shared, 1)"],
    "mixed": ["os.fsync(fd)", "os.mkdir(f'n{n}')", "os.ftruncate(fd, n)", "os.stat(f'x{n}')",
              "os.pwrite(fd, b'x', 1 << 20)", "os.rename('f', f'g{n}')", "os.fchmod(fd, 0o600)",
              "os.listdir()", "os.unlink(f'x{n}')", "os.posix_fallocate(fd, 0, 99)"],
}


def read_until(crowd, done):
    seen = b""
    while not done(seen):
        assert select.select([crowd.stdout], [], [], PATIENCE)[0], f"stuck at {seen}"
        seen += os.read(crowd.stdout.fileno(), 4096)
    return seen


def gather(sandbox, store, m, calls):
    (store / "d").mkdir()
    (store / "d/f").write_bytes(bytes(4096))
    crowd = sandbox.spawn(*system.python(CROWD, m / "d", CALLERS, *calls))
    return crowd, [int(pid) for pid in read_until(
        crowd, lambda seen: seen.count(b" ") == CALLERS).split()]


def release(crowd):
    crowd.stdin.write("\n")
    crowd.stdin.flush()


@pytest.mark.parametrize("kind", CALLS)
def test_all_who_queue_behind_a_hang_are_freed_in_two_deadlines(flowfs, sandbox, stoppable, kind):
    m = flowfs.mount(stoppable.path, "--timeout", DEADLINE)
    crowd, _ = gather(sandbox, stoppable.path, m, CALLS[kind])
    os.posix_fadvise(sandbox.open(stoppable.path / "d/f"), 0, 0, os.POSIX_FADV_DONTNEED)
    with stoppable.hung():
        release(crowd)
        read_until(crowd, lambda seen: len(seen) == CALLERS)
    crowd.communicate(timeout=PATIENCE)
    system.wait_until(lambda: not m.flowfs("status", m.path).stdout.count("Given up"), "the thaw")
    trace = m.unmount()

    failed = trace.select("op", error="ETIMEDOUT")
    span_us = (max(r["ts_us"] + r["dur_ns"] / 1000 for r in failed)
               - min(r["ts_us"] for r in failed))
    # A deadline for each would be a hundred. The third is for starting them on a busy machine.
    assert span_us < 3 * DEADLINE * 1e6
    hung = {r["flow"] for r in trace.select("timeout", deadline_ns=DEADLINE * 1e9)}
    refused = [r for r in failed if r["flow"] not in hung]
    assert len(refused) >= CALLERS / 2 and {r["blocked_by"] for r in refused} <= hung
    assert len(m.log.splitlines()) < len(hung) + 20
    flowfs("check", m.trace_path)


def test_killed_callers_that_queue_all_go(flowfs, sandbox, stoppable):
    m = flowfs.mount(stoppable.path, "--timeout", "0", "--slow", "200ms")
    crowd, pids = gather(sandbox, stoppable.path, m, CALLS["fsync"] + CALLS["create"])
    with stoppable.hung():
        release(crowd)
        m.wait_for("slow", op="fsync")
        start = time.monotonic()
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        system.wait_until(lambda: not Path(
            f"/proc/{crowd.pid}/task/{crowd.pid}/children").read_text(), "the callers to go")
        assert time.monotonic() - start < CALLERS * 0.2 / 4  # each alone is seen after 0.2 s
    crowd.wait(PATIENCE)


def test_a_hung_name_does_not_shut_out_its_neighbours(mount, store):
    (store / "healthy").write_text("fine")
    m = mount("--timeout", "lookup=400ms", "--inject", "op=lookup,path=/hung,hang")
    for _ in range(10):
        with pytest.raises(TimeoutError):
            os.stat(m / "hung")
        assert (m / "healthy").read_text() == "fine"
    assert m.unmount().footer["timeouts"] == 2


# Each leaves a lookup of every name in DEAD hung, in its own way.
DEAD = [f"dead{n}" for n in range(8)]
SURVEYS = {
    "one-thread": "stat dead*",
    "one-after-another": "for name in dead*; do stat $name; done",
    "together": "for name in dead*; do stat $name & done; wait",
    "queued": "for name in dead*; do unlink $name & done; wait; sleep 1",
}


def assert_only_the_dead_names_fail(sandbox, directory, survey):
    work = "cat healthy; echo new >made; mkdir sub; mv made moved; cat moved; rm moved; echo *"
    script = f"cd {directory}; {SURVEYS[survey]} >/dev/null; set -e; {work}"
    process = sandbox.spawn("bash", "-c", script)
    output, errors = process.communicate(timeout=PATIENCE)
    assert output == f"fine\nnew\n{' '.join(DEAD)} healthy sub\n", errors
    assert errors.count("timed out") == len(DEAD)


@pytest.mark.parametrize("survey", SURVEYS)
def test_hung_names_do_not_shut_their_directory(mount, sandbox, store, survey):
    for name in *DEAD, "healthy":
        (store / name).write_text("fine\n")
    m = mount("--timeout", DEADLINE, "--inject", "op=lookup,path=/dead*,hang")
    assert_only_the_dead_names_fail(sandbox, m.path, survey)


def test_a_dead_store_below_a_directory_costs_only_its_own_files(mount, sandbox, store, stoppable):
    (store / "healthy").write_text("fine\n")
    for name in DEAD:
        for directory in store, stoppable.path:
            (directory / name).touch()
        system.run("mount", "--bind", stoppable.path / name, store / name)
        sandbox.defer(system.detach, store / name)
    m = mount("--timeout", DEADLINE)
    with stoppable.hung():
        assert_only_the_dead_names_fail(sandbox, m.path, "one-thread")


def test_a_directory_is_in_use_while_its_names_hang_one_by_one(mount, sandbox, store):
    m = mount("--timeout", DEADLINE, "--inject", "op=lookup,path=/dead*,hang")
    survey = sandbox.spawn("stat", *(m / name for name in DEAD))
    while survey.poll() is None:
        (m / "healthy").write_text("fine")
        assert os.listdir(m.path) == ["healthy"]
        os.unlink(m / "healthy")
    assert m.unmount().footer["timeouts"] == len(DEAD)


def test_all_who_queue_for_hung_names_are_freed_in_two_deadlines(mount, sandbox, store):
    m = mount("--timeout", DEADLINE, "--inject", "op=lookup,path=/d/x*,hang")
    crowd, _ = gather(sandbox, store, m, ["os.unlink(f'x{n}')", "os.mkdir(f'n{n}')"])
    release(crowd)
    read_until(crowd, lambda seen: len(seen) == CALLERS)
    crowd.communicate(timeout=PATIENCE)
    failed = m.unmount().select("op", error="ETIMEDOUT")
    assert len(failed) >= CALLERS / 2
    assert max(r["ts_us"] for r in failed) - min(r["ts_us"] for r in failed) < 3 * DEADLINE * 1e6


def test_a_file_can_be_read_while_its_fsync_hangs(mount, sandbox, store):
    (store / "f").write_text("fine")
    m = mount("--timeout", "fsync=200ms", "--inject", "op=fsync,hang")
    fd = sandbox.open(m / "f")
    with pytest.raises(TimeoutError):
        os.fsync(fd)
    assert os.pread(fd, 4, 0) == b"fine"


@system.needs("ior")
def test_ior_ranks_on_a_shared_file_time_out_together(flowfs, store):
    run = flowfs.run(store, system.mpirun(8, "ior", "-we", "-t4k", "-b4k", "-o", store / "f"),
                     "--timeout", "fsync=1s", "--inject", "op=fsync,hang", status=124)
    ends = [r["ts_us"] + r["dur_ns"] / 1000 for r in run.trace.ops("fsync")]
    assert len(ends) == 8 and max(ends) - min(ends) < 1e6


def test_a_suspension_does_not_count_against_a_deadline(mount, sandbox):
    m = mount("--timeout", "mkdir=1s", "--slow", "50ms", "--inject", "op=mkdir,hang")
    daemon = m.pid
    caller = sandbox.spawn("mkdir", m / "d")
    m.wait_for("slow", op="mkdir")
    try:
        os.kill(daemon, signal.SIGSTOP)
        time.sleep(1.3)
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert caller.wait(PATIENCE) == 1
    assert m.wait_for("timeout", op="mkdir")["age_ns"] > 2.2e9
    system.wait_until(lambda: "did not run for" in m.log, "the message")


def test_signals_do_not_pile_up_at_a_lock_waiter_that_is_stuck(mount, sandbox):
    m = mount("--timeout", "lock=50ms", "--inject", "op=flock,hang")
    with pytest.raises(TimeoutError):
        fcntl.flock(sandbox.open(m / "f"), fcntl.LOCK_EX)
    time.sleep(0.3)
    pending = [int(line.split()[1], 16) for status in system.thread_files(m.pid, "status").values()
               for line in status.splitlines() if line.startswith("SigPnd")]
    assert any(pending) and max(pending) < 1 << 31, "only real-time signals queue"


def test_no_worker_closes_a_forgotten_file(mount, sandbox, store):
    """Nothing watches a worker then, and on many stores a deleted file's last close can hang."""
    system.require("strace")
    m = mount()
    (store / "f").write_text("x")
    held = os.open(m / "f", os.O_PATH)
    os.unlink(m / "f")
    strace = sandbox.spawn("strace", "-fy", "--decode-pids=comm", "-e", "close", "-p", m.pid)
    assert "attached" in strace.stderr.readline()
    os.close(held)
    closing = next(line for line in strace.stderr if f"{store}/f" in line)
    strace.terminate()
    assert "flowfs-closer" in closing
