"""Lustre and BeeGFS, as harness/imitation.c imitates them for the daemon."""
import ctypes
import errno
import fcntl
import mmap
import os
import random
import shutil
import struct
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.twin import Child, as_user, attempt, elsewhere

GETFLAGS, SETFLAGS, SETSTRIPE, GETSTRIPE = 0x80086697, 0x40086698, 0x4008669a, 0x4008669b
GROUP_LOCK, SWAP_LAYOUTS, SET_DEFAULT_LMV, LADVISE = 0x4008669e, 0x402066db, 0xc03066f6, 0x802066fa
GETFILESTRIPE, PATH2FID = 0xc0086915, 0x800866ad
IS_BEEGFS, GET_STRIPEINFO, MKFILE = 0x80066616, 0x800c6619, 0x4018661b
PLAIN, POOL = 0x0BD10BD0, 0x0BD30BD0
DELAYED = os.O_CREAT | os.O_RDWR | os.O_NOCTTY | os.O_ASYNC
libc = ctypes.CDLL(None, use_errno=True)


@pytest.fixture(scope="session")
def imitation(private):
    system.require("gcc")
    library = private / "imitation.so"
    system.run("gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
               ROOT / "tests/harness/imitation.c")
    return library


@pytest.fixture
def imitate(flowfs, store, imitation):
    def mount(kind, *options):
        through = flowfs.through("env", f"LD_PRELOAD={imitation}", f"IMITATED_STORE={kind}",
                                 f"IMITATED_DIR={store}")
        return through.mount(store, "--engine", "sync", *options)
    return mount


@pytest.fixture
def opened(sandbox):
    """Opens a file until the test's mounts end."""
    def open_file(path, flags=os.O_RDONLY):
        fd = os.open(path, flags, 0o644)
        sandbox.defer(lambda: os.close(fd))
        return fd
    return open_file


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def ioctl(fd, command, memory, offset=0):
    """On the memory itself: fcntl.ioctl() would pass a copy."""
    r = libc.ioctl(fd, ctypes.c_ulong(command), ctypes.c_void_p(address_of(memory) + offset))
    return errno.errorcode[ctypes.get_errno()] if r < 0 else r


def layout(count, size=1 << 16, magic=PLAIN, pattern=0):
    return bytearray(struct.pack("II16xIHH", magic, pattern, size, count, 0))


def make_file(directory, name, mode=0o666):
    name = bytearray(name + b"\0")
    return ioctl(directory, MKFILE,
                 bytearray(struct.pack("PIII4x", address_of(name), mode, 3, 1 << 17)))


@pytest.mark.parametrize("flags", [0, os.O_EXCL])
def test_a_new_file_gets_the_layout_that_ior_asks_for(imitate, store, opened, cache, flags):
    top = imitate("lustre", "--cache", cache)
    fd = opened(top / "file", DELAYED | flags)
    asked = layout(4) + b"beyond"
    assert ioctl(fd, SETSTRIPE, asked) == 0
    assert os.getxattr(store / "file", "user.layout") == layout(4, pattern=1)
    assert asked == layout(4, pattern=1) + b"beyond"
    assert ioctl(fd, SETSTRIPE, layout(2)) == "EEXIST"
    assert ioctl(opened(top / "usual", os.O_CREAT | os.O_RDWR), SETSTRIPE, layout(2)) == "EEXIST"
    top.wait_for("op", op="ioctl", path="/file", cmd=hex(SETSTRIPE), ret=0)


def test_neither_a_delayed_open_nor_a_lock_gives_a_layout(imitate, store, opened):
    top = imitate("lustre")
    os.mknod(top / "file")
    fd = opened(top / "file", DELAYED & ~os.O_CREAT)
    attempt(fcntl.lockf, fd, fcntl.LOCK_EX)
    assert os.listxattr(store / "file") == []


def test_a_layout_is_read_into_just_the_bytes_that_the_store_fills(imitate, opened):
    top = imitate("lustre")
    chance = random.Random(1)
    for number, count in enumerate([1, 2000, *chance.sample(range(2000), 8)]):
        fd = opened(top / str(number), DELAYED)
        assert ioctl(fd, SETSTRIPE, layout(count, magic=POOL) + b"fast".ljust(16, b"\0")) == 0
        room = chance.choice([0, count // 2, count, 2000])
        memory = layout(room) + chance.randbytes(70000)
        expected = layout(count, magic=POOL, pattern=1) + b"fast".ljust(16, b"\0")
        expected += b"".join(bytes([i % 256]) * 24 for i in range(min(room, count)))
        expected += memory[len(expected):]
        assert ioctl(fd, GETSTRIPE, memory) == 0
        assert memory == expected


def test_an_argument_may_end_where_memory_does_but_not_beyond(imitate, store, opened):
    top = imitate("lustre")
    fd = opened(top / "file", DELAYED)
    page = mmap.PAGESIZE
    memory = mmap.mmap(-1, 2 * page)
    assert libc.mprotect(ctypes.c_void_p(address_of(memory) + page), page, 0) == 0
    memory[page - 32:page] = layout(4, magic=POOL)
    assert ioctl(fd, SETSTRIPE, memory, page - 32) == "EFAULT"
    assert os.listxattr(store / "file") == []
    memory[page - 32:page] = layout(4)
    assert ioctl(fd, SETSTRIPE, memory, page - 32) == 0
    assert ioctl(fd, GETSTRIPE, memory, page - 32) == "EFAULT"
    assert ioctl(fd, LADVISE, memory, page) == "EFAULT"

    memory[page - 32:page] = layout(0)
    assert libc.mprotect(ctypes.c_void_p(address_of(memory)), page, mmap.PROT_READ) == 0
    assert ioctl(fd, GETSTRIPE, memory, page - 32) == "EFAULT"


def test_flat_arguments_reach_lustre(imitate, store, opened):
    top = imitate("lustre")
    fd = opened(top / "file", DELAYED)
    assert ioctl(fd, SETFLAGS, bytearray(struct.pack("i4x", 1))) == 0
    flags = bytearray(b"....next")
    assert ioctl(fd, GETFLAGS, flags) == 0
    assert flags == struct.pack("i", 1) + b"next"

    stripe = bytearray(range(48))
    assert ioctl(opened(top.path), SET_DEFAULT_LMV, stripe) == 0
    assert os.getxattr(store, "user.directories") == stripe == bytes(range(48))


@pytest.mark.parametrize("count, bad", [(1, None), (1023, None), (5, 3)])
def test_each_piece_of_advice_gets_its_result(imitate, opened, count, bad):
    def advice(done):
        return bytearray(struct.pack("II24x", 0x1ADF1CE0, count) + b"".join(
            struct.pack("H6xQQII", 9 if i == bad else 4, i, i + 9, i + 1 if i < done else 0, 0)
            for i in range(count)))

    memory = advice(0)
    fd = opened(imitate("lustre") / "file", DELAYED)
    assert ioctl(fd, LADVISE, memory) == ("EINVAL" if bad else 0)
    assert memory == advice(bad or count)


@pytest.mark.parametrize("kind, commands", [
    ("lustre", [GROUP_LOCK, SWAP_LAYOUTS, IS_BEEGFS, GET_STRIPEINFO, MKFILE]),
    ("beegfs", [GETFLAGS, SETFLAGS, SETSTRIPE, GETSTRIPE, SET_DEFAULT_LMV, LADVISE])])
def test_what_cannot_be_carried_or_is_for_another_store_fails(imitate, opened, kind, commands):
    fd = opened(imitate(kind) / "file", DELAYED)
    assert {ioctl(fd, command, bytearray(64)) for command in commands} == {"ENOTTY"}


def test_a_layout_is_read_by_name_and_a_fid_whole(imitate, opened):
    top = imitate("lustre")
    fd = opened(top / "file", DELAYED)
    assert ioctl(fd, SETSTRIPE, layout(4)) == 0
    memory = bytearray(b"file".ljust(40, b"\0"))
    assert ioctl(opened(top.path), GETFILESTRIPE, memory) == 0
    assert memory == layout(4, pattern=1) + bytes(8)
    memory = bytearray(20)
    assert ioctl(fd, PATH2FID, memory) == 0 and memory == b"F" * 16 + bytes(4)


def test_what_lustre_cannot_be_asked_is_explained_once(imitate, sandbox, opened):
    top = imitate("lustre")
    fd = opened(top / "file", DELAYED)
    lfs = shutil.copy(shutil.which("bash"), sandbox.path / "lfs")
    for _ in range(2):
        assert ioctl(fd, SWAP_LAYOUTS, bytearray(64)) == "ENOTTY"
        for command, name in dict(getstripe="file", path2fid="file", df="", mkdir="new").items():
            Path(command).write_text('test -e "$1"; true')
            system.run(lfs, command, top / name)
    system.wait_until(lambda: "'lfs mkdir'" in top.log, "the message")
    for named in "LL_IOC_LOV_SWAP_LAYOUTS", "'lfs path2fid'", "'lfs df'", "'lfs mkdir'":
        assert top.log.count(named) == 1
    assert top.log.count("on the store itself") == 4


def test_an_unaligned_direct_transfer_is_a_system_call(flowfs, ext4, uring):
    """Lustre refuses it as an asynchronous one."""
    for size, via in (512, "syscall"), (mmap.PAGESIZE, "uring"):
        script = (f"dd if=/dev/zero of={ext4}/f bs={size} count=2 oflag=direct && "
                  f"dd if={ext4}/f of=/dev/null bs={size} count=2 iflag=direct")
        trace = flowfs.run(ext4, ["sh", "-c", script]).trace
        assert [(r["ret"], r["via"]) for r in trace.ops("write") + trace.ops("read")] == [
            (size, via)] * 4


def test_an_ioctl_that_was_given_up_on_leaves_its_callers_memory_alone(imitate, store, opened):
    top = imitate("lustre", "--timeout", "ioctl=300ms")
    fd = opened(top / "file", os.O_CREAT | os.O_RDWR)
    hung = store.with_suffix(".hung")
    hung.touch()
    try:
        memory = layout(1) + bytes(24)
        assert ioctl(fd, GETSTRIPE, memory) == "ETIMEDOUT"
        system.wait_until(store.with_suffix(".waiting").exists, "the store's call")
    finally:
        hung.unlink()
    top.wait_for("late", ret=0)
    assert memory == layout(1) + bytes(24)


def test_an_ioctl_that_was_given_up_on_takes_no_later_argument(imitate, store, opened):
    top = imitate("lustre", "--timeout", "ioctl=300ms")
    fd = opened(top / "file", DELAYED)
    top.flowfs("inject", top.path, "op=ioctl,delay=1h,count=1")
    memory = layout(4)
    assert ioctl(fd, SETSTRIPE, memory) == "ETIMEDOUT"
    memory[:] = layout(9)
    top.flowfs("inject", top.path, "--clear")
    top.wait_for("late", ret=-errno.ECANCELED)
    assert os.listxattr(store / "file") == []


def test_where_ptrace_is_forbidden_the_call_fails_and_says_why_once(imitate, store, opened):
    top = imitate("lustre")
    store.with_suffix(".no-ptrace").touch()
    fd = opened(top / "file", DELAYED)
    assert [ioctl(fd, command, layout(4)) for command in (SETSTRIPE, GETSTRIPE)] == ["EPERM"] * 2
    assert ioctl(fd, SETFLAGS, bytearray(8)) == 0
    assert os.listxattr(store / "file") == ["user.flags"]
    system.wait_until(lambda: "ptrace_scope" in top.log, "the message")
    assert top.log.count("ptrace_scope") == 1


def test_a_lustre_without_locks_says_so_each_time(imitate, opened):
    fd = opened(imitate("lustre") / "file", DELAYED)
    for how in [fcntl.LOCK_UN, fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_SH, fcntl.LOCK_UN]:
        assert attempt(fcntl.flock, fd, how) == attempt(fcntl.lockf, fd, how) == "ENOSYS"
    assert attempt(os.lockf, fd, os.F_TEST, 0) == "ENOSYS"


def test_a_create_spares_the_object_servers_but_a_lookup_has_the_size(imitate, store, opened):
    top = imitate("lustre")
    for name, flags in ("a", 0), ("b", os.O_EXCL):
        opened(top / name, os.O_CREAT | os.O_WRONLY | flags)
    assert not store.with_suffix(".trips").exists()

    (store / "old").write_bytes(b"contents")
    fd = opened(top / "old", os.O_WRONLY | os.O_APPEND)
    os.write(fd, b"!")
    assert os.lseek(fd, 0, os.SEEK_CUR) == 9


def test_a_create_that_another_node_beats_has_the_size(imitate, store, sandbox):
    top = imitate("lustre")
    top.flowfs("inject", top.path, "op=create,delay=1h,count=1")

    def append():
        fd = os.open(top / "file", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        os.write(fd, b"!")
        return os.lseek(fd, 0, os.SEEK_CUR)
    child = Child(append)
    top.wait_for("op", op="lookup", path="/file")
    (store / "file").write_bytes(b"contents")
    top.flowfs("inject", top.path, "--clear")
    assert child.result() == 9


def test_beegfs_makes_a_file_with_the_stripes_and_umask_asked_for(imitate, store, opened, cache):
    top = imitate("beegfs", "--cache", cache)
    directory = opened(top.path)
    signature = bytearray(b"........next")
    assert ioctl(directory, IS_BEEGFS, signature) == 0
    assert signature == b"_FhGFS_\0next"

    assert not (top / "file").exists()
    assert Child(lambda: (os.umask(0o027), make_file(directory, b"file"))[1]).result() == 0
    assert (top / "file").stat().st_mode & 0o777 == 0o640
    assert make_file(directory, b"file") == "EEXIST"
    assert make_file(directory, b"n" * 255) == 0
    assert ioctl(directory, MKFILE, bytearray(24)) == "EFAULT"

    stripe = bytearray(12)
    assert ioctl(opened(top / "file"), GET_STRIPEINFO, stripe) == 0
    assert struct.unpack("IIH2x", stripe) == (1, 1 << 17, 3)


def test_another_users_ioctls_run_as_that_user(imitate, store):
    top = imitate("beegfs", "--allow-other")
    (store / "open").mkdir()
    (store / "open").chmod(0o777)

    def make_in(path):
        fd, signature = os.open(path, os.O_RDONLY), bytearray(8)
        return ioctl(fd, IS_BEEGFS, signature), signature, make_file(fd, b"file")
    assert as_user(make_in, top / "open") == (0, b"_FhGFS_\0", 0)
    assert as_user(make_in, top.path) == (0, b"_FhGFS_\0", "EACCES")
    assert (store / "open/file").stat().st_uid == system.NOBODY


def test_a_moved_beegfs_file_is_still_itself(imitate, opened):
    top = imitate("beegfs")
    (top / "a/work").mkdir(parents=True)
    (top / "b").mkdir()
    fd = opened(top / "a/file", os.O_CREAT | os.O_RDWR)
    fcntl.lockf(fd, fcntl.LOCK_EX)
    os.rename(top / "a/file", top / "b/file")
    fcntl.lockf(opened(top / "b/file", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.write(fd, b"x")
    assert not top.wait_for("op", op="write", path="/b/file").get("deleted")

    def move_working_directory():
        os.chdir(top / "a/work")
        os.rename(top / "a/work", top / "b/work")
        os.stat(top / "b/work")
        return os.getcwd()
    assert elsewhere(move_working_directory) == str(top / "b/work")

    system.wait_until(lambda: "tuneUseGlobalFileLocks" in top.log, "the warning")
    assert elsewhere(fcntl.lockf, fd, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"
    assert top.log.count("tuneUseGlobalFileLocks") == 1
