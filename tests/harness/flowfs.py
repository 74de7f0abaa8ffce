"""Drives the flowfs binary."""
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from harness import PATIENCE, system
from harness.sandbox import Sandbox
from harness.trace import Record, Trace


def on_the_ring(options: Sequence[object]) -> bool:
    """Whether TEST_TRANSPORT puts a mount with these options on the ring."""
    return os.getenv("TEST_TRANSPORT") == "ring" and not {"--transport", "--shortcut"} & {*options}


def checked_trace(path: Path, ring: bool, drops: bool = False) -> Trace:
    trace = Trace(path, drops=drops)
    assert not ring or trace.header["transport"] == "ring"
    return trace


@dataclass
class Mount:
    """A mount at `path`. `mount / "name"` is a file seen through it."""

    flowfs: "Flowfs"
    source: Path
    path: Path
    trace_path: Path
    log_path: Path
    ring: bool = False

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def is_mounted(self) -> bool:
        return system.is_fuse_mount(self.path)

    @property
    def pid(self) -> int:
        return int(self.wait_for("header")["pid"])

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="backslashreplace")

    def ops_in_flight(self) -> list[str]:
        status = json.loads(self.flowfs("status", "--json", self.path).stdout)
        return [request["op"] for request in status["in_flight"]]

    def wait_for(self, type: str, **fields: object) -> Record:
        """Waits until such a record is in the trace file."""
        return system.wait_until(lambda: Trace(self.trace_path, live=True).select(type, **fields),
                                 f"a {type} record with {fields}")[0]

    def unmount(self, drops: bool = False) -> Trace:
        self.flowfs("unmount", self.path)
        assert not self.is_mounted
        return checked_trace(self.trace_path, self.ring, drops)

    def close(self) -> None:
        """Ends a mount that its test left up. Its trace is checked all the same."""
        if self.is_mounted:
            self.flowfs("unmount", self.path)
            if self.trace_path.exists():
                checked_trace(self.trace_path, self.ring)


@dataclass
class Run:
    """A `flowfs run`. Its output and trace are there after finish()."""

    process: "subprocess.Popen[str]"
    source: Path
    trace_path: Path
    stdout: str = ""
    stderr: str = ""
    ring: bool = False

    def finish(self, status: int | None = 0, input: str = "") -> "Run":
        """Waits for the exit, and for every holder of its pipes to let go, as `| tee` would."""
        self.stdout, self.stderr = self.process.communicate(input, timeout=2 * PATIENCE)
        assert status in (None, self.process.returncode), (
            f"status {self.process.returncode}, not {status}\n"
            f"{self.stdout[-3000:]}{self.stderr[-3000:]}")
        assert not system.is_fuse_mount(self.source)
        return self

    @property
    def trace(self) -> Trace:
        return checked_trace(self.trace_path, self.ring)


class Flowfs:
    """flowfs, started through PREFIX (such as setpriv or env) if there is one."""

    def __init__(self, sandbox: Sandbox, prefix: Sequence[object] = ()):
        self.sandbox = sandbox
        self.command = [*prefix, "flowfs"]

    def through(self, *prefix: object) -> "Flowfs":
        return Flowfs(self.sandbox, [*prefix, *self.command[:-1]])

    def __call__(self, *args: object, status: int | None = 0, **popen: Any) -> system.Result:
        return system.run(*self.command, *args, status=status, **popen)

    def mount(self, source: Path, *options: object, at: Path | None = None,
              trace: Path | None = None) -> Mount:
        """Mounts SOURCE on a new directory, or on AT, which may be SOURCE itself."""
        if at is None:
            at = self.sandbox.name("mount")
            system.run(*self.command[:-1], "mkdir", at)
        mount = Mount(self, source, at, trace or self.sandbox.name("trace.jsonl"),
                      self.sandbox.name("log"), on_the_ring(options))
        self.sandbox.defer(mount.close)
        # pytest shows what is printed only if the test fails.
        self.sandbox.defer(lambda: mount.log_path.exists() and print(mount.log[-3000:]))
        tracing = [] if "--no-trace" in options else ["--trace", mount.trace_path]
        self("mount", *tracing, "--log", mount.log_path, *options, source,
             *([] if at == source else [at]))
        assert mount.is_mounted
        return mount

    def start(self, source: Path, command: Sequence[object], *options: object,
              **popen: Any) -> Run:
        """Starts `flowfs run` and returns at once."""
        trace = self.sandbox.name("trace.jsonl")
        process = self.sandbox.spawn(*self.command, "run", "--trace", trace, *options, source,
                                     "--", *command, **popen)
        return Run(process, source, trace, ring=on_the_ring(options))

    def run(self, source: Path, command: Sequence[object], *options: object,
            status: int | None = 0, **popen: Any) -> Run:
        return self.start(source, command, *options, **popen).finish(status)
