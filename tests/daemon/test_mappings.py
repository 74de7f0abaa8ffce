"""Shared mappings beside every other way of changing a file."""
import errno
import mmap
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_long

import pytest

from harness import MIB, PATIENCE, system

PAGE = mmap.PAGESIZE
PUNCH_HOLE = 3
START_WRITEBACK = 2

# Counts up in the first bytes of the page, and prints the last value that msync vouched for.
COUNTER = """
import select
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), mmap.PAGESIZE)
print(flush=True)
count = 0
while not select.select([0], [], [], 0)[0]:
    assert int.from_bytes(pages[:8], "little") == count, "a store was thrown away"
    count += 1
    pages[:8] = count.to_bytes(8, "little")
    if count % 16 == 0:
        pages.flush()
pages.flush()
print(count)
"""


def by_write(fd, source, value):
    os.pwrite(fd, value, 2048)


def by_copy(fd, source, value):
    os.pwrite(source, value, 0)
    assert os.copy_file_range(source, fd, len(value), 0, 2048) == len(value)


def by_punch(fd, source, value):
    os.pwrite(fd, value, 2048)
    assert system.libc.fallocate(fd, PUNCH_HOLE, c_long(2048), c_long(len(value))) == 0
    return bytes(len(value))


@pytest.mark.parametrize("change", [by_write, by_copy, by_punch])
def test_a_mapping_and_a_change_beside_it_keep_both(mount, sandbox, store, cache, change):
    (store / "f").write_bytes(bytes(PAGE))
    m = mount("--cache", cache, "--no-trace")
    fd, source, behind = sandbox.open(m / "f"), sandbox.open(m / "g"), sandbox.open(store / "f")
    counter = sandbox.spawn(*system.python(COUNTER, m / "f"))
    counter.stdout.readline()

    until = time.monotonic() + 1
    while time.monotonic() < until:
        value = os.urandom(8)
        value = change(fd, source, value) or value
        os.fsync(fd)
        assert os.pread(behind, 8, 2048) == value
    count, complaint = counter.communicate("\n", timeout=PATIENCE)
    assert not complaint and os.pread(behind, 8, 0) == int(count).to_bytes(8, "little")


# For each line, maps that file and stores into it a random moment later.
FIRST_STORE = """
import random, time
random.seed(1)
for line in sys.stdin:
    with open(line.strip(), "r+b") as file, mmap.mmap(file.fileno(), mmap.PAGESIZE) as pages:
        print(flush=True)
        until = time.monotonic() + random.random() / 2000
        while time.monotonic() < until:
            pass
        pages[0] = 1
        sys.stdin.readline()
    print(flush=True)
"""


def test_the_first_store_of_a_mapping_survives_a_copy_beside_it(mount, sandbox, store, cache):
    names = [str(n) for n in range(150)]
    for name in ["source", *names]:
        (store / name).write_bytes(bytes(PAGE))
    m = mount("--cache", cache, "--no-trace")
    source = sandbox.open(m / "source", os.O_RDONLY)
    mapper = sandbox.spawn(*system.python(FIRST_STORE))

    def ask(line):
        print(line, file=mapper.stdin, flush=True)
        assert mapper.stdout.readline()

    # At the lowest priority, the copier is slow to take its answer while the mapper runs.
    def copy_into_each():
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        for name in names:
            with open(m / name, "r+b") as target:
                ask(m / name)
                assert os.copy_file_range(source, target.fileno(), 8, 0, 2048) == 8
                ask("")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(copy_into_each).result()
    assert [name for name in names if (store / name).read_bytes()[0] != 1] == []


# One thread makes a mapping's first store while another copies into that page, by one descriptor.
BESIDE_A_COPY = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
static char *map;
static pthread_barrier_t both;
static void *store(void *at) {
    for (;;) {
        pthread_barrier_wait(&both);
        for (volatile int spin = rand() % 100000; spin > 0;) spin--;
        map[(long)at] = 'M';
        pthread_barrier_wait(&both);
    }
}
int main(int argc, char **argv) {
    long at = atol(argv[1]), to = atol(argv[2]);
    int source = open("source", O_RDONLY), lost = 0;
    pthread_t thread;
    char page[4096];
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&thread, 0, store, (void *)at);
    for (int round = 0; round < 1000; round++) {
        int fd = open("f", O_CREAT | O_RDWR, 0644);
        ftruncate(fd, 4096);
        map = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        pthread_barrier_wait(&both);
        copy_file_range(source, &(off_t){0}, fd, &(off_t){to}, 8, 0);
        pthread_barrier_wait(&both);
        msync(map, 4096, MS_SYNC);
        lost += pread(fd, page, 4096, 0) != 4096 || page[at] != 'M' || page[to] != 'a';
        munmap(map, 4096);
        close(fd);
        unlink("f");
    }
    printf("%d lost", lost);
}
"""


@pytest.mark.parametrize("stored, copied", [(4000, 0), (0, 4088)])
def test_a_store_survives_a_copy_through_the_mapped_descriptor(mount, sandbox, store, stored,
                                                               copied):
    system.require("gcc")
    program = sandbox.name("program")
    system.run("gcc", "-D_GNU_SOURCE", "-w", "-pthread", "-o", program, "-xc", "-",
               input=BESIDE_A_COPY)
    (store / "source").write_bytes(b"abcdefgh")
    assert system.run(program, stored, copied, cwd=mount("--no-trace").path).stdout == "0 lost"


def test_a_mapping_can_answer_a_write_that_it_has_seen(mount, sandbox, store, cache):
    (store / "f").write_bytes(bytes(PAGE))
    m = mount("--cache", cache, "--no-trace")
    fd = sandbox.open(m / "f")
    sandbox.spawn(*system.python("""
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), mmap.PAGESIZE)
while True:
    if pages[9] == 1:
        pages[9] = 2
    os.sched_yield()""", m / "f"))
    for _ in range(100):
        os.pwrite(fd, b"\1", 9)
        system.wait_until(lambda: os.pread(fd, 1, 9) == b"\2", "the mapping's answer")


def test_writeback_does_not_outlive_a_truncation_on_open(mount, store, cache):
    m = mount("--cache", cache, "--inject", "op=write,delay=5ms")
    for _ in range(5):
        old = os.open(m / "f", os.O_RDWR | os.O_CREAT)
        os.ftruncate(old, 4 * MIB)
        with mmap.mmap(old, 4 * MIB) as pages:
            pages[:] = b"O" * len(pages)
            system.libc.sync_file_range(old, c_long(0), c_long(0), START_WRITEBACK)
            (m / "f").write_bytes(b"new")
        os.close(old)
        assert (store / "f").read_bytes() == b"new"
    assert any("O_TRUNC" in record["flags"] for record in m.unmount().ops("open"))


def test_a_mapping_stores_into_a_file_that_was_emptied_and_grown(mount, sandbox, store, cache):
    (store / "f").write_bytes(b"a" * 2 * PAGE)
    m = mount("--cache", cache)
    fd = sandbox.open(m / "f")
    with mmap.mmap(fd, 2 * PAGE) as pages:
        pages[0] = 1
        (m / "f").write_bytes(b"b" * PAGE)
        os.ftruncate(fd, 2 * PAGE)
        pages[1] = pages[-1] = 2
        pages.flush()
    assert (store / "f").read_bytes() == b"b\2" + b"b" * (PAGE - 2) + bytes(PAGE - 1) + b"\2"


LATE = """
import time
fd = os.open(sys.argv[1], os.O_RDWR)
pages = mmap.mmap(fd, 8192)
assert pages[0] and pages[-1]
try:
    {call}
    sys.exit("it did not time out")
except TimeoutError:
    pass
pages[:] = b"N" * 8192
print(flush=True)
while sys.argv[2] == "polled" and os.stat(sys.argv[1]).st_size and not select.select(
        [0], [], [], 0)[0]:
    pass
input()
os.stat(sys.argv[1])
try:
    pages.flush()
except OSError as error:
    sys.exit(error.errno)
"""
LATE_CALLS = {
    "truncate": "os.ftruncate(fd, 0)",
    "open": "os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC)",
    "write": "os.pwrite(os.open(sys.argv[1], os.O_WRONLY | os.O_DIRECT), mmap.mmap(-1, 4096), 0)",
}


@pytest.mark.parametrize("op, how", [*((op, "alone") for op in LATE_CALLS), ("truncate", "polled")])
def test_what_is_stored_after_a_timeout_outlives_the_late_call(mount, sandbox, store, cache, op,
                                                               how):
    (store / "f").write_bytes(b"a" * 8192)
    m = mount("--cache", cache, "--timeout", f"{op}=200ms", "--inject",
              f"op={op},hang,count=1,after={int(op == 'open')}")
    mapper = sandbox.spawn(*system.python("import select" + LATE.format(call=LATE_CALLS[op]),
                                          m / "f", how))
    assert mapper.stdout.readline(), mapper.stderr.read()
    m.flowfs("inject", "--clear", m.path)
    m.wait_for("late", op=op)
    complaint = mapper.communicate("\n", timeout=PATIENCE)[1]
    if how == "polled" and mapper.returncode:
        assert mapper.returncode in (errno.EIO, -signal.SIGBUS), complaint
    else:
        assert (mapper.returncode, (store / "f").read_bytes()) == (0, b"N" * 8192), complaint


def test_a_write_that_hangs_does_not_overwrite_one_that_began_after_it(mount, sandbox, store):
    (store / "f").write_bytes(b"---")
    m = mount("--timeout", "write=500ms", "--slow", "50ms", "--inject", "op=write,hang,count=1")
    fd = sandbox.open(m / "f")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(os.pwrite, fd, b"11", 0)
        m.wait_for("slow", op="write")
        assert os.pwrite(fd, b"3", 2) == 1
        second = pool.submit(os.pwrite, fd, b"2", 1)
        assert isinstance(first.exception(), TimeoutError)
        assert isinstance(second.exception(), TimeoutError)


def test_a_file_that_nobody_maps_makes_no_extra_request(mount, store):
    (store / "f").write_bytes(b"old")
    m = mount()
    fd = os.open(m / "f", os.O_RDWR | os.O_TRUNC)
    os.write(fd, b"a" * 100)
    assert os.copy_file_range(fd, fd, 10, 0, PAGE) == 10
    os.close(fd)
    trace = m.unmount()
    assert trace.op("copy_file_range")["ret"] == 10
    assert not trace.ops("truncate") and not trace.ops("read") and len(trace.ops("write")) == 1
