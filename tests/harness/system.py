"""Processes, mounts and namespaces, as Linux offers them."""
import contextlib
import ctypes
import functools
import os
import re
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterable, NoReturn, TypeVar

import pytest

from harness import PATIENCE

T = TypeVar("T")
Result = subprocess.CompletedProcess[str]

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
REFUSING = [sys.executable, str(Path(__file__).with_name("refusing.py"))]
WITHOUT_URING = [*REFUSING, "uring"]

RING_SWITCH = Path("/sys/module/fuse/parameters/enable_uring")

CLONE_NEWNS = 0x20000
MNT_FORCE = 1
MNT_DETACH = 2
SYS_IO_URING_SETUP = 425
SYS_IO_URING_REGISTER = 427
IORING_REGISTER_PROBE = 8

libc = ctypes.CDLL(None, use_errno=True)


def unavailable(reason: str) -> NoReturn:
    """Skips the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(*programs: str) -> None:
    """For programs that tools/test installs."""
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not on PATH")


def needs(program: str) -> pytest.MarkDecorator:
    """Marks a test of a program that Debian does not package."""
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def words(command: Iterable[object]) -> list[str]:
    return [str(word) for word in command]


def run(*command: object, status: int | None = 0, **popen: Any) -> Result:
    """Runs a command to its end and checks its exit status, unless that is None."""
    if "input" not in popen:
        popen.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(words(command), capture_output=True, text=True,
                            errors="backslashreplace", **popen)
    assert status in (None, result.returncode), (
        f"{' '.join(result.args)}: status {result.returncode}, not {status}\n"
        f"{result.stdout[-3000:]}{result.stderr[-3000:]}")
    return result


def python(code: str, *args: object) -> list[object]:
    """A command that runs CODE. Use it for mmap: a page fault holds the interpreter's lock."""
    return [sys.executable, "-S", "-c", "import mmap, os, sys\n" + code, *args]


def mpirun(ranks: int, *command: object) -> list[object]:
    """A command that starts RANKS copies of COMMAND on this host, however few cores it has."""
    require("mpirun")
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
            "--mca", "plm", "isolated", "--mca", "pml", "ob1", "--mca", "btl", "self,vader",
            "--mca", "btl_vader_single_copy_mechanism", "none",
            "--mca", "mpi_yield_when_idle", "1", "--mca", "odls_base_sigkill_timeout", "0",
            "-np", ranks, *command]


def wait_until(condition: Callable[[], T], what: str, patience: float = PATIENCE) -> T:
    """Polls until CONDITION returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {patience:g} s for {what}"
        time.sleep(0.01)
    return value


def thread_files(pid: int, name: str) -> dict[int, str]:
    """One file of /proc for each thread of a process, but for threads that end meanwhile."""
    texts = {}
    with contextlib.suppress(OSError):
        for tid in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                texts[int(tid)] = Path(f"/proc/{pid}/task/{tid}/{name}").read_text()
    return {tid: text for tid, text in texts.items() if text}


def thread_states(pid: int) -> set[str]:
    """The state letters of a process's threads; empty once it is gone."""
    return {line.rpartition(") ")[2][0] for line in thread_files(pid, "stat").values()}


def threads_named(name: str, pid: int) -> set[int]:
    """A thread has its creator's name until it first runs, so wait for one that is new."""
    return {tid for tid, comm in thread_files(pid, "comm").items() if comm == name + "\n"}


def is_running(pid: int) -> bool:
    return bool(thread_states(pid) - {"Z", "X"})


def mounts(under: Path) -> list[tuple[Path, str]]:
    """The mount points at or below a directory, with their types, oldest first."""
    found = []
    for line in Path("/proc/thread-self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        name = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
        point = Path(os.fsdecode(name))
        if point.is_relative_to(under):
            found.append((point, fields[fields.index(b"-") + 1].decode()))
    return found


def is_fuse_mount(path: Path) -> bool:
    """Reads the mount table, so it makes no request and cannot hang."""
    return any(point == path and kind.startswith("fuse") for point, kind in mounts(path))


def detach(path: Path, force: bool = False) -> None:
    """Unmounts lazily. FORCE aborts a FUSE connection, which frees its callers."""
    libc.umount2(bytes(path), MNT_DETACH | (MNT_FORCE if force else 0))


def enter_mount_namespace() -> None:
    if libc.unshare(CLONE_NEWNS) != 0:
        unavailable("cannot make a mount namespace (run the tests as root): "
                    + os.strerror(ctypes.get_errno()))
    run("mount", "--make-rprivate", "/")


def namespace_processes() -> dict[int, str]:
    """The other processes in this mount namespace, all of which this one started."""
    ours = os.readlink("/proc/thread-self/ns/mnt")
    assert ours != os.readlink(f"/proc/{os.getppid()}/ns/mnt"), "not in a namespace of our own"
    found = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        try:
            if pid != os.getpid() and os.readlink(f"/proc/{pid}/ns/mnt") == ours:
                found[pid] = Path(f"/proc/{pid}/comm").read_text().strip()
        except OSError:
            continue
    return found


def cover_fuse_device(node: Path, mode: int) -> None:
    """Shows a node of our own at /dev/fuse, in this namespace only. NODE must allow devices."""
    os.mknod(node, stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    node.chmod(mode)
    run("mount", "--bind", node, "/dev/fuse")


@functools.cache
def uring_opcodes() -> frozenset[int]:
    """The io_uring opcodes of this kernel; none where io_uring is forbidden."""
    ring = libc.syscall(SYS_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
    if ring < 0:
        return frozenset()
    probe = ctypes.create_string_buffer(16 + 8 * 256)
    libc.syscall(SYS_IO_URING_REGISTER, ring, IORING_REGISTER_PROBE, probe, 256)
    os.close(ring)
    return frozenset(op for op in range(256) if probe.raw[16 + 8 * op + 2] & 1)


def ring_is_on() -> bool:
    return RING_SWITCH.exists() and RING_SWITCH.read_text().startswith("Y")
