"""The kernel may drop a page that a write has filled, and read it again before it is sent."""
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_long

import pytest

from harness import KIB, system

PAGE = mmap.PAGESIZE
MANY = 100  # more reads than flowfs remembers
WRITE_AND_WAIT = 7


def map_without_readahead(fd):
    pages = mmap.mmap(fd, 0)
    pages.madvise(mmap.MADV_RANDOM)
    return pages


@pytest.mark.parametrize("size", [2 * PAGE, 512, MANY * PAGE],
                         ids=["overwrite", "append", "many reads"])
def test_a_write_survives_its_page_being_read_again(mount, sandbox, store, cache, size):
    """The write fills its first page, and then waits for the rest of its bytes to be read."""
    (store / "f").write_bytes(bytes(max(size, PAGE)))
    (store / "slow").write_bytes(bytes(PAGE))
    m = mount("--cache", cache, "--inject", "op=read,path=/slow,delay=1s")
    fd = sandbox.open(m / "f")
    first = b"N" * (PAGE - 512)
    with (map_without_readahead(fd) as pages, ThreadPoolExecutor(1) as pool,
          mmap.mmap(sandbox.open(m / "slow"), PAGE, mmap.MAP_PRIVATE) as slow):
        os.ftruncate(fd, size)
        os.pwrite(fd, pages[:1], 0)  # so that the next open drops the page
        write = pool.submit(os.pwritev, fd, [first, slow], 512)
        system.wait_until(lambda: write.done() or "read" in m.ops_in_flight(), "the slow read")
        os.close(os.open(m / "f", os.O_RDONLY))
        assert not any(pages[::PAGE]) and write.result() == len(first) + PAGE
        assert pages[512:PAGE] == first
        pages[0] = 1
        os.fsync(fd)
    assert (store / "f").read_bytes()[:PAGE] == b"\1" + bytes(511) + first


# Each open drops the file's pages, and each store reads one again.
DISTURBER = """
import itertools, random, time
random.seed(sys.argv[2])
page = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), mmap.PAGESIZE)
page.madvise(mmap.MADV_RANDOM)
print(flush=True)
for count in itertools.count():
    os.close(os.open(sys.argv[1], os.O_RDONLY))
    page[int(sys.argv[2])] = count % 256
    time.sleep(random.random() / 2000)
"""


@pytest.mark.parametrize("size", [8, 512 * KIB])
def test_writes_and_stores_survive_while_others_drop_and_read_the_page(mount, sandbox, store,
                                                                       cache, size):
    (store / "f").write_bytes(bytes(PAGE + size))
    m = mount("--cache", cache, "--no-trace")
    fd, behind = sandbox.open(m / "f"), sandbox.open(store / "f")
    for byte in range(2):
        assert sandbox.spawn(*system.python(DISTURBER, m / "f", byte)).stdout.readline()

    # At the lowest priority, the writer is often held up between filling a page and sending it.
    def write_and_store():
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        count, until = 0, time.monotonic() + 1
        while count < 2 or time.monotonic() < until:
            count += 1
            value = count.to_bytes(8, "little")
            os.pwrite(fd, value * (size // 8), 2048)
            assert page[2048:2056] == value
            if count % 2:
                page[2048:2056] = value = b"mapping!"
            assert system.libc.sync_file_range(fd, c_long(0), c_long(0), WRITE_AND_WAIT) == 0
            assert os.pread(behind, 8, 2048) == value

    with map_without_readahead(fd) as page, ThreadPoolExecutor(1) as pool:
        pool.submit(write_and_store).result()


# Counts in the second page how often it has answered in the first.
ANSWERER = """
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
print(flush=True)
while True:
    if pages[9] == 1:
        pages[-1] += 1
        pages[9] = 2 + pages[-1] % 2
    os.sched_yield()
"""


@pytest.mark.parametrize("mode", [os.O_RDWR, os.O_WRONLY])
def test_a_mapping_can_answer_a_write_to_a_page_that_was_just_read(mount, sandbox, store, mode):
    (store / "f").write_bytes(bytes(2 * PAGE))
    m = mount("--cache", "kernel", "--no-trace")
    fd = sandbox.open(m / "f", mode)
    assert sandbox.spawn(*system.python(ANSWERER, m / "f")).stdout.readline()
    with mmap.mmap(sandbox.open(m / "f"), 0) as pages:
        for count in range(200):
            os.close(os.open(m / "f", os.O_RDONLY))
            assert pages[-1] == count and pages[9] != 1
            os.pwrite(fd, b"\1", 9)
            system.wait_until(lambda: pages[9] != 1, "the mapping's answer")


@pytest.mark.parametrize("count", [1, MANY])
def test_a_write_does_not_wait_for_the_page_that_it_holds_itself(mount, store, count):
    """That page was read, and is gone again when the write fills a part of it."""
    (store / "f").write_bytes(b"-" * count * PAGE)
    m = mount("--cache", "kernel")
    fd = os.open(m / "f", os.O_RDWR)
    with map_without_readahead(fd) as pages:
        os.pwrite(fd, b"a", 0)  # the first write after a stat is never in doubt
        assert len(pages[::PAGE]) == count
        os.close(os.open(m / "f", os.O_RDONLY))
        os.pwrite(fd, b"bb", 1)
        pages[2:3] = b"c"
    os.close(fd)
    assert (store / "f").read_bytes()[:4] == b"abc-"
    assert m.unmount().footer["timeouts"] == 0


def test_a_page_that_has_the_bytes_of_the_write_is_kept(mount, store):
    (store / "f").write_bytes(bytes(PAGE))
    m = mount("--cache", "kernel")
    fd = os.open(m / "f", os.O_RDWR)
    with mmap.mmap(fd, PAGE) as page:
        os.pwrite(fd, b"a", 0)
        for value in b"bcd":
            assert page[0] == value - 1
            os.pwrite(fd, bytes([value]), 0)
    os.close(fd)
    assert len(m.unmount().ops("read")) == 1
