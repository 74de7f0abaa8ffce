"""A trace, a log or a standard error that fills up or hangs."""
import errno
import os
import signal

import pytest

from harness import KIB, PATIENCE, faults, stores, system
from harness.faults import ENDING, RECOVERY, WRITER, within
from harness.trace import Trace

CHATTER = """
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
for _ in range(3000):
    os.pwrite(fd, b"x", 0)
"""


def chatter(m):
    system.run(*system.python(CHATTER, m / "f"), timeout=PATIENCE)


def rescued(sandbox, message):
    """The rest of the trace, which MESSAGE must name."""
    [path] = (sandbox.path / "tmp").iterdir()
    assert str(path) in message
    trace = Trace(path, live=True)
    trace.check_schema()
    assert trace.header["type"] == "header" and trace.footer["type"] == "footer"
    return trace


@pytest.mark.parametrize("buffer", ["64M", "256K"])
def test_a_full_trace_disk_fails_nothing_and_the_rest_is_saved(mount, flowfs, sandbox, buffer):
    m = mount("--buffer-size", buffer, trace=stores.tmpfs(sandbox, "64k") / "trace")
    chatter(m)
    with within(ENDING):
        message = flowfs("unmount", m.path, status=1).stderr
    rest = rescued(sandbox, message)
    assert m.trace_path.read_bytes().endswith(b"\n") and "No space left" in m.log
    kept = Trace(m.trace_path, live=True).select("op") + rest.select("op")
    assert len(kept) + rest.footer["dropped"] == rest.footer["requests"] > 3000
    assert (rest.footer["dropped"] > 0) == (buffer == "256K") == ("dropped" in message)


def test_a_trace_disk_with_room_again_loses_nothing(mount, sandbox):
    disk = stores.tmpfs(sandbox, "2m")
    (disk / "filler").write_bytes(bytes(2000 * KIB))
    m = mount(trace=disk / "trace")
    chatter(m)
    system.wait_until(lambda: "No space left" in m.log, "the message")
    (disk / "filler").unlink()
    assert len(m.unmount().ops("write")) == 3000


@pytest.mark.parametrize("kind", ["freezable", "stoppable"])
@pytest.mark.parametrize("log_too", [False, True], ids=["trace", "trace-and-log"])
def test_a_trace_on_the_store_that_hangs_is_rescued(request, flowfs, sandbox, kind, log_too):
    store = request.getfixturevalue(kind)
    run = flowfs.start(store.path, system.python(WRITER + "os._exit(0)", store.path / "f"),
                       "--timeout", "1s", "--trace", store.path / "trace",
                       *(["--log", store.path / "log"] if log_too else []))
    faults.read_until(run.process.stdout, "ready\n")
    with store.hung():
        faults.proceed(run.process)
        assert int(faults.read_until(run.process.stdout, "\n")) == errno.ETIMEDOUT
        with within(ENDING):
            run.process.terminate()
            run.finish(124)
        assert rescued(sandbox, run.stderr).footer["timeouts"]


def test_a_rescue_that_hangs_too_is_given_up(flowfs, freezable):
    m = flowfs.through("env", f"TMPDIR={freezable.path}").mount(
        freezable.path, "--slow", "50ms", trace=freezable.path / "trace")
    writer = faults.caller(flowfs, WRITER, m / "f")
    with freezable.hung():
        faults.proceed(writer)
        system.wait_until(lambda: "'write'" in m.log, "the write to hang")
        with within(ENDING):
            assert "not complete" in flowfs("unmount", "--force", m.path, status=1).stderr
    assert "set TMPDIR" in m.log


def test_a_daemon_killed_while_its_trace_hangs_gives_the_directory_back(flowfs, store, freezable):
    m = flowfs.mount(store, at=store, trace=freezable.path / "trace")
    daemon = m.pid
    with freezable.hung():
        chatter(m)
        with within(RECOVERY):
            os.kill(daemon, signal.SIGKILL)
            faults.wait_for_unmount(store)
    system.wait_until(lambda: not system.namespace_processes(), "the guardian to finish")
    assert m.trace_path.read_bytes().endswith(b"\n")


def test_a_trace_disk_that_hangs_from_the_start_fails_the_mount(flowfs, store, freezable):
    with freezable.hung(), within(1 + RECOVERY):
        run = flowfs.run(store, ["true"], "--timeout", "1s", "--trace", freezable.path / "trace",
                         status=125)
    assert "timed out after 1 s while creating the trace" in run.stderr


@pytest.mark.parametrize("option", ["stderr", "--log"])
@pytest.mark.parametrize("kind", ["unread", "frozen"])
def test_messages_that_cannot_be_written_delay_nothing(flowfs, sandbox, freezable, option, kind):
    sink = freezable.path / "messages" if kind == "frozen" else sandbox.name("fifo")
    if kind == "unread":
        os.mkfifo(sink)
    fd = sandbox.open(sink)
    run = flowfs.start(freezable.path, system.python(CHATTER + WRITER, freezable.path / "f"),
                       "--debug", "--timeout", "write=1s",
                       *(["--log", sink] if option == "--log" else []),
                       **({"stderr": fd} if option == "stderr" else {}))
    faults.read_until(run.process.stdout, "ready\n")
    with freezable.hung():
        with within(1 + RECOVERY):
            faults.proceed(run.process)
            assert int(faults.read_until(run.process.stdout, "\n")) == errno.ETIMEDOUT
        with within(ENDING):
            run.process.communicate(timeout=PATIENCE)
    assert run.process.returncode == 124
    assert len(run.trace.ops("write", ret=1)) == 3000


def test_a_standard_error_that_is_a_file_is_complete_at_the_exit(flowfs, sandbox, store):
    path = sandbox.name("messages")
    flowfs.run(store, ["sh", "-c", "echo first >&2"], stderr=sandbox.open(path))
    first, warning, summary = path.read_text().splitlines()[-3:]
    assert first == "first" and "no request" in warning and "0 timeouts" in summary
