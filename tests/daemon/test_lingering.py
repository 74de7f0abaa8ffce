"""Whoever still uses a mount when its run ends, and mounts that cannot be removed at once."""
import errno
import os
import signal
import time

import pytest

from harness import PATIENCE, faults, system
from harness.faults import ENDING, RECOVERY, WRITER, read_until, within
from harness.trace import Trace

# The command leaves a child, which holds something, waits for a line on a FIFO and then goes on.
LEAVER = """
ready, told = os.pipe()
if os.fork():
    os.read(ready, 1)
    sys.exit(3)
for fd in 0, 1, 2:
    os.dup2(os.open(sys.argv[2] + ".out", os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
path = sys.argv[1]
{hold}
os.write(told, b".")
open(sys.argv[2]).read()
{use}
print("done", flush=True)
os.chdir("/")
os.execlp("cat", "cat", sys.argv[2])  # it lives on, with nothing of the mount
"""
USES = {
    "file": ("fd = os.open(path + '/f', os.O_RDWR | os.O_CREAT)",
             "os.write(fd, b'late'); os.fsync(fd)"),
    "mapping": ("fd = os.open(path + '/f', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 4)\n"
                "pages = mmap.mmap(fd, 4); os.close(fd); pages[:2] = b'la'",
                "pages[2:] = b'te'"),
    "directory": ("os.chdir(path)",
                  "with open('new', 'w') as file: file.write('late')\nos.rename('new', 'f')"),
}
REPEAT_GAP = 0.6  # signals closer together count as one
WAIT = ["sh", "-c", "echo ready; read line; eval $line"]


@pytest.fixture(params=["root", "user"])
def anyone(request):
    return request.getfixturevalue("flowfs" if request.param == "root" else "user_flowfs")


class Child:
    """What LEAVER leaves behind."""

    def __init__(self, sandbox, path, hold, use):
        self.fifo = sandbox.name("fifo")
        os.mkfifo(self.fifo)
        self.command = system.python(LEAVER.format(hold=hold, use=use), path, self.fifo)

    def go_on(self):
        self.fifo.write_text("")
        output = self.fifo.with_name(self.fifo.name + ".out")
        assert system.wait_until(output.read_text, "the child").strip() == "done"

    def end(self):
        self.fifo.write_text("")


def start(flowfs, directory, *options):
    run = flowfs.start(directory, WAIT, *options)
    read_until(run.process.stdout, "ready\n")
    return run


def daemon_of(run):
    return run.trace.one("header")["pid"]


@pytest.mark.parametrize("namespace", ["host", "private"])
@pytest.mark.parametrize("use", USES)
def test_a_child_is_served_until_it_lets_go(anyone, sandbox, user_store, use, namespace):
    child = Child(sandbox, user_store, *USES[use])
    with within(ENDING):
        run = anyone.run(user_store, child.command, "--namespace", namespace, status=3)
    notice = "still in use: " if use == "directory" else "still open: 1 file, such as /f"
    assert run.stderr.count(notice) == 1 and "0 records dropped" in run.stderr
    anyone("check", run.trace_path)
    assert anyone.run(user_store, ["mkdir", user_store / "d"], "--namespace",
                      namespace).trace.op("mkdir")

    assert system.is_running(daemon_of(run))
    child.go_on()
    faults.wait_for_exit(daemon_of(run))
    assert (user_store / "f").read_text() == "late"
    child.end()


@pytest.mark.parametrize("options", [["--mountpoint", "point"], ["--cache", "writeback"],
                                     ["--shortcut"], ["other"]], ids=" ".join)
def test_a_child_is_served_whatever_the_options(flowfs, sandbox, store, options):
    sandbox.mkdir("other")
    child = Child(sandbox, sandbox.path / "point" if "point" in options else store, *USES["file"])
    run = flowfs.run(store, child.command, *options, status=3)
    assert not system.mounts(sandbox.path)
    child.go_on()
    faults.wait_for_exit(daemon_of(run))
    assert (store / "f").read_text() == "late"
    child.end()


def test_a_daemon_that_stays_holds_no_pipe_as_its_log(flowfs, sandbox, store):
    os.mkfifo("log")
    reader = sandbox.spawn("cat", "log")
    child = Child(sandbox, store, *USES["file"])
    with open("log", "w"):
        flowfs.run(store, child.command, "--log", "log", status=3)
    assert "still open" in reader.communicate(timeout=PATIENCE)[0]
    child.go_on()
    child.end()


def test_a_working_directory_keeps_its_path_in_a_private_namespace(anyone, sandbox, user_store):
    child = Child(sandbox, user_store, "os.chdir(path)",
                  "assert os.getcwd() == path; os.mkdir('../beside')")
    anyone.run(user_store, child.command, "--namespace", "private", status=3)
    child.go_on()
    assert (sandbox.path / "beside").is_dir()
    child.end()


def test_a_private_daemon_does_not_stay_for_the_commands_own_mounts(flowfs, sandbox, store):
    script = "mkdir $0/d && mount -t tmpfs t $0/d && mount --bind $0 $1"
    run = flowfs.run(store, ["sh", "-c", script, store, sandbox.mkdir("bind")],
                     "--namespace", "private")
    assert "still" not in run.stderr
    faults.wait_for_exit(daemon_of(run))


@pytest.mark.parametrize("end", ["exit", "signal", "signals", "kill"])
def test_a_bystander_is_served_however_the_run_ends(anyone, user_store, end):
    run = start(anyone, user_store)
    if end == "signals":
        run.process.stdin.write("trap '' TERM; echo deaf; read line\n")
        run.process.stdin.flush()
        read_until(run.process.stdout, "deaf\n")
    bystander = faults.caller(anyone, WRITER, user_store / "f")
    if end != "exit":
        run.process.send_signal(signal.SIGKILL if end == "kill" else signal.SIGTERM)
    if end == "signals":
        time.sleep(REPEAT_GAP)
        run.process.terminate()
    if end != "exit":
        run.process.wait(PATIENCE)
    run.process.communicate("\n", timeout=PATIENCE)
    system.wait_until(lambda: Trace(run.trace_path, live=True).select("footer"), "the footer")
    assert not system.is_fuse_mount(user_store)

    assert bystander.communicate("\n", timeout=PATIENCE) == ("", "")
    assert (user_store / "f").read_text() == "data"
    faults.wait_for_exit(daemon_of(run))


def test_the_child_of_a_rank_outlives_all_runs_of_its_daemon(flowfs, sandbox, store):
    last = sandbox.spawn("flowfs", "run", "--no-trace", store, "--", *WAIT)
    read_until(last.stdout, "ready\n")
    child = Child(sandbox, store, *USES["file"])
    flowfs("run", "--no-trace", store, "--", *child.command, status=3)
    assert "still open" in last.communicate("\n", timeout=PATIENCE)[1]
    child.go_on()
    assert (store / "f").read_text() == "late"
    child.end()


def test_deadlines_hold_after_the_run(flowfs, sandbox, freezable):
    run = start(flowfs, freezable.path, "--timeout", "write=300ms", "--log", "log")
    writer = faults.caller(flowfs, WRITER, freezable.path / "f")
    run.finish(input="\n")
    with freezable.hung(), within(RECOVERY):
        faults.proceed(writer)
        assert int(read_until(writer.stdout, "\n")) == errno.ETIMEDOUT
    system.wait_until(lambda: "'write' timed out" in (sandbox.path / "log").read_text(), "the log")


def test_a_request_that_hangs_as_the_run_ends_is_not_failed(flowfs, freezable):
    run = start(flowfs, freezable.path, "--slow", "50ms")
    writer = faults.caller(flowfs, WRITER, freezable.path / "f")
    with freezable.hung(), within(ENDING):
        faults.proceed(writer)
        read_until(run.process.stderr, "'write'")
        run.finish(input="\n")
        flowfs("check", run.trace_path)
    assert writer.communicate(timeout=PATIENCE) == ("", "")
    assert (freezable.path / "f").read_text() == "data"


def test_a_second_signal_ends_a_daemon_that_stays(flowfs, store):
    run = start(flowfs, store)
    writer = faults.caller(flowfs, WRITER, store / "f")
    run.finish(input="\n")
    os.kill(daemon_of(run), signal.SIGTERM)
    time.sleep(REPEAT_GAP)
    assert system.is_running(daemon_of(run))
    guardian = faults.guardian_of(daemon_of(run))
    with within(ENDING):
        os.kill(daemon_of(run), signal.SIGTERM)
        faults.wait_for_exit(guardian)
    assert int(writer.communicate("\n", timeout=PATIENCE)[0]) == errno.ENOTCONN


class FailingPath:
    """A directory of nobody's, `path`, on a network filesystem whose root can give errors."""

    def __init__(self, flowfs, sandbox):
        behind = sandbox.mkdir("behind")
        (behind / "job").mkdir()
        os.chown(behind / "job", system.NOBODY, system.NOBODY)
        # With --allow-other the kernel asks for the root's attributes before it walks on.
        self.server = flowfs.mount(behind, "--allow-other")
        self.path = self.server / "job"

    def fail(self, error):
        self.server.flowfs("inject", self.server.path, f"op=stat,error={error}")

    def recover(self):
        self.server.flowfs("inject", "--clear", self.server.path)

    def mounts(self):
        return [point for point, _ in system.mounts(self.server.path)][1:]


@pytest.mark.parametrize("error, how", [("EIO", "run"), ("ESHUTDOWN", "run"), ("ESTALE", "run"),
                                        ("ENOTCONN", "unmount"), ("EIO", "kill")])
def test_a_mount_whose_path_fails_at_the_end_goes_later(anyone, flowfs, sandbox, error, how):
    store = FailingPath(flowfs, sandbox)
    if how == "run":
        run = start(anyone, store.path, "--namespace", "host")
        store.fail(error)
        with within(ENDING):
            errors = run.process.communicate("\n", timeout=PATIENCE)[1]
        assert run.process.returncode == 0 and run.trace.footer
    else:
        m = anyone.mount(store.path, at=store.path)
        store.fail(error)
        if how == "kill":
            os.kill(m.pid, signal.SIGKILL)
        else:
            errors = anyone("unmount", "--force", m.path).stderr
        faults.wait_for_exit(m.pid)

    # Root needs no path.
    if anyone is flowfs:
        faults.wait_for_unmount(store.path)
    else:
        assert how == "kill" or "the mount goes once it works again" in errors
        assert store.mounts() == [store.path]
    store.recover()
    with within(RECOVERY):
        faults.wait_for_unmount(store.path)
    assert os.listdir(store.path) == []
    system.wait_until(lambda: len(system.namespace_processes()) == 3, "all but the server to end")
