"""Random file operations, each of which can be applied to several directories."""
import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import zlib
from pathlib import Path
from typing import Any, Callable

from harness.system import libc

PAGE = 4096
SLOTS = 10
LATEST_CHOSEN_TIME = 10**18  # nanoseconds; any later time came from the clock
NAMES = ["a", "b", "c", "d", "e", "\udcff\n", "n" * 255]
OPEN_FLAGS = {os.O_CREAT: .6, os.O_EXCL: .1, os.O_TRUNC: .15, os.O_APPEND: .2, os.O_NOFOLLOW: .1,
              os.O_DSYNC: .02, os.O_NOATIME: .1, os.O_DIRECTORY: .05, os.O_PATH: .08}
AT_FDCWD = -100
AT_SYMLINK_FOLLOW = 0x400

Place = tuple[int | None, str]  # a path, from the descriptor in a slot or else from the root
Step = tuple[str, tuple[Any, ...]]

libc.fdopendir.restype = libc.readdir64.restype = ctypes.c_void_p
libc.telldir.restype = ctypes.c_long


def checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def describe(found: os.stat_result) -> tuple[object, ...]:
    """What two copies of a file have in common."""
    return (stat.filemode(found.st_mode), found.st_nlink, found.st_uid, found.st_gid,
            None if stat.S_ISDIR(found.st_mode) else found.st_size,
            found.st_mtime_ns if found.st_mtime_ns <= LATEST_CHOSEN_TIME else "now")


def digest(data: bytes) -> tuple[int, int]:
    return len(data), zlib.crc32(data)


def snapshot(root: Path) -> dict[str, object]:
    """Every file below ROOT, with its contents and the first name that it is linked to."""
    tree: dict[str, object] = {}
    first_names: dict[int, str] = {}
    for path in sorted(Path(parent, name) for parent, directories, files in os.walk(root)
                       for name in directories + files):
        name, found = str(path.relative_to(root)), path.lstat()
        tree[name] = (describe(found), first_names.setdefault(found.st_ino, name),
                      path.is_symlink() and os.readlink(path),
                      stat.S_ISREG(found.st_mode) and digest(path.read_bytes()),
                      {key: digest(os.getxattr(path, key, follow_symlinks=False))
                       for key in os.listxattr(path, follow_symlinks=False)})
    return tree


class Player:
    """Applies steps to one directory. No path or link holds "..", so none leads out of it."""

    def __init__(self, root: Path):
        self.root = root
        self.fds: dict[int, int] = {}

    def apply(self, step: Step) -> object:
        try:
            return getattr(self, step[0])(*step[1])
        except OSError as error:
            return errno.errorcode[error.errno]

    def finish(self) -> None:
        while self.fds:
            os.close(self.fds.popitem()[1])

    def fd(self, slot: int) -> int:
        if slot not in self.fds:
            raise OSError(errno.EBADF, "")
        return self.fds[slot]

    def at(self, place: Place) -> tuple[int, bytes]:
        slot, path = place
        if slot is None:
            return AT_FDCWD, os.fsencode(f"{self.root}/{path}")
        return self.fd(slot), os.fsencode(path)

    def call(self, function: Callable[..., Any], place: Place, *args: object, **more: Any) -> Any:
        directory, path = self.at(place)
        return function(path, *args, dir_fd=directory, **more)

    def by_proc(self, slot: int) -> str:
        """A path that also serves for an O_PATH descriptor and for an unlinked file."""
        return f"/proc/self/fd/{self.fd(slot)}"

    def regular(self, slot: int) -> int:
        if not stat.S_ISREG(os.fstat(self.fd(slot)).st_mode):
            raise OSError(errno.EBADF, "")
        return self.fd(slot)

    def keep(self, slot: int, fd: int) -> object:
        if slot in self.fds:
            self.close(slot)
        self.fds[slot] = fd
        return self.fstat(slot)

    def open(self, slot: int, place: Place, flags: int, mode: int) -> object:
        return self.keep(slot, self.call(os.open, place, flags, mode))

    def opendir(self, slot: int, place: Place) -> object:
        return self.open(slot, place, os.O_DIRECTORY, 0)

    def reopen(self, slot: int, old: int, flags: int) -> object:
        return self.keep(slot, os.open(self.by_proc(old), flags & ~os.O_NOFOLLOW))

    def close(self, slot: int) -> None:
        os.close(self.fd(slot))
        del self.fds[slot]

    def set_append(self, slot: int, append: bool) -> None:
        fcntl.fcntl(self.fd(slot), fcntl.F_SETFL, os.O_APPEND if append else 0)

    def read(self, slot: int, size: int) -> object:
        return digest(os.read(self.regular(slot), size))

    def pread(self, slot: int, size: int, offset: int) -> object:
        return digest(os.pread(self.fd(slot), size, offset))

    def write(self, slot: int, size: int) -> object:
        fd = self.fd(slot)
        return os.write(fd, random.Random(size).randbytes(size)), os.lseek(fd, 0, os.SEEK_CUR)

    def pwrite(self, slot: int, size: int, offset: int) -> object:
        return os.pwrite(self.fd(slot), random.Random(offset).randbytes(size), offset)

    def seek(self, slot: int, offset: int, whence: int) -> object:
        return os.lseek(self.regular(slot), offset, whence)

    def read_sparsely(self, slot: int) -> object:
        """As cp and tar do. Filesystems may disagree on holes, but none may hide data in one."""
        with open(f"/proc/self/fd/{self.regular(slot)}", "rb", buffering=0) as file:
            data, end = bytearray(os.fstat(file.fileno()).st_size), 0
            try:
                while True:
                    start = file.seek(end, os.SEEK_DATA)
                    end = file.seek(start, os.SEEK_HOLE)
                    data[start:end] = os.pread(file.fileno(), end - start, start)
            except OSError as error:
                return error.errno, digest(data)

    def copy(self, slot: int, target: int, size: int, offset: int, new_offset: int) -> object:
        return os.copy_file_range(self.fd(slot), self.fd(target), size, offset, new_offset)

    def fallocate(self, slot: int, mode: int, offset: int, size: int) -> None:
        checked(libc.fallocate(self.fd(slot), mode, ctypes.c_long(offset), ctypes.c_long(size)))

    def ftruncate(self, slot: int, size: int) -> None:
        os.ftruncate(self.fd(slot), size)

    def truncate(self, slot: int, size: int) -> None:
        os.truncate(self.by_proc(slot), size)

    def fsync(self, slot: int) -> None:
        os.fsync(self.fd(slot))

    def fstat(self, slot: int) -> object:
        return describe(os.fstat(self.fd(slot)))

    def stat(self, place: Place, follow: bool) -> object:
        return describe(self.call(os.stat, place, follow_symlinks=follow))

    def access(self, place: Place, mask: int) -> None:
        checked(libc.faccessat(*self.at(place), mask, 0))

    def mkdir(self, place: Place, mode: int) -> None:
        self.call(os.mkdir, place, mode)

    def mknod(self, place: Place, kind: int, mode: int) -> None:
        self.call(os.mknod, place, kind | mode)

    def symlink(self, place: Place, target: str) -> None:
        checked(libc.symlinkat(os.fsencode(target), *self.at(place)))

    def readlink(self, place: Place) -> object:
        return self.call(os.readlink, place)

    def link(self, place: Place, new: Place) -> None:
        checked(libc.linkat(*self.at(place), *self.at(new), 0))

    def flink(self, slot: int, new: Place) -> None:
        checked(libc.linkat(AT_FDCWD, self.by_proc(slot).encode(), *self.at(new),
                            AT_SYMLINK_FOLLOW))

    def rename(self, place: Place, new: Place, flags: int) -> None:
        checked(libc.renameat2(*self.at(place), *self.at(new), flags))

    def unlink(self, place: Place) -> None:
        self.call(os.unlink, place)

    def rmdir(self, place: Place) -> None:
        self.call(os.rmdir, place)

    def chmod(self, place: Place, mode: int) -> None:
        self.call(os.chmod, place, mode)

    def fchmod(self, slot: int, mode: int) -> None:
        os.chmod(self.by_proc(slot), mode)

    def chown(self, place: Place, owner: int, group: int) -> None:
        self.call(os.chown, place, owner, group, follow_symlinks=False)

    def utime(self, place: Place, atime: int, mtime: int) -> object:
        self.call(os.utime, place, ns=(atime, mtime), follow_symlinks=False)
        return self.call(os.stat, place, follow_symlinks=False).st_mtime_ns

    def futime(self, slot: int, atime: int, mtime: int) -> object:
        os.utime(self.fd(slot), ns=(atime, mtime))
        return os.fstat(self.fd(slot)).st_atime_ns

    def setxattr(self, slot: int, key: str, size: int, flags: int) -> None:
        os.setxattr(self.by_proc(slot), key, b"v" * size, flags)

    def getxattr(self, slot: int, key: str) -> object:
        return os.getxattr(self.by_proc(slot), key)

    def listxattr(self, slot: int) -> object:
        return sorted(os.listxattr(self.by_proc(slot)))

    def removexattr(self, slot: int, key: str) -> None:
        os.removexattr(self.by_proc(slot), key)

    def listdir(self, slot: int) -> object:
        """Rewinds a stream that may have been open across many changes."""
        with os.scandir(self.fd(slot)) as entries:
            return sorted((entry.name, entry.is_symlink(), entry.is_dir(follow_symlinks=False),
                           entry.inode() == entry.stat(follow_symlinks=False).st_ino)
                          for entry in entries)

    def seekdir(self, place: Place, skip: int) -> object:
        """Whether a stream gives the same entries again from a remembered position."""
        stream = ctypes.c_void_p(libc.fdopendir(self.call(os.open, place, os.O_DIRECTORY)))

        def next_name() -> bytes:
            entry = libc.readdir64(stream)
            return ctypes.string_at(entry + 19) if entry else b""  # d_name

        names = [next_name() for _ in range(skip)]
        position = ctypes.c_long(libc.telldir(stream))
        rest = list(iter(next_name, b""))
        libc.seekdir(stream, position)
        again = list(iter(next_name, b""))
        libc.closedir(stream)
        return sorted(names + rest), rest == again

    def store(self, slot: int, offset: int) -> None:
        """Dirties one page through a mapping, and leaves it to the kernel to write it back."""
        fd = self.regular(slot)
        if size := os.fstat(fd).st_size:
            with mmap.mmap(fd, size) as mapping:
                # ctypes lets go of the interpreter's lock for the page fault.
                ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(mapping, offset % size)),
                              ord("m"), 1)
            # When a store moves the time is unspecified.
            os.utime(fd)


class Composer:
    """Chooses steps that mostly make sense for the directory of MODEL."""

    def __init__(self, seed: int, model: Player):
        self.random = random.Random(seed)
        self.model = model

    def slot(self) -> int:
        return self.random.randrange(SLOTS)

    def place(self, existing: float = .85) -> Place:
        pick = self.random.choice
        directories = [slot for slot, fd in sorted(self.model.fds.items())
                       if stat.S_ISDIR(os.fstat(fd).st_mode)]
        slot = pick(directories) if directories and self.random.random() < .3 else None
        base = self.model.root if slot is None else Path(self.model.by_proc(slot))
        path = Path()
        while (inner := sorted(entry.name for entry in os.scandir(base / path)
                               if entry.is_dir(follow_symlinks=False))):
            if self.random.random() < .45 or len(path.parts) == 5:
                break
            path /= pick(inner)
        names = sorted(os.listdir(base / path)) if self.random.random() < existing else []
        suffix = pick(["/", "/a", "x" * 256] + [""] * 60)
        return slot, f"{path / pick(names or NAMES)}{suffix}"

    def size(self) -> int:
        pick = self.random.randrange
        return self.random.choice([0, pick(100), pick(3 * PAGE), PAGE * pick(9), pick(300_000)])

    def flags(self) -> int:
        chosen = sum(flag for flag, chance in OPEN_FLAGS.items() if self.random.random() < chance)
        return chosen | self.random.choice([os.O_RDONLY, os.O_WRONLY] + [os.O_RDWR] * 4)

    def step(self) -> Step:
        def among(*values: object) -> Callable[[], object]:
            return lambda: self.random.choice(values)

        def new() -> Place:
            return self.place(existing=.1)

        def time() -> int:
            return self.random.randrange(-LATEST_CHOSEN_TIME, LATEST_CHOSEN_TIME)

        slot, place, size, flags = self.slot, self.place, self.size, self.flags
        mode = among(0, 0o600, 0o644, 0o777, 0o1777, 0o2775, 0o6755)
        key, owner = among("user.a", "user.b", "trusted.c", "bad.d"), among(-1, 0, 1234)
        either = among(False, True)
        table: list[tuple[int, str, list[Callable[[], object]]]] = [
            (5, "open", [slot, place, flags, mode]), (5, "open", [slot, new, flags, mode]),
            (2, "opendir", [slot, place]), (2, "reopen", [slot, slot, flags]),
            (1, "close", [slot]), (1, "set_append", [slot, either]),
            (2, "read", [slot, size]), (4, "pread", [slot, size, size]),
            (4, "write", [slot, size]), (4, "pwrite", [slot, size, size]),
            (1, "seek", [slot, size, among(os.SEEK_SET, os.SEEK_END)]),
            (2, "read_sparsely", [slot]), (2, "store", [slot, size]),
            (3, "copy", [slot, slot, size, size, size]),
            (2, "fallocate", [slot, among(0, 1, 3, 16), size, size]),
            (2, "ftruncate", [slot, size]), (1, "truncate", [slot, size]), (1, "fsync", [slot]),
            (5, "fstat", [slot]), (5, "stat", [place, either]),
            (1, "access", [place, among(0, 1, 6)]), (3, "mkdir", [new, mode]),
            (1, "mknod", [new, among(stat.S_IFREG, stat.S_IFSOCK), mode]),
            (1, "symlink", [new, among(*NAMES, "a/b")]), (2, "readlink", [place]),
            (3, "link", [place, new]), (1, "flink", [slot, new]),
            (4, "rename", [place, place, among(0, 0, 1, 2)]),
            (3, "rename", [place, new, among(0, 1)]),
            (6, "unlink", [place]), (3, "rmdir", [place]),
            (1, "chmod", [place, mode]), (1, "fchmod", [slot, mode]),
            (1, "chown", [place, owner, owner]),
            (2, "utime", [place, time, time]), (2, "futime", [slot, time, time]),
            (3, "setxattr", [slot, key, among(0, 5, 300), among(0, 0, 1, 2)]),
            (2, "getxattr", [slot, key]), (1, "listxattr", [slot]),
            (1, "removexattr", [slot, key]),
            (2, "listdir", [slot]), (2, "seekdir", [place, among(0, 1, 3)]),
        ]
        _, name, makers = self.random.choices(table, [row[0] for row in table])[0]
        return name, tuple(make() for make in makers)
