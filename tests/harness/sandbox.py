"""One test's directory and processes, and the check that it left nothing behind."""
import contextlib
import itertools
import os
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Callable

from harness import PATIENCE, system

SANITIZER_OPTIONS = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


class Sandbox:
    """Undoes what a test set up, newest first, once every hang has been ended."""

    def __init__(self, parent: Path, limit: float):
        self.path = Path(tempfile.mkdtemp(dir=parent))
        self.path.chmod(0o1777)
        self.reports = self.mkdir("sanitizer", 0o1777)
        self.thaws: list[Callable[[], None]] = []
        self._undo = contextlib.ExitStack()
        self._serial = itertools.count()
        self._rescued = False
        # The signal of pytest-timeout cannot wake a caller whose request a daemon has taken.
        self._rescue_timer = threading.Timer(limit + 2, self._rescue)
        self._rescue_timer.daemon = True
        if limit:
            self._rescue_timer.start()

    def name(self, base: str) -> Path:
        """A path that nothing has yet."""
        return self.path / f"{next(self._serial)}-{base}"

    def mkdir(self, name: str, mode: int = 0o755, owner: int = -1) -> Path:
        path = self.path / name
        path.mkdir()
        path.chmod(mode)
        os.chown(path, owner, owner)
        return path

    def defer(self, function: Callable[..., object], *args: object) -> None:
        self._undo.callback(function, *args)

    def open(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> int:
        """A descriptor that stays open until the test ends."""
        fd = os.open(path, flags, 0o644)
        self.defer(os.close, fd)
        return fd

    def spawn(self, *command: object, **popen: Any) -> "subprocess.Popen[str]":
        """Starts a command with pipes for its three streams; it is killed when the test ends."""
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(system.words(command), text=True, errors="backslashreplace",
                                   **(streams | popen))
        self.defer(process.wait, PATIENCE)
        self.defer(process.kill)
        return process

    def sanitizer_environment(self) -> dict[str, str]:
        """A detached daemon has no stderr, so its sanitizers report to files."""
        ours = f"log_path={self.reports}/report:print_stacktrace=1"
        return {name: f"{os.environ.get(name, '')}:{ours}" for name in SANITIZER_OPTIONS}

    def close(self) -> None:
        try:
            self._thaw()
            self._undo.close()
            self._check_for_leaks()
        finally:
            self._rescue_timer.cancel()
            self._sweep()
            reports = "".join(path.read_text() for path in self.reports.iterdir())
            system.run("rm", "-rf", "--one-file-system", self.path)
            assert not reports, f"a sanitizer reported:\n{reports}"
        assert not self._rescued, "the test was stuck until its mounts were aborted"

    def _check_for_leaks(self) -> None:
        assert not system.mounts(self.path), "mounts were left behind"
        deadline = time.monotonic() + PATIENCE
        while (left := system.namespace_processes()) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not left, f"processes were left behind: {left}"

    def _thaw(self) -> None:
        for thaw in self.thaws:
            thaw()

    def _sweep(self) -> None:
        for point, kind in reversed(system.mounts(self.path)):
            system.detach(point, force=kind.startswith("fuse"))
        for pid in system.namespace_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _rescue(self) -> None:
        self._rescued = True
        self._thaw()
        self._sweep()
