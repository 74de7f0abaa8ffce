"""Backing directories: ordinary ones, and four kinds that can be made to hang."""
import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Iterator

from harness import PATIENCE, system
from harness.sandbox import Sandbox

LONGEST_HANG = 45  # seconds


def tmpfs(sandbox: Sandbox, size: str = "256m") -> Path:
    root = sandbox.name("tmpfs")
    root.mkdir()
    system.run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", root)
    sandbox.defer(system.detach, root)
    return root


def ext4(sandbox: Sandbox, size: str = "256M", image: Path | None = None) -> Path:
    """Mounts a new image, and returns a directory just below its root."""
    system.require("mkfs.ext4")
    image = image or sandbox.name("image")
    root = sandbox.name("ext4")
    root.mkdir()
    system.run("mkfs.ext4", "-q", "-b", "4096", "-E", "nodiscard,lazy_journal_init", image, size)
    result = system.run("mount", "-o", "loop,noinit_itable", image, root, status=None)
    if result.returncode:
        system.unavailable(f"cannot mount a loop image: {result.stderr}")
    sandbox.defer(system.detach, root)
    (root / "store").mkdir()
    return root / "store"


class HangingStore:
    """A directory, `path`, that hangs between hang() and thaw().

    A guard process ends the hang when its standard input closes or its time is up. It starts
    before the hang does, so the store comes back even if the tests are killed.
    """

    def __init__(self, sandbox: Sandbox, path: Path):
        self.path = path
        self._guard: subprocess.Popen[bytes] | None = None
        sandbox.thaws.append(self.thaw)

    def hang(self) -> None:
        raise NotImplementedError

    def thaw(self) -> None:
        if self._guard and self._guard.returncode is None:
            self._guard.communicate(timeout=PATIENCE)

    @property
    def is_hung(self) -> bool:
        return self._guard is not None and self._guard.poll() is None

    @contextlib.contextmanager
    def hung(self) -> Iterator[None]:
        """Whatever the block achieves, it achieves while the store hangs."""
        self.hang()
        try:
            yield
            assert self.is_hung, "the block outlasted the hang"
        finally:
            self.thaw()

    def _start_guard(self, *command: object) -> None:
        assert not self.is_hung
        self._guard = subprocess.Popen(system.words(command), stdin=subprocess.PIPE,
                                       stdout=subprocess.PIPE, start_new_session=True, cwd="/")
        assert self._guard.stdout and self._guard.stdout.readline() == b"armed\n"

    def _arm(self, *thaw: object) -> None:
        self._start_guard("bash", "-c", f'echo armed; read -t {LONGEST_HANG}; "$@"', "-", *thaw)


class FrozenExt4(HangingStore):
    """fsfreeze on a loop image: changes hang, and nothing else does."""

    def __init__(self, sandbox: Sandbox):
        system.require("fsfreeze")
        super().__init__(sandbox, ext4(sandbox))

    def hang(self) -> None:
        root = self.path.parent
        # On a plain directory, fsfreeze would freeze the machine's own filesystem.
        assert (root, "ext4") in system.mounts(root)
        self._arm("fsfreeze", "--unfreeze", root)
        system.run("fsfreeze", "--freeze", root)


class StoppedBindfs(HangingStore):
    """A FUSE server under SIGSTOP: nearly everything hangs. `behind` holds its files."""

    def __init__(self, sandbox: Sandbox):
        system.require("bindfs")
        self.behind, root = sandbox.name("behind"), sandbox.name("bindfs")
        for directory in (self.behind, self.behind / "store", root):
            directory.mkdir()
        self._server = sandbox.spawn("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0",
                                     self.behind, root)
        system.wait_until(lambda: system.is_fuse_mount(root), "bindfs to mount")
        sandbox.defer(self._unmount, root)
        self.behind /= "store"
        super().__init__(sandbox, root / "store")

    def hang(self) -> None:
        pid = self._server.pid
        self._arm("kill", "-CONT", pid)
        os.kill(pid, signal.SIGSTOP)
        system.wait_until(lambda: system.thread_states(pid) == {"T"}, "bindfs to stop")

    def stall(self, seconds: float) -> None:
        """A hang too short to need a guard."""
        try:
            self._server.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
        finally:
            self._server.send_signal(signal.SIGCONT)

    def _unmount(self, root: Path) -> None:
        system.detach(root)
        self._server.wait(PATIENCE)


class StalledDisk(StoppedBindfs):
    """ext4 whose image is on a stopped server: cold reads, O_DIRECT and fsync hang."""

    def __init__(self, sandbox: Sandbox):
        super().__init__(sandbox)
        self.image = self.path / "image"
        self.path = ext4(sandbox, "16M", self.image)


class LeasedFile(HangingStore):
    """A write lease on `file`, which must not be open: opening it hangs."""

    HOLDER = f"""
import fcntl, select, signal
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open(sys.argv[1], os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("armed", flush=True)
select.select([0], [], [], {LONGEST_HANG})
"""

    def __init__(self, sandbox: Sandbox):
        super().__init__(sandbox, sandbox.name("leased"))
        self.path.mkdir()
        self.file = self.path / "leased"
        self.file.write_text("leased")

    def hang(self) -> None:
        self._start_guard(*system.python(self.HOLDER, self.file))
