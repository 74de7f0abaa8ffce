"""The store's errors reach the program, and flowfs adds none of its own."""
import errno
import os
import time

import pytest

from harness import MIB, PATIENCE, stores, system
from harness.twin import attempt

LATE_CALLS = {"fsync": os.fsync, "write": lambda fd: os.write(fd, b"data"),
              "close": lambda fd: os.close(os.dup(fd))}


def fail_late(top, op, fd):
    top.flowfs("inject", top.path, f"op={op},delay=600ms,error=EDQUOT,count=1")
    assert attempt(LATE_CALLS[op], fd) == "ETIMEDOUT"


@pytest.mark.parametrize("op", LATE_CALLS)
def test_a_late_error_is_given_by_each_close_until_an_fsync_has(mount, op):
    top = mount("--timeout", f"{op}=300ms")
    fd = os.open(top / "f", os.O_CREAT | os.O_WRONLY)
    fail_late(top, op, fd)
    top.wait_for("late")
    outcomes = [attempt(LATE_CALLS[call], fd) for call in ("close", "fsync", "fsync")]
    os.close(fd)
    assert outcomes == ["EDQUOT", "EDQUOT", None]
    assert f"a late '{op}' has failed (Disk quota exceeded)" in top.log


@pytest.mark.parametrize("flags, told", [(0, "EDQUOT"), (os.O_TRUNC, None)])
def test_a_late_error_outlasts_its_open_file(mount, sandbox, flags, told):
    top = mount("--timeout", "write=300ms")
    fd = os.open(top / "f", os.O_CREAT | os.O_WRONLY)
    fail_late(top, "write", fd)
    os.close(fd)
    top.wait_for("late")
    assert (top / "f").read_bytes() == b""
    assert attempt(os.fsync, sandbox.open(top / "f", os.O_WRONLY | flags)) == told


def test_a_late_fsync_does_not_use_up_the_disks_error(flowfs, sandbox):
    thin = stores.tmpfs(sandbox, "12m")
    disk = stores.ext4(sandbox, "64M", thin / "disk")
    system.run("fallocate", "-l", "8M", thin / "disk")
    top = flowfs.mount(disk, "--timeout", "fsync=1s", "--inject", "op=fsync,hang,count=1")
    fd = os.open(top / "f", os.O_CREAT | os.O_WRONLY)
    os.write(fd, b"x" * 16 * MIB)
    assert attempt(os.fsync, fd) == "ETIMEDOUT"
    top.flowfs("inject", top.path, "--clear")
    error = top.wait_for("late")["error"]
    system.run("mount", "-o", "remount,size=100m", thin)
    assert attempt(os.fsync, fd) == error
    os.close(fd)


def test_an_fsync_that_never_got_its_turn_leaves_no_error(flowfs, sandbox, stoppable):
    top = flowfs.mount(stoppable.path, "--timeout", "fsync=300ms", "--inject", "op=fsync,delay=1ms")
    fd = sandbox.open(top / "f")
    with stoppable.hung():
        assert [attempt(os.fsync, fd) for _ in range(2)] == ["ETIMEDOUT"] * 2
        top.wait_for("late", error="ECANCELED")
    top.wait_for("late", ret=0)
    assert attempt(os.fsync, fd) is None


FILL_A_MAPPING = """
with open(sys.argv[1], "w+b") as file:
    file.truncate(4 << 20)
    pages = mmap.mmap(file.fileno(), 0)
pages[:] = b"x" * len(pages)
os._exit(int(sys.argv[2]))
"""


@pytest.mark.parametrize("own, status", [(0, 125), (3, 3)])
def test_data_that_writeback_could_not_store_fails_the_run(flowfs, sandbox, cache, own, status):
    store = stores.tmpfs(sandbox, "1m")
    run = flowfs.run(store, system.python(FILL_A_MAPPING, store / "f", own), "--cache", cache,
                     status=status)
    named = [line for line in run.stderr.splitlines() if "could not be stored: /f, offset" in line]
    assert len(named) == 1 and named[0].endswith("No space left on device")


def test_data_that_writeback_could_not_store_fails_the_unmount(flowfs, sandbox):
    top = flowfs.mount(stores.tmpfs(sandbox, "1m"))
    system.run(*system.python(FILL_A_MAPPING, top / "f", 0))
    top.wait_for("op", op="release")
    assert "could not be stored" in flowfs("unmount", top.path, status=1).stderr
    assert "could not be stored: /f" in top.log


def test_a_long_copy_is_no_timeout(flowfs, sandbox):
    system.require("bindfs")
    behind, slow = sandbox.mkdir("behind"), sandbox.mkdir("slow")
    (behind / "in").write_bytes(data := os.urandom(24 * MIB))
    server = sandbox.spawn("bindfs", "-f", "--multithreaded", "--write-rate=8M", behind, slow)
    system.wait_until(lambda: system.is_fuse_mount(slow), "bindfs to mount")
    sandbox.defer(server.wait, PATIENCE)
    sandbox.defer(system.detach, slow)

    top = flowfs.mount(slow, "--timeout", "1500ms")
    with open(top / "in", "rb") as source, open(top / "out", "wb") as target:
        while os.copy_file_range(source.fileno(), target.fileno(), 1 << 30):
            pass
    trace = top.unmount()
    assert (behind / "out").read_bytes() == data
    assert trace.bytes_moved("copy_file_range") == len(data) and not trace.select("timeout")


def test_a_quick_copy_is_whole(mount, store):
    (store / "in").write_bytes(data := os.urandom(5 * MIB + 7))
    top = mount()
    with open(top / "in", "rb") as source, open(top / "out", "w+b") as target:
        assert os.copy_file_range(source.fileno(), target.fileno(), 1 << 30) == len(data)
    assert top.unmount().op("copy_file_range")["ret"] == len(data)
    assert (store / "out").read_bytes() == data


def by_unlink(fd, path):
    os.close(fd)
    os.unlink(path)


def by_rename(fd, path):
    os.close(fd)
    os.mknod(f"{path}.new")
    os.rename(f"{path}.new", path)


def by_last_close(fd, path):
    os.unlink(path)
    os.close(fd)


@pytest.mark.parametrize("remove", [by_unlink, by_rename, by_last_close])
@pytest.mark.parametrize("size", [16 << 10, 900 << 10])
def test_a_removed_files_space_is_free_at_once(flowfs, sandbox, engine, remove, size):
    store = stores.tmpfs(sandbox, str(size * 4 // 3))
    top = flowfs.mount(store, "--engine", engine, "--no-trace")
    free = os.statvfs(store).f_bfree
    for round in range(150):
        fd = os.open(top / "f", os.O_CREAT | os.O_WRONLY)
        assert os.write(fd, bytes(size)) == size
        remove(fd, top / "f")
        if size > 64 << 10 and remove is not by_last_close:
            assert os.statvfs(store).f_bfree == free
        elif round % 2:
            assert os.statvfs(top.path).f_bfree == free


def test_a_full_store_is_still_full(flowfs, sandbox):
    top = flowfs.mount(stores.tmpfs(sandbox, "64k"))
    fd = sandbox.open(top / "kept")
    os.write(fd, bytes(64 << 10))
    os.unlink(top / "kept")
    start = time.monotonic()
    with pytest.raises(OSError) as raised:
        (top / "f").write_bytes(b"x")
    assert raised.value.errno == errno.ENOSPC and time.monotonic() - start < PATIENCE


def test_a_large_file_that_is_replaced_again_and_again_can_always_be_opened(mount, sandbox):
    top = mount("--no-trace")
    (top / "f").write_bytes(bytes(100_000))
    writer = sandbox.spawn(*system.python("""
os.chdir(sys.argv[1])
for _ in range(500):
    with open("g", "wb") as file:
        file.write(bytes(100_000))
    os.rename("g", "f")
""", top.path))
    while writer.poll() is None:
        assert len((top / "f").read_bytes()) == os.stat(top / "f").st_size == 100_000
    assert writer.returncode == 0
