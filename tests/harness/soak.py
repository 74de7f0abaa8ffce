"""One of several processes that change the same files, and hold the store to what they were told.

A file starts with slots of one sector, dealt to the processes in turn, so all share each page. Only
its owner changes a slot. A value is acknowledged once its call and a later fsync or msync have both
succeeded, with no error on the file in between. From then on the store must have exactly that.
Until then each byte may be that of any value tried since the last acknowledged one.

Truncations change everybody's slots. So each file has a journal outside the mount, whose lock they
hold alone, and from which the others learn of them. O_DIRECT writes hold it alone too: Linux does
not keep them coherent with simultaneous cached access.

When the processes are different clients of the store, each also locks a file there for as long as
it holds the journal. On a healthy store, whoever is alone must then see through its mapping what
the store has, and can add to the log by a seek and a write. On one that hangs they do not truncate,
since no mount can keep its late calls from another client's data.

It says "ready", works until it gets a line, closes its files, says "closed", looks at the store
once more after another line, and prints how many changes of each kind were acknowledged.
"""
import contextlib
import ctypes
import errno
import fcntl
import json
import mmap
import os
import random
import select
import sys
import time
from collections import Counter, deque
from pathlib import Path
from typing import Callable, Iterator

PROCESSES = 4
FILES = ("a", "b")
SLOT = 512
SLOTS = 3 * mmap.PAGESIZE // SLOT
SIZE = 4 << 20  # what follows the slots only serves to keep writeback busy
PALETTE = 512  # values in the file that copies come from
DEADLINE = 0.05
HANG = 0.12
ZEROS = bytes(SLOT)
PUNCH_HOLE, ZERO_RANGE, SYNC_FILE_RANGE_WRITE = 3, 16, 2

libc = ctypes.CDLL(None, use_errno=True)


class Broken(Exception):
    """A promise was not kept."""


def value_of(name: str) -> bytes:
    return (f"<{name}>".encode() * SLOT)[:SLOT]


def prepare(store: Path, outside: Path) -> None:
    for name in FILES:
        with open(store / name, "wb") as file:
            file.truncate(SIZE)
        for kind in "journal", "lockf", "flock":
            (outside / f"{name}.{kind}").touch()
    (store / "palette").write_bytes(b"".join(value_of(f"copy {n}") for n in range(PALETTE)))
    for name in "log", *(f"{name}.turn" for name in FILES):
        (store / name).touch()


def checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def whole(done: int, wanted: int = SLOT) -> None:
    if done != wanted:
        raise OSError(errno.EIO, f"{done} bytes of {wanted}")


def label(value: bytes) -> str:
    return "zeros" if value == ZEROS else f"{value[:20]!r}..{value[-20:]!r}"


class Process:
    def __init__(self, mount: Path, store: Path, outside: Path, number: int, seed: int,
                 healthy: bool, shares: bool):
        self.mount, self.store, self.outside, self.number = mount, store, outside, number
        self.healthy, self.shares = healthy, shares
        self.random = random.Random(f"{seed} {number}")
        self.excused = () if healthy else (errno.ETIMEDOUT, errno.EIO, errno.EFAULT)
        self.acknowledged: Counter[str] = Counter()
        self.serial = 0
        self.scratch = os.memfd_create("value")
        self.aligned = mmap.mmap(-1, SLOT)
        self.palette = self.open("palette", os.O_RDONLY)
        self.log = self.open("log", os.O_WRONLY | (0 if shares and healthy else os.O_APPEND))
        self.appended: list[bytes] = []

    def attempt(self, call: Callable[[], object]) -> str:
        """Returns "ok", or the name of an error that a hanging store excuses."""
        try:
            call()
        except OSError as error:
            if error.errno not in self.excused:
                raise
            return errno.errorcode[error.errno]
        return "ok"

    def insist(self, call: Callable[[], object]) -> None:
        while self.attempt(call) != "ok":
            time.sleep(DEADLINE)

    def open(self, name: str, flags: int) -> int:
        fds: list[int] = []
        self.insist(lambda: fds.append(os.open(self.mount / name, flags)))
        return fds[0]

    def new_value(self) -> bytes:
        self.serial += 1
        return value_of(f"{self.number}.{self.serial}")

    def add_to_log(self, record: bytes) -> None:
        seeks = self.shares and self.healthy
        if seeks:
            fcntl.lockf(self.log, fcntl.LOCK_EX)
            os.lseek(self.log, 0, os.SEEK_END)
        whole(os.write(self.log, record), len(record))
        if seeks:
            fcntl.lockf(self.log, fcntl.LOCK_UN)

    def append(self) -> None:
        record = self.new_value()[:self.random.randrange(30, 100)] + b"\n"
        if (self.attempt(lambda: self.add_to_log(record)) == "ok"
                and self.attempt(lambda: os.fsync(self.log)) == "ok"):
            self.appended.append(record)
            self.acknowledged["append"] += 1

    def verify_log(self) -> None:
        """An append that failed may have left a part of its record before another."""
        data, at = (self.store / "log").read_bytes(), 0
        for record in self.appended:
            at = data.find(record, at)
            if at < 0:
                raise Broken(f"the log lacks the acknowledged {record!r}, or has it out of order")


class File:
    """A process's view of one file: its descriptors, and what its slots may hold."""

    def __init__(self, process: Process, name: str):
        self.process, self.name, self.random = process, name, process.random
        self.fd = process.open(name, os.O_RDWR)
        self.direct = process.open(name, os.O_RDWR | os.O_DIRECT)
        self.guard = process.open(f"{name}.turn", os.O_RDWR) if process.shares else -1
        process.insist(self.map)
        self.behind = os.open(process.store / name, os.O_RDONLY)
        self.journal = open(process.outside / f"{name}.journal", "ab+", buffering=0)
        self.journal_read = 0
        self.cuts: list[int] = []  # the lengths that it may have, until it is known to be regrown
        self.slots = range(process.number, SLOTS, PROCESSES)
        self.possible = {slot: {ZEROS} for slot in self.slots}
        self.pending: dict[int, tuple[str, bytes]] = {}
        self.history: deque[tuple[float, int | None, str]] = deque(maxlen=300)
        self.witnesses = {kind: os.open(process.outside / f"{name}.{kind}", os.O_RDONLY)
                          for kind in ("lockf", "flock")}
        self.held: set[str] = set()

    def map(self) -> None:
        self.mapping = mmap.mmap(self.fd, SIZE)

    def note(self, text: str, slot: int | None = None) -> None:
        self.history.append((time.monotonic(), slot, text))

    def broken(self, what: str, slot: int | None = None) -> Broken:
        lines = [f"  {when - time.monotonic():8.3f} s  {text}" for when, about, text in self.history
                 if about in (slot, None)]
        return Broken("\n".join([f"file {self.name}: {what}", *lines[-25:]]))

    def call(self, what: str, call: Callable[[], object], slot: int | None = None) -> bool:
        outcome = self.process.attempt(call)
        self.note(f"{what}: {outcome}", slot if outcome == "ok" else None)
        if outcome != "ok":
            self.pending.clear()
        return outcome == "ok"

    def lock_guard(self, mode: int) -> bool:
        function = getattr(fcntl, "flock" if self.name == FILES[0] else "lockf")
        return self.guard < 0 or self.call(f"guard {mode}", lambda: function(self.guard, mode))

    @contextlib.contextmanager
    def turn(self, mode: int) -> Iterator[None]:
        fcntl.flock(self.journal, mode)
        try:
            while not self.lock_guard(mode):
                time.sleep(DEADLINE)
            self.verify()
            yield
            self.verify()
            self.lock_guard(fcntl.LOCK_UN)
        finally:
            fcntl.flock(self.journal, fcntl.LOCK_UN)

    def read_journal(self) -> None:
        self.journal.seek(self.journal_read)
        text = self.journal.readall().rpartition(b"\n")
        self.journal_read += len(text[0] + text[1])
        for who, how, length, sure in map(json.loads, text[0].splitlines()):
            self.note(f"process {who}: {how} to {length}, {'done' if sure else 'unknown'}")
            self.cuts = [] if length == SIZE else [*self.cuts, length]
            for slot in self.slots:
                if slot * SLOT >= length:
                    self.pending.pop(slot, None)
                    self.possible[slot] = {ZEROS} if sure else self.possible[slot] | {ZEROS}

    def announce(self, how: str, length: int, sure: bool) -> None:
        self.journal.write(json.dumps([self.process.number, how, length, sure]).encode() + b"\n")
        self.read_journal()

    def verify(self) -> None:
        self.read_journal()
        data = os.pread(self.behind, SLOTS * SLOT, 0).ljust(SLOTS * SLOT, b"\0")
        for slot, possible in self.possible.items():
            found = data[slot * SLOT:][:SLOT]
            if found not in possible and not all(
                    byte in choices for byte, *choices in zip(found, *possible)):
                raise self.broken(f"slot {slot} (offset {slot * SLOT}) has {label(found)} on the "
                                  f"store, not {' or '.join(map(label, possible))}", slot)

    def change(self, kind: str, slot: int, value: bytes, call: Callable[[int], object]) -> None:
        self.possible[slot].add(value)
        if self.call(f"{kind} of {label(value)} in slot {slot}", lambda: call(slot * SLOT), slot):
            self.pending[slot] = kind, value

    def acknowledge(self, slots: list[int]) -> None:
        for slot in slots:
            kind, value = self.pending.pop(slot)
            self.possible[slot] = {value}
            self.process.acknowledged[kind] += 1
            self.note("acknowledged", slot)

    def fsync(self) -> None:
        if self.call("fsync", lambda: os.fsync(self.fd)):
            self.acknowledge(list(self.pending))

    def msync(self) -> None:
        if self.call("msync", self.mapping.flush):
            self.acknowledge([slot for slot, (kind, _) in self.pending.items() if kind == "store"])

    def stat(self) -> None:
        self.call("stat", lambda: os.stat(self.process.mount / self.name))

    def look(self) -> None:
        if self.mapping[:SLOTS * SLOT] != os.pread(self.behind, SLOTS * SLOT, 0):
            raise self.broken("under the lock, the mapping differs from the store")
        self.process.acknowledged["look"] += 1

    def start_writeback(self) -> None:
        self.call("sync_file_range", lambda: checked(libc.sync_file_range(
            self.fd, ctypes.c_long(0), ctypes.c_long(0), SYNC_FILE_RANGE_WRITE)))

    def copy_into_mapping(self, value: bytes, offset: int) -> None:
        """The kernel does the storing, so that a fault is EFAULT where it would be SIGBUS."""
        os.pwrite(self.process.scratch, value, 0)
        with memoryview(self.mapping)[offset:offset + len(value)] as target:
            whole(os.preadv(self.process.scratch, [target], 0), len(value))

    def store(self) -> None:
        slot, value = self.random.choice(self.slots), self.process.new_value()
        # Past the end of a file, stores to its last page succeed and mean nothing.
        if not any(0 <= slot * SLOT - cut < -cut % mmap.PAGESIZE for cut in self.cuts):
            self.change("store", slot, value, lambda at: self.copy_into_mapping(value, at))

    def regrow(self) -> bool:
        """Comes before whatever could extend the file, so that its possible lengths are known."""
        if self.cuts and self.call("regrow", lambda: os.ftruncate(self.fd, SIZE)):
            self.announce("regrow", SIZE, True)
        return not self.cuts

    def write(self, kind: str, value: bytes, call: Callable[[int], object]) -> None:
        if self.regrow():
            self.change(kind, self.random.choice(self.slots), value, call)

    def pwrite(self) -> None:
        value = self.process.new_value()
        self.write("pwrite", value, lambda at: whole(os.pwrite(self.fd, value, at)))

    def write_directly(self) -> None:
        buffer = self.process.aligned
        buffer[:] = value = self.process.new_value()
        self.write("direct", value, lambda at: whole(os.pwrite(self.direct, buffer, at)))

    def copy(self) -> None:
        n = self.random.randrange(PALETTE)
        self.write("copy", value_of(f"copy {n}"), lambda at: whole(
            os.copy_file_range(self.process.palette, self.fd, SLOT, n * SLOT, at)))

    def fallocate(self) -> None:
        kind, mode = self.random.choice([("punch", PUNCH_HOLE), ("zero", ZERO_RANGE)])
        try:
            self.write(kind, ZEROS, lambda at: checked(
                libc.fallocate(self.fd, mode, ctypes.c_long(at), ctypes.c_long(SLOT))))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:  # as on bindfs
                raise

    def open_truncating(self) -> None:
        self.forget_lock("lockf")  # any close ends it
        os.close(os.open(self.process.mount / self.name, os.O_WRONLY | os.O_TRUNC))

    def truncate(self) -> None:
        if self.random.random() < .5 and self.regrow():
            ballast = b"B" * (SIZE - SLOTS * SLOT)
            self.call("ballast", lambda: self.copy_into_mapping(ballast, SLOTS * SLOT))
            self.start_writeback()
        if self.random.random() < .5:
            how, length = "O_TRUNC", 0
            done = self.call(how, self.open_truncating)
        else:
            how, length = "ftruncate", self.random.randrange(SLOTS) * SLOT
            done = self.call(how, lambda: os.ftruncate(self.fd, length))
        sure = done and self.call("fsync", lambda: os.fsync(self.fd))
        self.announce(how, length, sure)
        if sure:
            self.process.acknowledged[how] += 1
            if (size := os.fstat(self.behind).st_size) != length:
                raise self.broken(f"the store has {size} bytes after {how} to {length}")
            self.regrow()
        elif not done and self.random.random() < .5:
            # Dirty pages that the truncation finds when it lands.
            for _ in self.slots:
                self.store()
            time.sleep(HANG)
            self.stat()
            self.msync()

    def forget_lock(self, kind: str) -> None:
        self.held.discard(kind)
        fcntl.flock(self.witnesses[kind], fcntl.LOCK_UN)

    def lock(self) -> None:
        """Whoever is granted a lock takes its twin outside the mount, which must then be free."""
        kind = self.random.choice(["lockf", "flock"])
        function = getattr(fcntl, kind)
        if kind in self.held:
            self.forget_lock(kind)
            self.call(f"{kind} unlock", lambda: function(self.fd, fcntl.LOCK_UN))
            return
        try:
            if not self.call(kind, lambda: function(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)):
                return
        except BlockingIOError:
            return
        try:
            fcntl.flock(self.witnesses[kind], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self.broken(f"{kind} was granted while another process holds it") from None
        self.held.add(kind)
        self.process.acknowledged[kind] += 1

    def step(self) -> None:
        shared = {self.store: 30, self.pwrite: 14, self.copy: 5, self.fallocate: 6, self.fsync: 14,
                  self.msync: 6, self.start_writeback: 3, self.stat: 3, self.lock: 8,
                  self.process.append: 4}
        alone = {self.write_directly: 4, self.truncate: 2}
        if self.process.shares and self.process.healthy:
            alone[self.look] = 10
        elif self.process.shares:
            del alone[self.truncate]
        weights = shared | alone
        action = self.random.choices(list(weights), list(weights.values()))[0]
        with self.turn(fcntl.LOCK_EX if action in alone else fcntl.LOCK_SH):
            action()

    def close(self) -> None:
        with self.turn(fcntl.LOCK_SH):
            self.fsync()
            for kind in self.witnesses:
                self.forget_lock(kind)
            self.mapping.close()
            self.call("close", lambda: os.close(self.direct))
            self.call("close", lambda: os.close(self.fd))
        if self.guard >= 0:
            self.call("close", lambda: os.close(self.guard))


def meet(word: str) -> None:
    print(word, flush=True)
    os.read(0, 1)


def main(mount: str, store: str, outside: str, number: str, seed: str, condition: str,
         clients: str) -> None:
    process = Process(Path(mount), Path(store), Path(outside), int(number), int(seed),
                      condition == "healthy", clients != "1")
    files = [File(process, name) for name in FILES]
    meet("ready")
    while not select.select([0], [], [], 0)[0]:
        process.random.choice(files).step()
        if process.random.random() < .2:
            time.sleep(.001)  # or refusals, which are quick, would be most of the steps
    os.read(0, 1)
    for file in files:
        file.close()
    process.attempt(lambda: os.close(process.log))
    process.attempt(lambda: os.close(process.palette))
    meet("closed")
    for file in files:
        file.verify()
    process.verify_log()
    print(json.dumps(process.acknowledged))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Broken as broken:
        sys.exit(f"process {sys.argv[4]}, {broken}")
