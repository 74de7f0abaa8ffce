"""Files behave through a mount as they do in a plain directory, in every cache mode."""
import ctypes
import fcntl
import mmap
import os
import socket
import stat
import struct
import time
from os import O_APPEND, O_CREAT, O_DIRECT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY

import pytest

from harness import MIB, system
from harness.twin import as_user, attempt, compare, describe, make, observe, read, try_open

RENAME_NOREPLACE, RENAME_EXCHANGE, AT_FDCWD = 1, 2, -100
FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, IMMUTABLE, APPEND_ONLY = 0x80086601, 0x40086602, 0x10, 0x20


def libc(name, *args):
    return getattr(system.libc, name)(*args) and os.strerror(ctypes.get_errno())


def direct_io(backing):
    system.run("dd", "if=/dev/urandom", "of=a", "bs=1M", "count=2", "oflag=direct")
    system.run("dd", "if=a", "of=b", "bs=1M", "iflag=direct")
    yield len(read("a")), read("a") == read("b") == read(backing / "a")
    fd = os.open("c", O_RDWR | O_CREAT | O_DIRECT)
    yield attempt(os.write, fd, b"odd")
    fcntl.fcntl(fd, fcntl.F_SETFL, 0)
    yield attempt(os.write, fd, b"odd")
    fcntl.fcntl(fd, fcntl.F_SETFL, O_DIRECT)
    yield attempt(os.pwrite, fd, b"odd", 1)
    yield os.preadv(fd, [mmap.mmap(-1, 4096)], 0)


def shared_mappings(backing):
    for flag in (0, O_APPEND, O_DIRECT, os.O_SYNC):
        make("a", b"12345678")
        with mmap.mmap(os.open("a", O_RDWR | flag), 8) as pages:
            pages[2:4] = b"xy"
            pages.flush()
            yield read(backing / "a"), read("a")


def appending(backing):
    make("a", b"1234")
    fd = os.open("a", O_WRONLY | O_APPEND)
    other = os.open("a", O_RDWR)
    for flags in (O_APPEND, 0, O_APPEND):
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)
        os.pwrite(fd, b"p", 0)
        os.write(fd, b"w")
        os.write(other, b"o")
        os.fsync(fd)
        yield read(backing / "a"), os.lseek(fd, 0, os.SEEK_CUR)
    os.pwritev(other, [b"end"], 0, os.RWF_APPEND)
    yield read("a")
    os.ftruncate(fd, 2)
    os.write(fd, b"z")
    yield read("a")


def open_flags(backing):
    os.mkdir("dir")
    os.symlink("file", "link")
    os.symlink("target", "dangling")
    for name in ("file", "dir", "link", "dangling", "missing", "file/"):
        for flags in (O_RDONLY, O_WRONLY, 3, O_RDONLY | O_TRUNC, O_CREAT | O_EXCL, os.O_NOFOLLOW,
                      os.O_DIRECTORY, os.O_PATH, O_CREAT | os.O_NOFOLLOW, O_CREAT | O_TRUNC):
            make("file", b"data")
            yield name, flags, try_open(name, flags), os.stat("file").st_size
    yield sorted(os.listdir(backing))
    fd = os.open("unwritable", O_RDWR | O_CREAT, 0)
    yield os.write(fd, b"x"), os.ftruncate(fd, 5), os.pread(fd, 9, 0), describe(fd)


def unnamed_files(backing):
    fd = os.open("a", O_RDWR | O_CREAT | os.O_SYNC)
    os.unlink("a")
    os.write(fd, b"12")
    os.fchmod(fd, 0o600)
    os.setxattr(fd, "user.k", b"v")
    yield os.fstat(fd).st_size, os.fstat(fd).st_nlink, describe(fd), os.listdir(backing)
    yield read(f"/proc/self/fd/{fd}"), os.listxattr(fd)
    for flag in (0, O_EXCL):
        fd = os.open(".", os.O_TMPFILE | O_RDWR | flag, 0o666)
        os.write(fd, b"tmp")
        yield os.fstat(fd).st_nlink, describe(fd)
        yield attempt(os.link, f"/proc/self/fd/{fd}", f"n{flag}", src_dir_fd=fd)
        yield attempt(read, f"n{flag}"), os.fstat(fd).st_nlink
    os.mkdir("d")
    fd = os.open("d", O_RDONLY)
    os.rmdir("d")
    yield os.fstat(fd).st_nlink, os.listdir(fd), attempt(os.mkdir, "x", dir_fd=fd)


def hard_links(backing):
    make("a", b"1")
    os.link("a", "b")
    os.stat("b")
    with open("a", "ab") as file:
        file.write(b"2")
    yield [(s.st_nlink, s.st_size, s.st_ino == os.stat(backing / "a").st_ino)
           for s in map(os.stat, "ab")]
    os.rename("a", "b")
    yield sorted(os.listdir())
    os.unlink("a")
    yield os.stat("b").st_nlink, read("b")
    os.symlink("nowhere", "s")
    os.link("s", "t", follow_symlinks=False)
    yield os.lstat("s").st_nlink, os.readlink("t")


def renames(backing):
    os.makedirs("d/e")
    make("d/e/f", b"f")
    make("a", b"a")
    make("b", b"b")
    inner, replaced = os.open("d/e", os.O_PATH), os.open("b", O_RDONLY)
    for flags in (RENAME_NOREPLACE, 0):
        yield libc("renameat2", AT_FDCWD, b"a", AT_FDCWD, b"b", flags), read("b")
    yield os.read(replaced, 9), os.fstat(replaced).st_nlink
    yield libc("renameat2", AT_FDCWD, b"b", AT_FDCWD, b"d", RENAME_EXCHANGE)
    for index in range(20):
        os.mkdir(f"evict{index}")
    yield read("d"), read("b/e/f"), os.stat("f", dir_fd=inner).st_size, os.stat(".").st_nlink


def reused_inode_numbers(backing):
    for index in range(20):
        make("a", b"x" * index)
        yield read("a"), describe("a")
        os.unlink("a")
        os.mkdir("a")
        yield os.listdir("a"), describe("a")
        os.rmdir("a")


def timestamps(backing):
    def times(name):
        return os.lstat(name).st_atime_ns, os.lstat(name).st_mtime_ns

    make("a")
    os.symlink("a", "s")
    for pair in ((1, 999_999_999), (-10**9 - 1, 2**33 * 10**9 + 7)):
        for name in "as":
            os.utime(name, ns=pair, follow_symlinks=False)
            yield times(name), times(backing / name)
    with open("a", "wb", buffering=0) as file:
        file.write(b"as cp -p does")
        os.utime(file.fileno(), ns=(5, 6))
    yield times("a"), times(backing / "a")
    system.run("touch", "-m", "-d", "@7", "a")
    yield times("a"), times(backing / "a")
    for change in (lambda: os.truncate("a", 1), lambda: try_open("a", O_WRONLY | O_TRUNC),
                   lambda: make("a", b"x"), lambda: os.chmod("a", 0o600), lambda: os.utime("a"),
                   lambda: os.link("a", "b"), lambda: os.setxattr("a", "user.k", b"")):
        os.utime("a", (5, 6))
        before = os.stat("a").st_ctime_ns
        time.sleep(0.02)
        change()
        yield [(s.st_mtime > 6, s.st_ctime_ns > before) for s in map(os.stat, ("a", backing / "a"))]


def no_access_time(backing):
    for at_open, later in ((os.O_NOATIME, os.O_NOATIME), (0, os.O_NOATIME), (os.O_NOATIME, 0)):
        name = f"{at_open}-{later}"
        make(backing / name, b"data")
        os.utime(backing / name, (5, 6))
        fd = os.open(name, at_open)
        fcntl.fcntl(fd, fcntl.F_SETFL, later)
        yield os.read(fd, 9), os.stat(backing / name).st_atime == 5


def directory_streams(backing):
    for index in range(600):
        make(backing / f"{index:0200}")
    system.libc.opendir.restype = system.libc.readdir.restype = ctypes.c_void_p
    system.libc.telldir.restype = ctypes.c_long
    stream = ctypes.c_void_p(system.libc.opendir(b"."))

    def rest():
        return [(system.libc.telldir(stream), ctypes.string_at(entry + 19))
                for entry in iter(lambda: system.libc.readdir(stream), None)]

    entries = rest()
    for index in (400, 3, 601):
        system.libc.seekdir(stream, ctypes.c_long(entries[index][0]))
        yield len(entries), rest() == entries[index + 1:]
    yield len([os.unlink(entry.name) for entry in os.scandir()]), os.listdir(backing)
    os.mkfifo("fifo")
    os.mkdir("dir")
    system.libc.rewinddir(stream)
    yield sorted(name for _, name in rest())
    yield sorted((e.name, e.is_dir(), e.inode() == os.lstat(e.name).st_ino) for e in os.scandir())


def special_files(backing):
    os.mknod("device", stat.S_IFCHR | 0o666, os.makedev(300, 70000))
    os.mknod("regular", 0o640)
    os.mkfifo("fifo")
    os.mkdir("sticky", 0o7777)
    socket.socket(socket.AF_UNIX).bind("socket")
    os.symlink("x" * 4095, "long")
    yield os.readlink("long")
    for name in sorted(os.listdir()):
        yield describe(name), describe(backing / name), os.lstat(name).st_rdev


def attributes(backing):
    make("a")
    os.symlink("a", "s")
    for value, flags in ((b"1", os.XATTR_REPLACE), (b"", os.XATTR_CREATE), (b"2", os.XATTR_CREATE),
                         (b"\0" * 3000, 0), (b"x" * 65536, 0)):
        yield attempt(os.setxattr, "a", "user.k", value, flags), attempt(os.getxattr, "a", "user.k")
    yield libc("getxattr", b"a", b"user.k", ctypes.create_string_buffer(1), 1)
    yield libc("listxattr", b"a", ctypes.create_string_buffer(1), 1)
    for name in ("user.s", "trusted.s", "unknown.s", "user."):
        yield attempt(os.setxattr, "s", name, b"v", follow_symlinks=False)
    yield os.listxattr("s", follow_symlinks=False), os.listxattr("s")
    yield [attempt(os.removexattr, "a", "user.k") for _ in range(2)]


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def acls(backing):
    os.umask(0o077)
    make("plain")
    os.setxattr(backing, "system.posix_acl_default", acl((1, 7, -1), (4, 7, -1), (32, 5, -1)))
    try_open("a", O_CREAT)
    os.mkdir("d")
    os.mkfifo("p")
    yield [describe(backing / name) for name in "adp"], os.listxattr("d")
    access = "system.posix_acl_access"
    os.setxattr("plain", access, acl((1, 6, -1), (2, 7, 9), (4, 0, -1), (16, 7, -1), (32, 0, -1)))
    yield describe("plain"), os.getxattr("plain", access)
    os.chmod("plain", 0o640)
    yield os.getxattr("plain", access)
    os.removexattr("plain", access)
    yield describe("plain"), attempt(os.getxattr, "plain", access)


def sparse_files(backing):
    fd = os.open("a", O_RDWR | O_CREAT)
    os.pwrite(fd, b"x" * 8192, MIB)
    os.ftruncate(fd, 4 * MIB)
    os.pwrite(fd, b"y" * 4096, 2 * MIB)
    os.fsync(fd)
    yield [attempt(os.lseek, fd, at * MIB, whence)
           for at in range(5) for whence in (os.SEEK_DATA, os.SEEK_HOLE)]
    for mode, at in ((3, MIB), (0x10, 2 * MIB), (1, 5 * MIB), (0, 6 * MIB), (2, 0)):
        yield libc("fallocate", fd, mode, ctypes.c_long(at), ctypes.c_long(4096))
        yield os.fstat(fd).st_size, os.pread(fd, 2, at + 4095)
    copy = os.open("b", O_RDWR | O_CREAT)
    yield os.copy_file_range(fd, copy, 8192, MIB, 10), os.fstat(copy).st_size, read("b")
    os.pwrite(copy, b"far", 1 << 40)
    os.fsync(copy)
    yield os.stat(backing / "b").st_size, os.stat(backing / "b").st_blocks < 100


def error_numbers(backing):
    os.makedirs("d/e")
    make("f")
    os.symlink("loop", "loop")
    names = ("d", "d/e", "f", "f/x", "loop/x", "missing/x", "n" * 256, "n" * 2000)
    for name in names:
        yield [attempt(call, name) for call in (os.mkdir, os.readlink)], try_open(name, O_CREAT)
        yield attempt(os.link, "d", name), attempt(os.symlink, "x", name)
        yield attempt(os.rename, "d", name), attempt(os.truncate, name, 0)
    yield attempt(os.rmdir, "d"), attempt(os.rmdir, "f"), attempt(os.unlink, "d")
    yield attempt(os.rename, "f", "d"), attempt(os.truncate, "f", 1 << 62)
    yield os.statvfs(".").f_namemax, os.statvfs(".").f_blocks, os.access("f", os.X_OK)


def inode_flags(backing):
    make("a", b"1")
    fd = os.open("a", O_RDONLY)
    usual, = struct.unpack("i", fcntl.ioctl(fd, FS_IOC_GETFLAGS, bytes(4)))

    def append():
        with open("a", "ab") as file:
            file.write(b"2")

    for flag in (IMMUTABLE, APPEND_ONLY):
        if attempt(fcntl.ioctl, fd, FS_IOC_SETFLAGS, struct.pack("i", usual | flag)) == "EPERM":
            yield "not permitted"
            continue
        try:
            yield attempt(append), attempt(append), try_open("a", O_WRONLY), read(backing / "a")
            yield attempt(os.unlink, "a"), attempt(os.chmod, "a", 0), attempt(os.utime, "a", (1, 1))
        finally:
            fcntl.ioctl(fd, FS_IOC_SETFLAGS, struct.pack("i", usual))


def changes_behind(backing):
    make("a", b"old")
    os.mkdir("d")
    held = os.open("a", O_RDONLY)
    yield os.read(held, 9), attempt(read, "new")
    os.rename(backing / "a", backing / "moved")
    make(backing / "a", b"another")
    make(backing / "new", b"new")
    os.rmdir(backing / "d")
    make(backing / "d", b"a file now")
    yield read("a"), read("moved"), read("new"), read("d"), os.pread(held, 9, 0)
    with open(backing / "a", "ab") as file:
        file.write(b" grown")
    yield read("a"), os.stat("a").st_size


KINDS = {
    "flags": (direct_io, shared_mappings, appending, open_flags, inode_flags),
    "identity": (unnamed_files, hard_links, renames, reused_inode_numbers),
    "times": (timestamps,),
    "directories": (directory_streams, special_files, error_numbers),
    "contents": (attributes, acls, sparse_files),
}


@pytest.mark.parametrize("options", [["--allow-other"], ["--engine=sync", "--fd-cache=8"]],
                         ids=["shared", "single"])
@pytest.mark.parametrize("kind", KINDS)
def test_same_as_a_plain_directory(mount, cache, kind, options):
    compare(mount("--cache", cache, *options), *KINDS[kind])


def test_o_noatime_follows_f_setfl(mount, cache):
    compare(mount("--cache", cache), no_access_time)


def test_an_ordinary_user_touches_a_file_of_another(user_flowfs, user_store, cache):
    top = user_flowfs.mount(user_store, "--cache", cache)
    for name, mode, error in (("open", 0o666, None), ("closed", 0o644, "EACCES")):
        make(user_store / name, mode=mode)
        os.utime(user_store / name, (5, 6))
        assert as_user(os.utime, top / name, (7, 8)) == "EPERM"
        assert as_user(os.utime, top / name) == error
        assert (os.stat(user_store / name).st_mtime > 8) == (error is None)


def test_changes_behind_the_mount_show_at_once(mount):
    compare(mount(), changes_behind)


@pytest.mark.parametrize("mode", ["kernel", "writeback"])
def test_caches_catch_up_with_a_replaced_file(mount, store, mode):
    seen = mount("--cache", mode) / "a"
    make(seen, b"old")
    make(store / "b", b"replacement")
    os.rename(store / "b", store / "a")
    system.wait_until(lambda: read(seen) == b"replacement", "the new file")


def test_more_files_than_descriptors(flowfs, store, cache):
    def create(backing):
        for index in range(1500):
            try_open(str(index), O_CREAT)
        yield len(os.listdir()), len({os.stat(name).st_ino for name in os.listdir()})

    mount = flowfs.through("prlimit", "--nofile=1024:1024").mount(store, "--cache", cache)
    assert observe(create, mount / "d", store / "d") == [(1500, 1500)]


def test_submounts_have_inode_numbers_of_their_own(mount, sandbox, store, cache):
    for name in "ab":
        (store / name).mkdir()
        system.run("mount", "-t", "tmpfs", "tmpfs", store / name)
        sandbox.defer(system.detach, store / name)
        make(store / name / "f", name.encode())
    top = mount("--cache", cache)
    assert len({os.stat(top / name).st_ino for name in ("", "a", "b", "a/f", "b/f")}) == 5
    assert [read(top / "a/f"), read(top / "b/f")] == [b"a", b"b"]
    assert [entry.inode() for entry in os.scandir(top / "b")] == [os.stat(top / "b/f").st_ino]
    assert attempt(os.rename, top / "a/f", top / "b/g") == "EXDEV"
    assert attempt(os.link, top / "a/f", top / "g") == "EXDEV"
