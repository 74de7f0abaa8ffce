"""One file is used through a mount, through another job's mount, and on the store itself."""
import errno
import mmap
import os
import sqlite3

import pytest

from harness import MIB, PATIENCE, system
from harness.faults import proceed

PAGE = mmap.PAGESIZE
ROUNDS = 300

# Gives a program lock() and unlock() of the kind that it is told, and starts all at once.
LOCKING = """
import fcntl, time
os.chdir(sys.argv[1])
how, fd = sys.argv[2], os.open("f", os.O_RDWR)
guard = os.open("lock", os.O_RDWR) if "other" in how else fd
call = fcntl.flock if "flock" in how else fcntl.lockf
def lock():
    global guard
    if "close" in how:
        guard = os.open("lock", os.O_RDWR)
    call(guard, fcntl.LOCK_EX)
def unlock():
    os.close(guard) if "close" in how else call(guard, fcntl.LOCK_UN)
input()
"""
LOCKS = ["flock", "lockf", "flock on other", "lockf on other", "flock by close", "lockf by close"]

# Keeps a stat of the file in flight, and perhaps a lock on some other byte.
MEDDLER = """
import fcntl
fd = os.open(sys.argv[1] + "/f", os.O_RDWR)
while True:
    os.stat(sys.argv[1] + "/f")
    if sys.argv[2] == "locks":
        fcntl.lockf(fd, fcntl.LOCK_SH, 1, 1 << 40)
        fcntl.lockf(fd, fcntl.LOCK_UN, 1, 1 << 40)
"""


@pytest.fixture
def clients(mount, store):
    """clients(*options) gives two mounts of the store, and the store."""
    (store / "lock").touch()
    return lambda *options: [*(mount("--no-trace", *options).path for _ in range(2)), store]


def together(sandbox, code, places, *args):
    processes = [sandbox.spawn(*system.python(code, place, *args, number))
                 for number, place in enumerate(places)]
    for process in processes:
        proceed(process)
    results = [process.communicate(timeout=3 * PATIENCE) for process in processes]
    assert not any(errors for _, errors in results), results
    return [output for output, _ in results]


@pytest.mark.parametrize("how, meddling, mode", [
    ("flock", "stats", "none"), ("lockf", "stats", "none"), ("flock", "locks", "none"),
    ("flock on other", "locks", "none"), ("flock", "locks", "kernel")])
def test_records_added_at_the_end_under_a_lock_all_stay(sandbox, store, clients, how, meddling,
                                                        mode):
    (store / "f").touch()
    places = clients("--cache", mode)
    for place in places[:2]:
        sandbox.spawn(*system.python(MEDDLER, place, meddling))
    together(sandbox, LOCKING + f"""
for _ in range({5 * ROUNDS}):
    lock()
    os.lseek(fd, 0, os.SEEK_END)
    os.write(fd, b"1234567\\n")
    unlock()
    time.sleep(0)
""", places, how)
    assert (store / "f").read_bytes() == b"1234567\n" * 15 * ROUNDS


def test_an_append_by_flag_under_a_lock_lands_at_the_end(sandbox, store, clients):
    (store / "f").touch()
    together(sandbox, LOCKING + f"""
for _ in range({ROUNDS}):
    lock()
    os.pwritev(fd, [b"1234567\\n"], 0, os.RWF_APPEND)
    unlock()
    time.sleep(0)
""", clients(), "lockf")
    assert (store / "f").read_bytes() == b"1234567\n" * 3 * ROUNDS


def test_a_seek_under_a_lock_finds_the_end_of_a_file_that_shrinks_too(sandbox, store, clients):
    (store / "f").touch()
    places = clients()
    for place in places[:2]:
        sandbox.spawn(*system.python(MEDDLER, place, "stats"))
    together(sandbox, LOCKING + f"""
for round in range({3 * ROUNDS}):
    lock()
    assert os.lseek(fd, 0, os.SEEK_END) == os.fstat(fd).st_size
    os.ftruncate(fd, (round * 7 + int(sys.argv[3]) * 31) % 100)
    unlock()
    time.sleep(0)
""", places, "flock")


@pytest.mark.parametrize("how, mode", [*((how, "none") for how in LOCKS), ("lockf", "kernel"),
                                       ("flock on other", "kernel"), ("flock", "paths")])
def test_a_mapped_counter_under_a_lock_counts_every_step(sandbox, store, clients, how, mode):
    (store / "f").write_bytes(bytes(3 * PAGE))
    together(sandbox, LOCKING + f"""
counters = memoryview(mmap.mmap(fd, 0)).cast("Q")
for _ in range({ROUNDS}):
    lock()
    counters[0] += 1
    counters[-1] += 1
    unlock()
    time.sleep(0)
""", clients("--cache", mode) * 2, how)
    counters = memoryview((store / "f").read_bytes()).cast("Q")
    assert counters[0] == counters[-1] == 6 * ROUNDS


def test_a_downgrade_shows_a_reader_what_was_stored(mount, sandbox, store):
    (store / "f").write_bytes(bytes(PAGE))
    system.run(*system.python("""
import fcntl
fd = os.open(sys.argv[1], os.O_RDWR)
pages = mmap.mmap(fd, 0)
for value, call in enumerate((fcntl.lockf, fcntl.flock), 1):
    call(fd, fcntl.LOCK_EX)
    pages[0] = value
    call(fd, fcntl.LOCK_SH)
    assert open(sys.argv[2], "rb").read(1)[0] == value
""", mount() / "f", store / "f"))


def test_a_lock_shows_a_mapping_what_another_has_changed_and_added(mount, store):
    (store / "lock").touch()
    (store / "f").write_bytes(b"a" * 10)
    system.run(*system.python("""
import ctypes, fcntl
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd, guard = os.open(sys.argv[1] + "/f", os.O_RDONLY), os.open(sys.argv[1] + "/lock", os.O_RDONLY)
address = libc.mmap(None, 1 << 20, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
assert ctypes.string_at(address, 10) == b"a" * 10
for size, locked in (20, fd), (9000, guard), (70000, fd):
    data = os.urandom(size)
    os.pwrite(os.open(sys.argv[2], os.O_WRONLY), data, 0)
    fcntl.flock(locked, fcntl.LOCK_SH)
    assert ctypes.string_at(address, size) == data
    fcntl.flock(locked, fcntl.LOCK_UN)
""", mount().path, store / "f"))


@pytest.mark.parametrize("piece", [1, 1000])
def test_mappings_with_no_lock_keep_each_others_bytes(sandbox, store, clients, piece):
    (store / "f").write_bytes(b"-" * 6 * piece * 4)
    together(sandbox, LOCKING + f"""
pages, number = mmap.mmap(fd, 0), int(sys.argv[3])
for round in range(100, -1, -1):
    for at in range(number * {piece}, len(pages), 3 * {piece}):
        pages[at:at + {piece}] = bytes([round + number]) * {piece}
    pages.flush()
    at = number * {piece}
    assert os.pread(fd, {piece}, at) == bytes([round + number]) * {piece}
""", clients(), "flock")
    assert (store / "f").read_bytes() == b"".join(bytes([n]) * piece for n in range(3)) * 8


def test_two_clients_that_change_one_byte_with_no_lock_are_told(flowfs, store):
    (store / "f").write_bytes(bytes(PAGE))
    behind = os.open(store / "f", os.O_RDWR)
    run = flowfs.run(store, system.python("""
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
pages[0] += 1
os.pwrite(int(sys.argv[2]), b"\\1", 0)
try:
    pages.flush()
except OSError as error:
    print(error.errno)
""", store / "f", behind), status=125, pass_fds=[behind])
    os.close(behind)
    assert run.stdout == f"{errno.EIO}\n"
    assert "could not be stored: /f, offset 0" in run.stderr and "must lock it" in run.stderr


def test_past_the_bound_on_copies_nothing_is_undone(flowfs, tmpfs):
    (tmpfs / "f").write_bytes(b"-" * 130 * MIB)
    behind = os.open(tmpfs / "f", os.O_RDWR)
    run = flowfs.run(tmpfs, system.python("""
pages, behind = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0), int(sys.argv[2])
assert pages.find(b"x") < 0
for at, shared in (0, True), (len(pages) - 10000, False), (len(pages) - 2, True):
    pages[at] = ord("m")
    if shared:
        os.pwrite(behind, b"o", at + 1)
    try:
        pages.flush()
    except OSError as error:
        print(error.errno, end=" ")
    print(os.pread(behind, 2, at).decode())
""", tmpfs / "f", behind), status=125, pass_fds=[behind])
    os.close(behind)
    assert run.stdout.splitlines() == ["mo", "m-", f"{errno.EIO} -o"]
    assert "too much is mapped" in run.stderr


@pytest.mark.parametrize("mode", ["none", "kernel"])
def test_sqlite_in_wal_mode_keeps_every_commit(sandbox, store, clients, mode):
    with sqlite3.connect(store / "db") as db:
        db.executescript("pragma journal_mode = wal; create table t(n integer primary key, pad)")
    db.close()
    together(sandbox, """
import sqlite3
db = sqlite3.connect(sys.argv[1] + "/db", timeout=60, isolation_level=None)
db.execute("pragma synchronous = off")
input()
for round in range(150):
    db.execute("insert into t select ifnull(max(n) + 1, 0), zeroblob(1000) from t")
    assert db.execute("select max(n) from t").fetchone()[0] >= round
""", clients("--cache", mode) * 2)
    with sqlite3.connect(store / "db") as db:
        assert db.execute("select count(*) from t").fetchone() == (900,)
        assert db.execute("pragma integrity_check").fetchone() == ("ok",)
    db.close()


def test_locks_cost_a_program_on_the_store_no_reads(flowfs, store):
    system.require("gcc")
    system.run("gcc", "-w", "-o", store / "program", "-xc", "-", input="""
#include <sys/file.h>
int main(void) {
    int fd = open("f", O_CREAT | O_RDWR, 0600);
    for (int i = 0; i < 200; i++) flock(fd, LOCK_EX), flock(fd, LOCK_UN);
}""")
    trace = flowfs.run(store, [store / "program"], cwd=store).trace
    first = trace.ops("flock")[0]["flow"]
    assert len(trace.ops("flock")) == 400
    assert len([read for read in trace.ops("read") if read["flow"] > first]) < 10
