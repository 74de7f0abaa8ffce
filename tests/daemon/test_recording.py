"""Windows, marks, filters and pieces."""
import contextlib
import os
import subprocess
import threading
from pathlib import Path

import pytest

from harness import system
from harness.trace import Trace


@pytest.fixture
def idle(flowfs, store, sandbox):
    """A mount over the store that records nothing yet."""
    flowfs("mount", "--no-trace", store)
    yield store
    flowfs("unmount", "--force", store, status=None)


def write_bytes(path, count):
    with open(path, "wb", buffering=0) as file:
        for _ in range(count):
            file.write(b"x")


@contextlib.contextmanager
def load(path):
    """Writes through one descriptor all the while, and checks the file afterwards."""
    done = threading.Event()
    written = bytearray()

    def write():
        with open(path, "wb", buffering=0) as file:
            while not done.wait(0.0002):
                written.append(len(written) % 251)
                file.write(written[-1:])

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert written and path.read_bytes() == written


def unannounced(trace):
    return ({r["pid"] for r in trace.select("op") if "pid" in r}
            - {r["pid"] for r in trace.select("process")})


def test_a_hundred_windows_under_load(flowfs, idle):
    paths = []
    with load(idle / "f"):
        for _ in range(100):
            paths.append(flowfs("trace", "start", idle).stdout.strip())
            assert flowfs("trace", "stop", idle).stdout.strip() == paths[-1]
    assert len(set(paths)) == 100
    flowfs("check", *paths)
    traces = [Trace(Path(path)) for path in paths]
    assert any(trace.ops("write", path="/f") for trace in traces)
    assert not any(unannounced(trace) for trace in traces)


def test_a_trace_inside_the_mount_bypasses_it(flowfs, idle):
    flowfs("trace", "start", idle, "--trace", "t%%.jsonl", "--categories", "data,cpu", cwd=idle)
    write_bytes(idle / "f", 3)
    assert flowfs("trace", "stop", idle).stdout == f"{idle}/t%.jsonl\n"
    ops = Trace(idle / "t%.jsonl").select("op")
    assert [(r["op"], r["path"], "cpu_ns" in r) for r in ops] == [("write", "/f", True)] * 3


def test_a_timer_ends_only_its_own_window(flowfs, idle):
    flowfs("trace", "start", idle, "--trace", "a", "--duration", "100ms")
    system.wait_until(lambda: Trace(Path("a"), live=True).select("footer"), "the footer")
    flowfs("trace", "start", idle, "--trace", "b", "--duration", "500ms")
    flowfs("trace", "stop", idle, status=None)
    flowfs("trace", "start", idle, "--trace", "c", "--duration", "1000s")
    system.run("sleep", "0.7")
    flowfs("mark", idle, "still here")
    flowfs("unmount", idle)
    Trace(Path("c")).one("mark", text="still here")


def test_a_start_on_a_hung_disk_holds_nobody(flowfs, idle, freezable):
    with freezable.hung():
        result = flowfs("trace", "start", idle, "--trace", freezable.path / "t", status=1)
        assert "has not answered" in result.stderr
        flowfs("status", idle)
    system.wait_until(lambda: flowfs("trace", "stop", idle, status=None).stdout, "the late start")
    Trace(freezable.path / "t")


def test_refusals(flowfs, idle):
    Path("taken").write_text("mine")
    for words, status, cause in [
            ("stop", 1, "no trace"), ("pause", 2, "start or stop"),
            ("start --categories nope", 2, "xattr"), ("start --duration soon", 2, "soon"),
            ("start --keep 2", 1, "--rotate"), ("start --trace taken", 1, "--force"),
            ("start --trace no/t", 1, "No such file")]:
        assert cause in flowfs("trace", *words.split(), idle, status=status).stderr
    assert Path("taken").read_text() == "mine"
    flowfs("trace", "start", idle, "--trace", "taken", "--force")
    assert "already" in flowfs("trace", "start", idle, status=1).stderr


def test_marks(flowfs, mount):
    m = mount()
    flowfs("mark", m.path, 'a "b"\n')
    flowfs("mark", m.path, os.fsdecode(b"\xff" + b"\x01" * 511))
    assert "512" in flowfs("mark", m.path, "x" * 513, status=2).stderr
    flowfs("trace", "stop", m.path)
    assert "no trace" in flowfs("mark", m.path, "unheard").stderr
    first, second = m.unmount().select("mark")
    assert first["text"] == 'a "b"\n'
    assert second["text_hex"] == "ff" + "01" * 511


def test_filters(mount):
    m = mount("--path", "*.dat", "--min-duration", "200ms", "--inject", "op=write,delay=210ms")
    write_bytes(m / "a.dat", 1)
    write_bytes(m / "a.log", 1)
    trace = m.unmount()
    trace.op("write")
    assert all(r["path"] == "/a.dat" and r["dur_ns"] >= 2e8 for r in trace.select("op"))


@pytest.mark.parametrize("ending, reader", [("", "cat"), (".gz", "zcat"), (".zst", "zstdcat")])
def test_pieces_stand_alone_and_lose_nothing(flowfs, idle, ending, reader):
    system.require(reader)
    flowfs("trace", "start", idle, "--trace", f"t.jsonl{ending}", "--rotate", "4K")
    write_bytes(idle / "f", 3000)
    last = flowfs("trace", "stop", idle).stdout.strip()
    pieces = sorted(Path.cwd().glob(f"t.0*.jsonl{ending}"))
    assert len(pieces) > 2 and str(pieces[-1]) == last
    flowfs("check", *pieces)
    offsets = []
    for piece in pieces:
        Path("plain").write_bytes(subprocess.check_output([reader, piece]))
        trace = Trace(Path("plain"))
        assert not unannounced(trace)
        offsets += [r["offset"] for r in trace.ops("write")]
    assert sorted(offsets) == list(range(3000))


def test_each_piece_describes_a_caller_that_changed_workers(flowfs, idle):
    """Its process record goes through the first worker, and its writes through the second."""
    def move_and_write():
        first, *_, last = sorted(os.sched_getaffinity(0)) * 2
        os.sched_setaffinity(0, {first})
        fd = os.open(idle / "f", os.O_WRONLY | os.O_CREAT)
        os.sched_setaffinity(0, {last})
        for _ in range(3000):
            os.write(fd, b"x")
        os.close(fd)

    flowfs("trace", "start", idle, "--trace", "t.jsonl", "--rotate", "4K")
    thread = threading.Thread(target=move_and_write)
    thread.start()
    thread.join()
    flowfs("trace", "stop", idle)
    traces = [Trace(piece) for piece in Path.cwd().glob("t.0*.jsonl")]
    assert sum(len(trace.ops("write")) for trace in traces) == 3000
    assert not any(map(unannounced, traces))


def test_keep_removes_only_its_own_pieces(flowfs, store):
    foreign = Path("t.000002.jsonl")
    foreign.write_text("mine")
    result = flowfs("run", "--trace", "t.jsonl", "--rotate", "4K", "--keep", "2", store, "--",
                    "dd", "if=/dev/zero", f"of={store}/f", "bs=1", "count=4000")
    first, *kept = sorted(Path().glob("t.*.jsonl"))
    assert first == foreign and foreign.read_text() == "mine"
    assert len(kept) == 2 and "pieces" in result.stderr and kept[-1].name in result.stderr
    flowfs("check", *kept)
