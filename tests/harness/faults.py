"""Callers that get stuck, and a clock for what must end although they are."""
import contextlib
import os
import select
import subprocess
import time
from pathlib import Path
from typing import IO, Iterator

from harness import PATIENCE, system
from harness.flowfs import Flowfs

ENDING = 5.0  # seconds, as promised in docs/deadlines.md
RECOVERY = 2.0
SLACK = 3  # times, for a busy machine

# Each takes a file, says "ready", and waits for a line before the step that hangs.
WRITER = """
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
print("ready", flush=True)
input()
try:
    os.write(fd, b"data")
except OSError as error:
    print(error.errno, flush=True)
"""
MAPPER = """
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.ftruncate(fd, 4096)
pages = mmap.mmap(fd, 4096)
pages[:8] = b"precious"
print("ready", flush=True)
input()
pages[8:9] = b"!"  # anybody's sync() may have cleaned the page, and only changes are written
pages.flush()
"""


@contextlib.contextmanager
def within(promised: float) -> Iterator[None]:
    """Prints the time that the block took, which pytest -rP shows."""
    start = time.monotonic()
    yield
    took = time.monotonic() - start
    print(f"took {took:.2f} s of {promised:g}")
    assert took < promised * SLACK


def caller(flowfs: Flowfs, code: str, file: Path) -> "subprocess.Popen[str]":
    """Starts CODE as the user of FLOWFS, and returns once it is ready."""
    process = flowfs.sandbox.spawn(*flowfs.command[:-1], *system.python(code, file))
    read_until(process.stdout, "ready\n")
    return process


def proceed(process: "subprocess.Popen[str]") -> None:
    assert process.stdin
    process.stdin.write("\n")
    process.stdin.flush()


def read_until(stream: IO[str] | None, text: str) -> str:
    assert stream
    seen = ""
    while text not in seen:
        assert select.select([stream], [], [], PATIENCE)[0], f"no '{text}' in: {seen}"
        more = os.read(stream.fileno(), 4096)
        assert more, f"no '{text}' in: {seen}"
        seen += more.decode()
    return seen


def guardian_of(daemon: int) -> int:
    return int(Path(f"/proc/{daemon}/task/{daemon}/children").read_text().split()[0])


def wait_for_exit(daemon: int) -> None:
    """A thread that is stuck on the store stays, so this looks at the main one."""
    def has_exited() -> bool:
        try:
            return Path(f"/proc/{daemon}/stat").read_text().rpartition(") ")[2][0] == "Z"
        except OSError:
            return True

    system.wait_until(has_exited, "the daemon to exit")


def wait_for_unmount(path: Path) -> None:
    system.wait_until(lambda: not system.is_fuse_mount(path), "the mount to go")
