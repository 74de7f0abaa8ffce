"""Traces named .gz and .zst are valid for the ordinary tools at every moment."""
import os
import signal

import pytest

from harness import KIB, faults, stores, system
from harness.trace import Trace

TOOLS = {"gz": "zcat", "zst": "zstdcat"}
WRITES = 3000


@pytest.fixture(params=TOOLS)
def suffix(request):
    system.require(TOOLS[request.param])
    return request.param


class Packed:
    """A mount whose trace is compressed."""

    def __init__(self, flowfs, store, directory, suffix):
        self.flowfs = flowfs
        self.tool = TOOLS[suffix]
        self.file = directory / f"trace.jsonl.{suffix}"
        self.plain = flowfs.sandbox.name("plain")
        self.log = flowfs.sandbox.name("log")
        self.path = flowfs.sandbox.mkdir("point")
        flowfs.sandbox.defer(lambda: system.is_fuse_mount(self.path) and self.unmount())
        flowfs("mount", "--trace", self.file, "--log", self.log, store, self.path)

    def write(self):
        with open(self.path / "f", "wb", buffering=0) as file:
            for _ in range(WRITES):
                file.write(b"x")

    def read(self, live=False, status=0):
        self.plain.write_text(system.run(self.tool, self.file, status=status).stdout)
        return Trace(self.plain, live=live)

    def wait_for(self, op):
        system.wait_until(lambda: self.read(live=True, status=None).ops(op), f"a {op} record")

    def unmount(self):
        self.flowfs("unmount", self.path)


def test_a_compressed_trace_is_whole_and_small(flowfs, sandbox, store, suffix):
    m = Packed(flowfs, store, sandbox.path, suffix)
    m.write()
    m.unmount()
    assert len(m.read().ops("write")) == WRITES
    assert m.file.stat().st_size < m.plain.stat().st_size / 4
    assert "Whole and consistent" in flowfs("check", m.file).stdout


def test_a_killed_daemon_leaves_all_that_was_flushed(flowfs, sandbox, store, suffix):
    m = Packed(flowfs, store, sandbox.path, suffix)
    m.write()
    m.wait_for("release")
    system.wait_until(lambda: len(m.read(live=True, status=None).ops("write")) == WRITES,
                      "the writes")
    size = m.file.stat().st_size
    with open(m.file, "ab") as file:  # as if the kill came in the middle of a write
        file.write(m.file.read_bytes()[:40])
    os.kill(m.read(live=True, status=None).header["pid"], signal.SIGKILL)
    faults.wait_for_unmount(m.path)
    system.wait_until(lambda: m.file.stat().st_size == size, "the guardian to trim the trace")
    assert len(m.read(live=True).ops("write")) == WRITES
    assert "no footer" in " ".join(flowfs("check", m.file, status=1).stdout.split())


def test_a_full_disk_with_room_again_loses_nothing(flowfs, sandbox, store, suffix):
    disk = stores.tmpfs(sandbox, "1m")
    (disk / "filler").write_bytes(bytes(1016 * KIB))
    m = Packed(flowfs, store, disk, suffix)
    m.write()
    system.wait_until(lambda: "No space left" in m.log.read_text(), "the message")
    (disk / "filler").unlink()
    m.unmount()
    assert len(m.read().ops("write")) == WRITES
