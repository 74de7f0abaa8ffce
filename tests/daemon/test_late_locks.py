"""A late lock call never changes what its owner was granted, before or since."""
import contextlib
import os
import random
import signal
import threading
import time
from fcntl import F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK
from pathlib import Path

import pytest

from harness import PATIENCE, system
from harness.trace import Trace
from harness.twin import Child, attempt
from test_locks import FAMILIES, lock, ranged, waiters_on

R, W, U = F_RDLCK, F_WRLCK, F_UNLCK
BYTES = 12  # The last of them stands for the rest of the file.
DEADLINES = "--timeout", "lock=200ms", "--timeout", "close=200ms"
each_family = pytest.mark.parametrize("family", FAMILIES)


def put(family, fd, kind, start=0, end=BYTES):
    if family == "flock":
        return attempt(lock, family, fd, kind)
    command = F_SETLK if family == "fcntl" else F_OFD_SETLK
    length = 0 if end == BYTES else end - start
    return attempt(lambda: ranged(fd, command, kind, start, length) and None)


def held(path):
    """The strongest lock on each byte, as the kernel lists them."""
    found = os.stat(path)
    name = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}:{found.st_ino}"
    kinds = [U] * BYTES
    for line in Path("/proc/locks").read_text().splitlines():
        *_, kind, _, file, first, last = line.split()
        if file == name and "->" not in line:
            for byte in range(int(first), BYTES if last == "EOF" else int(last) + 1):
                kinds[byte] = W if kind == "WRITE" else R
    return kinds


def wait_for_late(top, count):
    system.wait_until(lambda: len(Trace(top.trace_path, live=True).select("late")) >= count,
                      "the late calls")


def let_go(top, count=1):
    top.flowfs("inject", top.path, "--clear")
    wait_for_late(top, count)


def hold_next(top, op="lock"):
    top.flowfs("inject", top.path, f"op={op},delay=1h,count=1")


class LockingBindfs:
    """Passes locks on to the files `behind` it, so that they hang with it.

    Any close of a file drops its record locks there, so a test must not fork while it holds some.
    """

    def __init__(self, sandbox):
        system.require("bindfs")
        self.behind, self.path = sandbox.mkdir("behind"), sandbox.mkdir("bindfs")
        self.server = sandbox.spawn("bindfs", "-f", "--multithreaded", "--enable-lock-forwarding",
                                    self.behind, self.path)
        system.wait_until(lambda: system.is_fuse_mount(self.path), "bindfs to mount")
        sandbox.defer(self.server.wait, PATIENCE)
        sandbox.defer(system.detach, self.path)

    @contextlib.contextmanager
    def hung(self):
        try:
            self.server.send_signal(signal.SIGSTOP)
            system.wait_until(lambda: system.thread_states(self.server.pid) == {"T"}, "the stop")
            yield
        finally:
            self.server.send_signal(signal.SIGCONT)


@each_family
def test_the_store_holds_what_each_owner_was_told(mount, sandbox, store, family):
    """Owners share each file, except for fcntl, where this process is the only one."""
    seed = FAMILIES.index(family)
    dice = random.Random(seed)
    top = mount("--timeout", "lock=70ms", "--timeout", "close=70ms")
    names = "aabb" if family != "fcntl" else "abcd"
    fds = [sandbox.open(top / name) for name in names]
    told = [[U] * BYTES for _ in names]

    def step():
        owner, kind = dice.randrange(len(fds)), dice.choice([R, R, W, W, U])
        start, end = (0, BYTES) if family == "flock" else sorted(dice.sample(range(BYTES + 1), 2))
        if family == "fcntl" and dice.random() < 0.1:
            kind, start, end = U, 0, BYTES
            result = attempt(os.close, os.dup(fds[owner]))
        else:
            result = put(family, fds[owner], kind, start, end)
        assert result in (None, "EAGAIN", "ETIMEDOUT")
        if result is None or kind == U:
            told[owner][start:end] = [kind] * (end - start)
        elif result == "EAGAIN" and family == "flock":
            told[owner] = [U] * BYTES
        return result == "ETIMEDOUT"

    def agrees():
        for name in set(names):
            owners = [kinds for kinds, other in zip(told, names) if other == name]
            if held(store / name) != [W if W in byte else R if R in byte else U
                                      for byte in zip(*owners)]:
                return False
        return True

    late = 0
    for turn in range(4):
        for op in ("lock", "close"):
            top.flowfs("inject", top.path,
                       f"op={op},delay=1h,probability=0.2,seed={seed * 10 + turn}")
        late += sum(step() for _ in range(25))
        let_go(top, late)
        system.wait_until(agrees, f"the store to hold {told}")
    assert late > 5


@each_family
def test_a_late_unlock_spares_what_was_granted_since(mount, sandbox, store, family):
    top = mount(*DEADLINES)
    fd = sandbox.open(top / "f")
    assert put(family, fd, W) is None
    hold_next(top)
    assert put(family, fd, U) == "ETIMEDOUT"
    assert put(family, fd, R, 4, 8) is None
    let_go(top)
    assert held(store / "f") == ([R] * BYTES if family == "flock" else [U] * 4 + [R] * 4 + [U] * 4)


@pytest.mark.parametrize("family, op", [("fcntl", "close"), ("ofd", "release")])
def test_a_late_close_drops_only_the_locks_from_before_it(mount, sandbox, store, family, op):
    top = mount(*DEADLINES, "--timeout", "release=200ms")
    fd = os.open(top / "f", os.O_RDWR | os.O_CREAT)
    assert put(family, fd, R, 0, 8) is None
    hold_next(top, op)
    attempt(os.close, fd)
    top.wait_for("timeout", op=op)
    assert put(family, sandbox.open(top / "f"), R, 4, 12) is None
    let_go(top)
    assert held(store / "f") == [U] * 4 + [R] * 8


@each_family
def test_a_killed_caller_leaves_the_locks_of_its_open_file(mount, sandbox, store, family):
    top = mount("--slow", "50ms")
    fd = sandbox.open(top / "f")
    assert put(family, fd, R, 0, 4) is None
    before = held(store / "f")
    hold_next(top)
    child = Child(lambda: put(family, fd, R if family == "fcntl" else W))
    top.wait_for("slow", pid=child.pid)
    os.kill(child.pid, signal.SIGKILL)
    os.waitpid(child.pid, 0)
    os.close(child.pipe)
    let_go(top)
    assert held(store / "f") == before


@pytest.mark.parametrize("ending", ["ETIMEDOUT", "EINTR"])
def test_an_upgrade_that_is_given_up_keeps_the_shared_lock(mount, sandbox, store, ending):
    def give_up(*_):
        raise InterruptedError(4, "interrupted")

    def upgrade():
        signal.signal(signal.SIGUSR1, give_up)
        return attempt(lock, "flock", fd, W, True)

    top = mount(*(DEADLINES if ending == "ETIMEDOUT" else ()))
    fd, other = sandbox.open(top / "f"), sandbox.open(store / "f")
    lock("flock", fd, R)
    lock("flock", other, R)
    child = Child(upgrade)
    if ending == "EINTR":
        system.wait_until(lambda: waiters_on(store / "f"), "the waiter")
        os.kill(child.pid, signal.SIGUSR1)
    assert child.result() == ending
    wait_for_late(top, ending == "ETIMEDOUT")
    lock("flock", other, U)
    assert held(store / "f") == [R] * BYTES


def test_a_wait_does_not_stop_the_other_threads_of_its_owner(mount, sandbox, store):
    fd, other = sandbox.open(mount() / "f"), sandbox.open(store / "f")
    assert put("ofd", other, W, 0, 2) is None
    waiter = threading.Thread(target=ranged, args=(fd, F_OFD_SETLKW, R, 0, 8))
    waiter.start()
    try:
        system.wait_until(lambda: waiters_on(store / "f"), "the waiter")
        assert (put("ofd", fd, W, 4, 12), put("ofd", fd, U, 6, 10)) == (None, None)
    finally:
        put("ofd", other, U)
        waiter.join()
    assert held(store / "f") == [R] * 8 + [U] * 2 + [W] * 2


@pytest.mark.parametrize("family", ["ofd", "flock"])
@pytest.mark.parametrize("before, late", [(R, W), (W, R), (W, U)],
                         ids=["upgrade", "downgrade", "unlock"])
def test_a_call_that_hangs_in_the_store(flowfs, sandbox, family, before, late):
    slow = LockingBindfs(sandbox)
    top = flowfs.mount(slow.path, *DEADLINES)
    fd, rival = sandbox.open(top / "f"), sandbox.open(slow.behind / "f")
    assert put(family, fd, before, 2, 6) is None
    expected = [U] * BYTES if late == U else held(slow.behind / "f")

    # It would get in if the write lock were weakened for just a moment.
    reader = threading.Thread(target=lock, args=(family, rival, R, True), daemon=True)
    if late == R:
        reader.start()
    with slow.hung():
        assert put(family, fd, late, 0, 8) == "ETIMEDOUT"
        time.sleep(0.3)
        assert put(family, fd, W, 4, 5) == "ETIMEDOUT"
    wait_for_late(top, 1)
    assert held(slow.behind / "f") == expected
    top.wait_for("op", blocked_by=top.wait_for("timeout")["flow"])

    assert put(family, fd, U) is None
    if late == R:
        reader.join()
        lock(family, rival, U)
    assert held(slow.behind / "f") == [U] * BYTES


@each_family
def test_waiting_for_a_free_lock_has_a_deadline(flowfs, sandbox, report, family):
    slow = LockingBindfs(sandbox)
    top = flowfs.mount(slow.path, "--timeout", "500ms")
    fd = sandbox.open(top / "f")
    with slow.hung():
        assert attempt(lock, family, fd, W, True) == "ETIMEDOUT"
    wait_for_late(top, 1)
    assert held(slow.behind / "f") == [U] * BYTES
    lock(family, fd, W, True)
    assert "timed out after 500 ms: /f" in top.log
    assert len(report(top.trace_path)["incidents"]) == 1
