"""Every row of ops.def, through a real mount, under both engines.

A driver is named drive_<op>. It runs inside the mount, checks the effect on the backing directory,
and returns the fields that the operation's record must have.
"""
import contextlib
import errno
import fcntl
import os
import re
import socket
import stat
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import ROOT, system

CATEGORIES = {op: category.lower() for op, category in re.findall(
    r'^OP\(\w+, "(\w+)", CATEGORY_(\w+)', (ROOT / "include/flowfs/ops.def").read_text(), re.M)}

# The io_uring opcode of each operation that has one.
OPCODES = dict(read=22, write=23, fallocate=17, fsync=3, fsyncdir=3, create=18, open=18, close=19,
               release=19, tmpfile=18, lookup=21, stat=21, truncate=55, mkdir=37, unlink=36,
               rmdir=36, rename=35, link=39, symlink=38, opendir=18, releasedir=19, getxattr=44,
               setxattr=42)
ON_A_HANDLE = {"read", "write", "fallocate", "lseek", "copy_file_range", "fsync", "fsyncdir",
               "close", "release", "readdir", "releasedir", "getlk", "setlk", "flock"}

CONTENT = bytes(range(256)) * 32
FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_NODUMP_FL = 0x80086601, 0x40086602, 0x40
FLOCK = "hhqqi4x"


class Flags:
    """Equal to any list of flags that has these, since the kernel adds some of its own."""

    def __init__(self, *names):
        self.names = set(names)

    def __eq__(self, other):
        return other is not None and self.names <= set(other.split("|"))

    def __repr__(self):
        return "|".join(self.names) + "|..."


class Octal(int):
    def __eq__(self, other):
        return other is not None and stat.S_IMODE(int(other, 8)) == int(self)


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR, mode=0o640):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def drive_read(store):
    with opened("f") as fd:
        assert os.pread(fd, 1000, 8000) == CONTENT[8000:]
    return dict(path="/f", offset=8000, size=1000, ret=192)


def drive_write(store):
    with opened("f") as fd:
        os.pwrite(fd, b"hello", 7)
    assert (store / "f").read_bytes() == CONTENT[:7] + b"hello" + CONTENT[12:]
    return dict(path="/f", offset=7, size=5, ret=5, writeback=None)


def drive_fallocate(store):
    with opened("f") as fd:
        os.posix_fallocate(fd, 8192, 65536)
    assert (store / "f").stat().st_blocks * 512 >= 8192 + 65536
    return dict(path="/f", offset=8192, size=65536, ret=0)


def drive_lseek(store):
    with opened("f") as fd:
        assert os.lseek(fd, 100, os.SEEK_HOLE) == len(CONTENT)
    return dict(path="/f", offset=100, flags="SEEK_HOLE")


def drive_copy_file_range(store):
    with opened("f") as source, opened("g", os.O_WRONLY | os.O_CREAT) as target:
        assert os.copy_file_range(source, target, 100, 10, 3) == 100
    assert (store / "g").read_bytes() == bytes(3) + CONTENT[10:110]
    return dict(path="/f", new_path="/g", offset=10, new_offset=3, size=100, ret=100)


def drive_fsync(store):
    with opened("f") as fd:
        os.fdatasync(fd)
    return dict(path="/f", datasync=True, ret=0)


def drive_fsyncdir(store):
    with opened("d", os.O_RDONLY) as fd:
        os.fsync(fd)
    return dict(path="/d", ret=0)


def drive_create(store):
    with opened("g", os.O_WRONLY | os.O_CREAT | os.O_EXCL):
        assert (store / "g").stat().st_mode == stat.S_IFREG | 0o640
    return dict(path="/g", flags=Flags("O_WRONLY", "O_CREAT", "O_EXCL"), mode=Octal(0o640), ret=0)


def drive_open(store):
    with opened("f", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"end")
    assert (store / "f").read_bytes() == CONTENT + b"end"
    return dict(path="/f", flags=Flags("O_WRONLY", "O_APPEND"), ret=0)


def drive_close(store):
    os.close(os.open("f", os.O_RDWR))
    return dict(path="/f", ret=0)


drive_release = drive_close


def drive_ioctl(store):
    def flags(fd):
        return struct.unpack("i4x", fcntl.ioctl(fd, FS_IOC_GETFLAGS, bytes(8)))[0]

    with opened("f") as fd, opened(store / "f") as behind:
        fcntl.ioctl(fd, FS_IOC_SETFLAGS, struct.pack("i4x", flags(fd) | FS_NODUMP_FL))
        assert flags(behind) & FS_NODUMP_FL
        assert flags(fd) == flags(behind)
    return dict(path="/f", cmd=hex(FS_IOC_SETFLAGS), ret=0)


def drive_tmpfile(store):
    with opened("d", os.O_TMPFILE | os.O_RDWR) as fd:
        os.write(fd, b"anonymous")
        assert os.pread(fd, 100, 0) == b"anonymous"
        assert os.listdir(store / "d") == []
    return dict(flags=Flags("O_RDWR", "O_TMPFILE"), mode=Octal(0o640), ret=0)


def drive_lookup(store):
    assert os.stat("f").st_ino == (store / "f").stat().st_ino
    return dict(path="/f", ret=0)


def drive_stat(store):
    with opened("f") as fd:
        os.truncate(store / "f", 5)
        seen = os.fstat(fd)
        assert (seen.st_size, seen.st_mtime_ns) == (5, (store / "f").stat().st_mtime_ns)
    return dict(path="/f", ret=0)


def drive_access(store):
    assert os.access("f", os.R_OK | os.W_OK)
    assert not os.access("f", os.X_OK)
    return dict(path="/f", flags=Flags("R_OK", "W_OK"), ret=0)


def drive_truncate(store):
    with opened("f") as fd:
        os.ftruncate(fd, 10)
    assert (store / "f").read_bytes() == CONTENT[:10]
    return dict(path="/f", size=10, ret=0)


def drive_chmod(store):
    os.chmod("f", 0o604)
    assert (store / "f").stat().st_mode == stat.S_IFREG | 0o604
    return dict(path="/f", mode=Octal(0o604), set=["mode"], ret=0)


def drive_chown(store):
    os.chown("f", 12, 34)
    assert (store / "f").stat()[4:6] == (12, 34)
    return dict(path="/f", new_uid=12, new_gid=34, set=["uid", "gid"], ret=0)


def drive_utimens(store):
    os.utime("f", ns=(1_000_000_001, 2_000_000_002))
    seen = (store / "f").stat()
    assert (seen.st_atime_ns, seen.st_mtime_ns) == (1_000_000_001, 2_000_000_002)
    return dict(path="/f", set=["atime", "mtime"], ret=0)


def drive_mknod(store):
    os.mkfifo("p", 0o600)
    assert (store / "p").stat().st_mode == stat.S_IFIFO | 0o600
    return dict(path="/p", mode=Octal(0o600), ret=0)


def drive_mkdir(store):
    os.mkdir("d/e", 0o750)
    assert (store / "d/e").stat().st_mode == stat.S_IFDIR | 0o750
    return dict(path="/d/e", mode=Octal(0o750), ret=0)


def drive_unlink(store):
    os.unlink("f")
    assert not (store / "f").exists()
    return dict(path="/f", ret=0)


def drive_rmdir(store):
    os.rmdir("d")
    assert not (store / "d").exists()
    return dict(path="/d", ret=0)


def drive_rename(store):
    os.rename("f", "d/g")
    assert (store / "d/g").read_bytes() == CONTENT and not (store / "f").exists()
    return dict(path="/f", new_path="/d/g", ret=0)


def drive_link(store):
    os.link("f", "d/g")
    assert (store / "d/g").samefile(store / "f")
    return dict(path="/f", new_path="/d/g", ret=0)


def drive_symlink(store):
    os.symlink("../f", "d/s")
    assert os.readlink(store / "d/s") == "../f"
    return dict(path="/d/s", target="../f", ret=0)


def drive_readlink(store):
    os.symlink("nowhere", store / "s")
    assert os.readlink("s") == "nowhere"
    return dict(path="/s")


def drive_statfs(store):
    ours, theirs = os.statvfs("."), os.statvfs(store)
    assert (ours.f_frsize, ours.f_blocks) == (theirs.f_frsize, theirs.f_blocks)
    return dict(path="/", ret=0)


def drive_opendir(store):
    os.close(os.open("d", os.O_RDONLY | os.O_DIRECTORY))
    return dict(path="/d", ret=0)


drive_releasedir = drive_opendir


def drive_readdir(store):
    assert sorted(os.listdir(".")) == ["d", "f"]
    return dict(path="/", offset=None)


def drive_getxattr(store):
    os.setxattr(store / "f", "user.k", b"value")
    assert os.getxattr("f", "user.k") == b"value"
    return dict(path="/f", xattr="user.k")


def drive_setxattr(store):
    os.setxattr("f", "user.k", b"value", os.XATTR_CREATE)
    assert os.getxattr(store / "f", "user.k") == b"value"
    return dict(path="/f", xattr="user.k", size=5, flags="XATTR_CREATE", ret=0)


def drive_listxattr(store):
    os.setxattr(store / "f", "user.k", b"value")
    assert "user.k" in os.listxattr("f")
    return dict(path="/f")


def drive_removexattr(store):
    os.setxattr(store / "f", "user.k", b"value")
    os.removexattr("f", "user.k")
    assert "user.k" not in os.listxattr(store / "f")
    return dict(path="/f", xattr="user.k", ret=0)


def conflicting_lock(fd):
    """The type, start and length of whatever keeps FD from locking the first 100 bytes."""
    answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 100, 0))
    kind, _, start, length, _ = struct.unpack(FLOCK, answer)
    return kind, start, length


def drive_getlk(store):
    with opened("f") as fd, opened(store / "f") as behind:
        fcntl.lockf(behind, fcntl.LOCK_SH, 20, 10)
        assert conflicting_lock(fd) == (fcntl.F_RDLCK, 10, 20)
    return dict(path="/f", lock="write", offset=0, size=100, ret=0)


def drive_setlk(store):
    with opened("f") as fd, opened(store / "f") as behind:
        fcntl.lockf(fd, fcntl.LOCK_EX, 20, 10)
        assert conflicting_lock(behind) == (fcntl.F_WRLCK, 10, 20)
    return dict(path="/f", lock="write", offset=10, size=20, wait=True, ret=0)


def drive_flock(store):
    with opened("f") as fd, opened(store / "f") as behind:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError):
            fcntl.flock(behind, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return dict(path="/f", lock="read", wait=None, ret=0)


def populate(store):
    (store / "f").write_bytes(CONTENT)
    (store / "d").mkdir()


def test_every_operation_has_a_driver():
    rows = (ROOT / "include/flowfs/ops.def").read_text().count("\nOP(")
    drivers = {name.removeprefix("drive_") for name in globals() if name.startswith("drive_")}
    assert drivers == set(CATEGORIES) and len(drivers) == rows


@pytest.mark.parametrize("op", CATEGORIES)
def test_operation_is_forwarded_and_recorded(mount, store, engine, op):
    populate(store)
    m = mount("--engine", engine)
    start_us = time.time_ns() // 1000
    with contextlib.chdir(m.path):
        fields = globals()[f"drive_{op}"](store)
    if op.startswith("release"):  # the kernel sends these after close() has returned
        m.wait_for("op", op=op)
    trace = m.unmount()

    found = trace.ops(op, pid=os.getpid(), error=None, **fields)
    assert found, f"none has {fields}: {trace.ops(op)}"
    record = found[0]
    on_ring = engine == "uring" and OPCODES.get(op) in system.uring_opcodes()
    assert trace.header["engine"] == engine
    assert record["via"] == ("uring" if on_ring else "syscall")
    assert record["cat"] == CATEGORIES[op]
    assert record["host"] == socket.gethostname()
    assert record["tid"] == threading.get_native_id()
    assert start_us - 50_000 < record["ts_us"] < time.time_ns() // 1000 + 50_000
    assert record["io_ns"] > 0
    if op in ON_A_HANDLE:
        assert trace.one("op", flow=record["open_flow"])["op"] in ("open", "create", "opendir")


def test_errors_reach_the_caller_and_the_trace(mount, store, engine):
    populate(store)
    (store / "d/full").touch()
    m = mount("--engine", engine)
    for op, path, code, call in [
        ("lookup", "missing", errno.ENOENT, os.stat),
        ("lookup", "n" * 256, errno.ENAMETOOLONG, os.stat),
        ("rmdir", "d", errno.ENOTEMPTY, os.rmdir),
        ("getxattr", "f", errno.ENODATA, lambda file: os.getxattr(file, "user.none")),
    ]:
        with pytest.raises(OSError) as caught:
            call(m / path)
        assert caught.value.errno == code
        assert m.wait_for("op", op=op, path=f"/{path}", ret=-code)["error"] == errno.errorcode[code]


def test_a_full_store_reports_enospc(flowfs, tmpfs, engine):
    system.run("mount", "-o", "remount,size=64k", tmpfs)
    m = flowfs.mount(tmpfs, "--engine", engine)
    with opened(m / "f", os.O_WRONLY | os.O_CREAT) as fd:
        assert os.write(fd, bytes(100_000)) == 65536
        with pytest.raises(OSError, match="No space left"):
            os.write(fd, b"more")
    assert [r["ret"] for r in m.unmount().ops("write")] == [65536, -errno.ENOSPC]


def test_an_unlisted_ioctl_is_not_forwarded(mount):
    ext4_ioc_alloc_da_blks = 0x660C
    with opened(mount() / "f", os.O_RDWR | os.O_CREAT) as fd, pytest.raises(OSError) as caught:
        fcntl.ioctl(fd, ext4_ioc_alloc_da_blks)
    assert caught.value.errno == errno.ENOTTY


def test_o_direct_reaches_the_backing_file(flowfs, ext4, engine):
    m = flowfs.mount(ext4, "--engine", engine)
    data = Path("data")
    data.write_bytes(CONTENT * 256)
    system.run("dd", f"if={data}", f"of={m / 'f'}", "bs=1M", "oflag=direct")
    system.run("dd", f"if={m / 'f'}", "of=copy", "bs=1M", "iflag=direct")
    cached = system.run("fincore", "--noheadings", "--output", "PAGES", ext4 / "f").stdout
    assert int(cached) == 0
    assert Path("copy").read_bytes() == (ext4 / "f").read_bytes() == data.read_bytes()


def test_fsync_reaches_the_disk(flowfs, stallable, engine):
    m = flowfs.mount(stallable.path, "--engine", engine)
    data = f"only fsync puts this in the image, by {engine}".encode()
    with opened(m / "f", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, data)
        assert data not in (stallable.behind / "image").read_bytes()
        os.fsync(fd)
        assert data in (stallable.behind / "image").read_bytes()
