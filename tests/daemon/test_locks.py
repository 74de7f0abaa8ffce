"""fcntl, OFD and flock locks hold on the backing file, and waiting for one harms nobody."""
import fcntl
import os
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from fcntl import F_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK

import pytest

from harness import PATIENCE, system
from harness.twin import Child, attempt, compare, elsewhere, make, read

FAMILIES = ("fcntl", "ofd", "flock")
FLOCK = struct.Struct("hhqqi4x")


def ranged(fd, command, kind=F_WRLCK, start=0, length=0):
    return FLOCK.unpack(fcntl.fcntl(fd, command, FLOCK.pack(kind, 0, start, length, 0)))


def lock(family, fd, kind=F_WRLCK, wait=False):
    if family == "flock":
        how = {F_WRLCK: fcntl.LOCK_EX, F_RDLCK: fcntl.LOCK_SH, F_UNLCK: fcntl.LOCK_UN}[kind]
        fcntl.flock(fd, how | (0 if wait else fcntl.LOCK_NB))
    else:
        commands = {"fcntl": (F_SETLK, F_SETLKW), "ofd": (F_OFD_SETLK, F_OFD_SETLKW)}
        ranged(fd, commands[family][wait], kind)


def opened(name):
    return os.open(name, os.O_RDWR | os.O_CREAT)


def is_free(family, name, kind=F_WRLCK):
    def probe():
        fd = opened(name)
        lock(family, fd, kind)
        lock(family, fd, F_UNLCK)
    return elsewhere(probe) is None


def waiters_on(path):
    with open("/proc/locks") as table:
        return sum("->" in line and f":{path.stat().st_ino} " in line for line in table)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


def conflicts(backing):
    for held in FAMILIES:
        for holder, other in ((held, backing / held), (backing / held, held), (held, held)):
            fd = opened(holder)
            for kind in (F_RDLCK, F_WRLCK, F_UNLCK):
                lock(held, fd, kind)
                yield held, kind, [is_free(asked, other, wanted)
                                   for asked in FAMILIES for wanted in (F_RDLCK, F_WRLCK)]


def closing(backing):
    for name in FAMILIES:
        fd, second = opened(name), opened(name)
        lock(name, fd)
        yield name, attempt(lock, name, second), elsewhere(lock, name, fd)
        elsewhere(os.close, fd)
        yield name, is_free(name, name)
        os.close(second)
        yield name, is_free(name, name)
        lock(name, fd)
        duplicate = os.dup(fd)
        os.close(fd)
        yield name, is_free(name, name)
        os.close(duplicate)
        for _ in range(100):
            fd = opened(name)
            yield name, attempt(lock, name, fd)
            os.close(fd)
        yield elsewhere(lambda: lock(name, opened(name))), is_free(name, name)


def ranges_and_holders(backing):
    for holder in ("a", backing / "b"):
        fd = opened(holder)
        ranged(fd, F_SETLK, F_WRLCK, 10, 90)
        ranged(fd, F_SETLK, F_UNLCK, 40, 10)
        ranged(fd, F_SETLK, F_RDLCK, 60, 0)
        for start in (0, 10, 45, 55, 1 << 62):
            *found, pid = elsewhere(
                lambda: ranged(opened(os.path.basename(holder)), F_GETLK, F_WRLCK, start, 1))
            yield found, pid == os.getpid()
    yield ranged(opened("a"), F_GETLK)[0]


def access_modes(backing):
    make("a")
    reader, writer = os.open("a", os.O_RDONLY), os.open("a", os.O_WRONLY)
    for name in FAMILIES:
        for fd in (reader, writer):
            yield [attempt(lock, name, fd, kind) for kind in (F_RDLCK, F_WRLCK, F_UNLCK)]


def upgrading_through_another_descriptor(backing):
    make("a")
    ranged(os.open("a", os.O_RDONLY), F_SETLK, F_RDLCK, 0, 10)
    ranged(os.open("a", os.O_WRONLY), F_SETLK, F_WRLCK, 5, 10)
    for start in (0, 5, 14, 15):
        yield elsewhere(lambda: ranged(opened(backing / "a"), F_GETLK, F_WRLCK, start, 1)[:4])


def test_same_as_a_plain_directory(mount, cache):
    compare(mount("--cache", cache, "--allow-other"), conflicts, closing, ranges_and_holders,
            access_modes, upgrading_through_another_descriptor)


@pytest.mark.parametrize("ending", [signal.SIGUSR1, signal.SIGKILL])
def test_a_waiter_can_be_interrupted(mount, sandbox, store, family, ending):
    def give_up(*_):
        raise InterruptedError(4, "interrupted")

    def wait():
        signal.signal(signal.SIGUSR1, give_up)
        return attempt(lock, family, opened(top / "f"), wait=True)

    top = mount()
    holder = sandbox.open(store / "f")
    lock(family, holder)
    waiter = Child(wait)
    system.wait_until(lambda: waiters_on(store / "f"), "the waiter")
    os.kill(waiter.pid, ending)
    if ending == signal.SIGKILL:
        os.waitpid(waiter.pid, 0)
        os.close(waiter.pipe)
    else:
        assert waiter.result() == "EINTR"
    system.wait_until(lambda: not waiters_on(store / "f"), "the wait to end")
    lock(family, holder, F_UNLCK)
    assert is_free(family, store / "f")


def test_a_wait_past_its_deadline_takes_no_lock_later(mount, sandbox, store, family):
    fd = sandbox.open(mount("--timeout", "lock=200ms") / "f")
    holder = sandbox.open(store / "f")
    lock(family, holder)
    assert elsewhere(lock, family, fd, F_WRLCK, True) == "ETIMEDOUT"
    system.wait_until(lambda: not waiters_on(store / "f"), "the wait to end")
    lock(family, holder, F_UNLCK)
    assert is_free(family, store / "f")
    lock(family, fd, wait=True)


@pytest.mark.parametrize("kind", ["ofd", "flock"])
def test_hundreds_of_waiters_stall_nothing(mount, sandbox, store, kind):
    def take_turn():
        with open(top / "f", "r+b", buffering=0) as file:
            lock(kind, file.fileno(), wait=True)
            os.pwrite(file.fileno(), b"%d" % (int(file.read()) + 1), 0)

    top = mount()
    make(top / "f", b"0")
    holder = sandbox.open(top / "f")
    lock(kind, holder)
    with ThreadPoolExecutor(300) as pool:
        try:
            turns = [pool.submit(take_turn) for _ in range(300)]
            system.wait_until(lambda: waiters_on(store / "f") >= 300, "all the waiters")
            make(top / "other", b"data")
            assert (read(top / "other"), read(top / "f")) == (b"data", b"0")
        finally:
            lock(kind, holder, F_UNLCK)
        for turn in turns:
            turn.result(PATIENCE)
    assert read(store / "f") == b"300"


def take_in_a_ring(family, names):
    """Each process locks one of NAMES, then waits for the next. Returns how each wait ended."""
    command = F_SETLKW if family == "fcntl" else F_OFD_SETLKW
    locked, waiting = os.pipe(), os.pipe()

    def play(number):
        (name, byte), (next_name, next_byte) = names[number], names[(number + 1) % len(names)]
        files = {path: opened(path) for path in (name, next_name)}
        ranged(files[name], command, F_WRLCK, byte, 1)
        os.write(locked[1], b".")
        os.read(waiting[0], 1)
        return attempt(lambda: ranged(files[next_name], command, F_WRLCK, next_byte, 1) and "ok")

    children = [Child(lambda: play(number)) for number in range(len(names))]
    for _ in children:
        os.read(locked[0], 1)
    os.write(waiting[1], b"." * len(children))
    results = sorted(child.result() for child in children)
    for fd in (*locked, *waiting):
        os.close(fd)
    return results


@pytest.mark.parametrize("places", ["a0 a1", "a0 b0", "a0 a1 b0 c5 a9"])
def test_one_caller_of_a_deadlock_is_told(mount, places):
    top = mount("--timeout", "lock=20s")
    names = [(top / place[0], int(place[1])) for place in places.split()]
    assert take_in_a_ring("fcntl", names) == ["EDEADLOCK", *["ok"] * (len(names) - 1)]


def test_a_cycle_of_ofd_locks_waits_as_on_the_store(mount):
    top = mount("--timeout", "lock=500ms")
    results = take_in_a_ring("ofd", [(top / "f", 0), (top / "f", 1)])
    assert results in (["ETIMEDOUT", "ok"], ["ETIMEDOUT", "ETIMEDOUT"])


def test_two_readers_cannot_both_become_the_writer(mount, store):
    def upgrade():
        fd = opened(top / "f")
        ranged(fd, F_SETLK, F_RDLCK)
        system.wait_until(lambda: waiters_on(store / "f"), "the other upgrade")
        return attempt(ranged, fd, F_SETLKW)

    def first():
        fd = opened(top / "f")
        ranged(fd, F_SETLK, F_RDLCK)
        second = Child(upgrade)
        system.wait_until(lambda: ranged(fd, F_GETLK)[0] == F_RDLCK, "the other reader")
        ranged(fd, F_SETLKW)
        return second.result()

    top = mount("--timeout", "lock=20s")
    assert elsewhere(first) == "EDEADLOCK"


def test_a_wait_for_a_holder_outlasts_the_general_deadline(mount, sandbox, store, family):
    top = mount("--timeout", "500ms")
    holder = sandbox.open(store / "f")
    lock("flock" if family == "flock" else "ofd", holder)
    waiter = Child(lambda: attempt(lock, family, opened(top / "f"), wait=True))
    system.wait_until(lambda: waiters_on(store / "f"), "the waiter")
    time.sleep(1)
    lock("flock" if family == "flock" else "ofd", holder, F_UNLCK)
    assert waiter.result() is None
    assert not top.unmount().select("timeout")


def test_a_close_spares_the_lock_that_another_thread_waits_for(mount, sandbox, store):
    def wait_and_close():
        fd = opened(top / "f")
        waiter = threading.Thread(target=lock, args=("fcntl", fd, F_WRLCK, True))
        waiter.start()
        system.wait_until(lambda: waiters_on(store / "f"), "the waiter")
        os.close(opened(top / "f"))
        lock("ofd", holder, F_UNLCK)
        waiter.join()
        time.sleep(0.1)
        return is_free("fcntl", store / "f")

    top = mount()
    holder = sandbox.open(store / "f")
    lock("ofd", holder)
    assert elsewhere(wait_and_close) is False
