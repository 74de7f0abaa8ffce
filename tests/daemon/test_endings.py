"""Starting, ending and killing a mount while its store hangs."""
import errno
import os
import signal
import time

import pytest

from harness import PATIENCE, faults, system
from harness.faults import ENDING, MAPPER, RECOVERY, WRITER, within
from harness.flowfs import Mount
from harness.trace import Trace

SLOW = ("--slow", "50ms")
# On the ring, the kernel cancels a request that it hands to a thread that has died.
RELEASED = (errno.ECANCELED, errno.ENOTCONN, errno.ECONNABORTED)
REPEAT_GAP = 0.6  # signals closer together count as one


@pytest.fixture(params=["root", "user"])
def anyone(request):
    return request.getfixturevalue("flowfs" if request.param == "root" else "user_flowfs")


def owned(anyone, store):
    if anyone.command != ["flowfs"]:
        os.chown(store.path, system.NOBODY, system.NOBODY)
    return store


@pytest.fixture(params=["freezable", "stoppable"])
def hanging(request, anyone):
    return owned(anyone, request.getfixturevalue(request.param))


def start(flowfs, how, directory, code, *options):
    """Mounts over DIRECTORY and starts CODE on /f. Returns the mount, its launcher and CODE."""
    if how in ("unmount", "daemon"):
        m = flowfs.mount(directory, *SLOW, *options, at=directory)
        return m, None, faults.caller(flowfs, code, m / "f")

    box = flowfs.sandbox
    m = Mount(flowfs, directory, directory, box.name("trace.jsonl"), box.name("log"))
    options = [*SLOW, *options, "--trace", m.trace_path, "--log", m.log_path, directory]
    if how == "run":
        front = box.spawn(*flowfs.command, "run", "--kill-after", "1.5s", *options, "--",
                          *system.python(code, m / "f"), start_new_session=True)
        faults.read_until(front.stdout, "ready\n")
        return m, front, front
    front = box.spawn(*flowfs.command, "mount", "-f", *options)
    system.wait_until(lambda: m.is_mounted, "the mount")
    return m, front, faults.caller(flowfs, code, m / "f")


def get_stuck(m, process):
    faults.proceed(process)
    m.wait_for("slow", op="write", path="/f")


def assert_released(process):
    assert int(faults.read_until(process.stdout, "\n")) in RELEASED


def assert_goes(m, store):
    """fusermount3 walks the path to the mount, so for a user it may have to await the store."""
    if m.flowfs.command != ["flowfs"] and hasattr(store, "behind"):
        store.thaw()
    faults.wait_for_unmount(m.path)


@pytest.mark.parametrize("how, number", [
    ("run", signal.SIGINT), ("run", signal.SIGTERM), ("front", signal.SIGINT),
    ("daemon", signal.SIGTERM), ("unmount", None)])
def test_a_mount_ends_while_a_caller_hangs(anyone, hanging, how, number):
    m, front, writer = start(anyone, how, hanging.path, WRITER)
    hanging.hang()
    get_stuck(m, writer)
    with within(ENDING):
        if front:
            front.send_signal(number)
            front.communicate(timeout=PATIENCE)
            # Python handles SIGINT, which it cannot while it waits, so it has to be killed.
            fatal = signal.SIGKILL if number == signal.SIGINT else number
            assert front.returncode == (128 + fatal if how == "run" else 0)
        elif number:
            os.kill(m.pid, number)
            faults.wait_for_exit(m.pid)
        else:
            anyone("unmount", "--force", m.path, timeout=PATIENCE)
        if how != "run":
            assert_released(writer)
    assert Trace(m.trace_path).ops("write", path="/f")
    assert "'write' is still outstanding" in m.log
    assert_goes(m, hanging)


def test_ctrl_c_ends_a_run_whose_trace_and_log_hang_too(anyone, sandbox, hanging):
    keyboard, terminal = os.openpty()
    for fd in keyboard, terminal:
        sandbox.defer(os.close, fd)
    run = anyone.through("setsid", "--ctty").start(
        hanging.path, system.python(WRITER, hanging.path / "f"), *SLOW,
        "--kill-after", "1.5s", "--trace", hanging.path / "trace",
        "--log", hanging.path / "log", stdin=terminal)
    faults.read_until(run.process.stdout, "ready\n")
    hanging.hang()
    os.write(keyboard, b"\n")
    time.sleep(0.5)  # nothing that could show the hung write can be written
    with within(ENDING):
        os.write(keyboard, b"\x03")
        errors = run.process.communicate(timeout=PATIENCE)[1]
    assert "'write' is still outstanding" in errors and "flowfs-rescued" in errors
    hanging.thaw()
    faults.wait_for_unmount(hanging.path)


def test_unmount_needs_no_force_once_the_callers_have_timed_out(anyone, hanging):
    m, _, writer = start(anyone, "unmount", hanging.path, WRITER, "--timeout", "write=200ms",
                         "--timeout", "close=200ms", "--timeout", "release=200ms")
    hanging.hang()
    assert int(writer.communicate("\n", timeout=PATIENCE)[0]) == errno.ETIMEDOUT
    with within(ENDING):
        assert "still outstanding" in anyone("unmount", m.path, timeout=PATIENCE).stderr
    assert Trace(m.trace_path).footer["timeouts"]
    assert_goes(m, hanging)


def test_a_busy_mount_is_refused_and_stays(anyone, hanging):
    m, _, writer = start(anyone, "unmount", hanging.path, WRITER)
    with hanging.hung():
        get_stuck(m, writer)
        with within(ENDING):
            refusal = anyone("unmount", m.path, status=1, timeout=PATIENCE).stderr
    assert f"is busy: pid {writer.pid} waits for 'write' on /f; /f is open" in refusal
    assert "--force" in refusal
    assert writer.communicate(timeout=PATIENCE) == ("", "")
    assert m.is_mounted


def test_a_working_directory_keeps_a_mount_busy(anyone, sandbox):
    m = anyone.mount(sandbox.mkdir("open", 0o777))
    shell = faults.caller(anyone, "os.chdir(sys.argv[1]); print('ready', flush=True); input()",
                          m.path)
    assert "working directory" in anyone("unmount", m.path, status=1).stderr
    shell.communicate("\n")
    m.unmount()


def ask_to_end(m, how, front):
    if how == "unmount":
        refusal = m.flowfs("unmount", m.path, status=1, timeout=PATIENCE).stderr
        assert "writeback is still waiting for the store: /f" in refusal
    else:
        os.kill(front.pid if front else m.pid, signal.SIGTERM)
        system.wait_until(lambda: "still waiting for the store: /f" in m.log, "the notice")
    assert m.is_mounted


@pytest.mark.parametrize("how", ["run", "front", "daemon", "unmount"])
def test_waiting_writeback_keeps_the_mount_until_the_thaw(anyone, freezable, how):
    m, front, mapper = start(anyone, how, owned(anyone, freezable).path, MAPPER,
                             "--timeout", "write=200ms")
    with freezable.hung():
        get_stuck(m, mapper)
        with within(ENDING):
            ask_to_end(m, how, front)
    mapper.communicate(timeout=PATIENCE)
    if how == "unmount":
        m.unmount()
    faults.wait_for_exit(m.pid)
    assert not m.is_mounted and "may be lost" not in m.log
    # Anybody's sync() may have written the page once before the freeze.
    trace = Trace(m.trace_path)
    stuck = trace.select("slow", op="write")
    assert [write["ret"] for write in trace.ops("write", writeback=True)
            if write["flow"] >= stuck[-1]["flow"]] == [4096]
    assert (freezable.path / "f").read_bytes()[:9] == b"precious!"


def test_writeback_to_a_stopped_server_survives_a_refused_unmount(anyone, stoppable):
    m, _, mapper = start(anyone, "unmount", owned(anyone, stoppable).path, MAPPER)
    with stoppable.hung():
        get_stuck(m, mapper)
        ask_to_end(m, "unmount", None)
        ask_to_end(m, "daemon", None)
    faults.wait_for_exit(m.pid)
    assert not m.is_mounted and (stoppable.behind / "f").read_bytes()[:8] == b"precious"


def test_pages_that_are_only_dirty_keep_the_mount_too(flowfs, freezable, cache):
    m, _, mapper = start(flowfs, "daemon", freezable.path, MAPPER, "--cache", cache)
    with freezable.hung():
        ask_to_end(m, "daemon", None)
    faults.wait_for_exit(m.pid)
    assert (freezable.path / "f").read_bytes()[:8] == b"precious"


@pytest.mark.parametrize("how", ["run", "front", "daemon", "unmount"])
def test_insisting_ends_waiting_writeback_and_names_the_file(anyone, freezable, how):
    m, front, mapper = start(anyone, how, owned(anyone, freezable).path, MAPPER)
    with freezable.hung():
        get_stuck(m, mapper)
        ask_to_end(m, how, front)
        time.sleep(REPEAT_GAP)
        with within(ENDING):
            if how == "unmount":
                assert "/f may be lost" in anyone("unmount", "--force", m.path).stderr
            else:
                os.kill(front.pid if front else m.pid, signal.SIGTERM)
            if front:
                assert "/f may be lost" in front.communicate(timeout=PATIENCE)[1]
            faults.wait_for_exit(m.pid)
            mapper.wait(PATIENCE)
        assert not m.is_mounted and "/f may be lost" in m.log
        assert Trace(m.trace_path).ops("write", writeback=True)


def test_abort_ends_waiting_writeback_and_names_the_file(anyone, hanging):
    m, front, _ = start(anyone, "run", hanging.path, MAPPER, "--timeout", "write=200ms",
                        "--on-timeout", "abort")
    hanging.hang()
    get_stuck(m, front)
    with within(ENDING):
        assert "/f may be lost" in front.communicate(timeout=PATIENCE)[1]
    assert front.returncode == 124
    assert_goes(m, hanging)


def assert_whole_lines(m):
    assert m.trace_path.read_bytes().endswith(b"\n")
    trace = Trace(m.trace_path, live=True)
    trace.check_schema()
    assert not trace.select("footer")
    return trace


def test_a_killed_daemon_releases_hung_callers(anyone, hanging, engine):
    m, _, writer = start(anyone, "daemon", hanging.path, WRITER, "--engine", engine)
    hanging.hang()
    get_stuck(m, writer)
    with within(RECOVERY):
        os.kill(m.pid, signal.SIGKILL)
        assert_released(writer)
        assert_goes(m, hanging)
    assert assert_whole_lines(m).ops("create", path="/f")


def test_a_killed_daemon_releases_writeback(anyone, freezable, engine):
    m, _, mapper = start(anyone, "daemon", owned(anyone, freezable).path, MAPPER,
                         "--engine", engine)
    with freezable.hung():
        ask_to_end(m, "daemon", None)
        with within(RECOVERY):
            os.kill(m.pid, signal.SIGKILL)
            mapper.communicate("\n", timeout=PATIENCE)
            faults.wait_for_unmount(m.path)


def test_the_guardian_has_no_request_sent_again(flowfs, sandbox, freezable):
    """FUSE_NOTIFY_RESEND can crash Linux 6.9 to 7.1."""
    system.require("strace")
    m, _, mapper = start(flowfs, "daemon", freezable.path, MAPPER)
    strace = sandbox.spawn("strace", "-xx", "-e", "write,exit_group", "-p",
                           faults.guardian_of(m.pid))
    faults.read_until(strace.stderr, "attached")
    with freezable.hung():
        ask_to_end(m, "daemon", None)
        os.kill(m.pid, signal.SIGKILL)
        mapper.communicate("\n", timeout=PATIENCE)
        faults.wait_for_unmount(m.path)
    calls = strace.communicate(timeout=PATIENCE)[1]
    assert "exit_group" in calls and r'"\x10\x00\x00\x00\x07\x00' not in calls


def test_a_daemon_killed_at_full_speed_leaves_whole_lines(anyone, sandbox, engine):
    directory = sandbox.mkdir("own", owner=0 if anyone.command == ["flowfs"] else system.NOBODY)
    m, front, _ = start(anyone, "run", directory, WRITER.replace(
        'os.write(fd, b"data")', 'while True: os.pwrite(fd, b"data", 0)'), "--engine", engine)
    faults.proceed(front)
    daemon = m.pid
    system.wait_until(lambda: m.trace_path.stat().st_size > 100_000, "a busy trace")
    with within(RECOVERY):
        killed_us = time.time() * 1e6
        os.kill(daemon, signal.SIGKILL)
        output, errors = front.communicate(timeout=PATIENCE)
        faults.wait_for_unmount(m.path)
    assert int(output) in RELEASED and front.returncode == 125 and "died" in errors
    assert (directory / "f").read_bytes() == b"data"
    last_us = max(record["ts_us"] for record in assert_whole_lines(m).ops("write"))
    print(f"the trace lacks {(killed_us - last_us) / 1000:.0f} ms")
    assert killed_us - last_us < 2e6


@pytest.mark.parametrize("hung", [False, True], ids=["healthy", "hung"])
@pytest.mark.parametrize("command", ["run", "unmount"])
def test_the_next_command_clears_a_mount_without_a_guardian(anyone, freezable, command, hung):
    m, _, writer = start(anyone, "daemon", owned(anyone, freezable).path, WRITER)
    if hung:
        freezable.hang()
        get_stuck(m, writer)
    for pid in faults.guardian_of(m.pid), m.pid:
        os.kill(pid, signal.SIGKILL)
        faults.wait_for_exit(pid)
    assert m.is_mounted
    with within(ENDING):
        if command == "run":
            result = anyone.run(m.path, ["ls", m.path])
            assert result.stdout == "f\n"
        else:
            result = anyone("unmount", m.path, timeout=PATIENCE)
    assert "removed a dead flowfs mount" in result.stderr and not m.is_mounted


@pytest.mark.parametrize("command, status", [("run", 125), ("mount", 1)])
def test_mounting_over_a_hung_store_fails_by_the_deadline(anyone, stoppable, command, status):
    owned(anyone, stoppable)
    with stoppable.hung(), within(1 + RECOVERY):
        result = anyone(command, "--timeout", "1s", stoppable.path,
                        *(["--", "echo", "ran"] if command == "run" else []),
                        status=status, timeout=PATIENCE)
    assert "timed out after 1 s" in result.stderr and str(stoppable.path) in result.stderr
    assert not result.stdout and not system.is_fuse_mount(stoppable.path)


def test_a_signal_ends_the_wait_for_a_hung_store(flowfs, stoppable):
    with stoppable.hung():
        run = flowfs.start(stoppable.path, ["true"])
        system.wait_until(lambda: list(system.namespace_processes().values()).count("flowfs") > 1,
                          "the daemon")
        with within(ENDING):
            run.process.send_signal(signal.SIGINT)
            assert "interrupted" in run.finish(125).stderr
