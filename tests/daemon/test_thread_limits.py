"""When the system lets the daemon start no more threads."""
import contextlib
import fcntl
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import MIB, PATIENCE, system
from test_hangs import error_of

CALLERS = 24


def thread_count(pid):
    return len(os.listdir(f"/proc/{pid}/task"))


def limit_address_space(sandbox, pid, room):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
    size = pages * resource.getpagesize() + (room + 3) * MIB
    resource.prlimit(pid, resource.RLIMIT_AS, (size, size))


def limit_cgroup(sandbox, pid, room):
    root = Path("/sys/fs/cgroup/pids")
    group = (root if root.exists() else root.parent) / f"flowfs-test-{pid}"
    try:
        group.mkdir()
        sandbox.defer(group.rmdir)
        (group / "pids.max").write_text(str(thread_count(pid) + room))
    except OSError as error:
        pytest.skip(f"cannot make a pids cgroup: {error}")
    (group / "cgroup.procs").write_text(str(pid))

    def leave():
        with contextlib.suppress(ProcessLookupError):
            (group.parent / "cgroup.procs").write_text(str(pid))
        system.wait_until(lambda: not (group / "cgroup.procs").read_text(), "an empty cgroup")

    sandbox.defer(leave)


@pytest.fixture(params=[limit_address_space, limit_cgroup])
def limit(request, sandbox, sanitized):
    if request.param is limit_address_space and sanitized:
        pytest.skip("a sanitizer cannot live within an address space limit")
    return lambda m, room: request.param(sandbox, m.pid, room)


def use_up_workers(fds):
    with ThreadPoolExecutor(len(fds)) as pool:
        errors = set(pool.map(lambda fd: error_of(os.pwrite, fd, b"x", 0), fds))
    assert "EAGAIN" in errors and errors <= {"EAGAIN", "ETIMEDOUT"}


def is_locked(path):
    with open(path, "r+") as file:
        return bool(error_of(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB))


def test_callers_get_errors_unlocks_are_served_and_the_mount_recovers(flowfs, freezable, limit):
    m = flowfs.mount(freezable.path, "--timeout", "write=200ms")
    with contextlib.ExitStack() as stack:
        held, *files = [stack.enter_context(open(m / f"f{i}", "w")) for i in range(CALLERS)]
        fcntl.flock(held, fcntl.LOCK_EX)
        limit(m, 6)
        with freezable.hung():
            use_up_workers([file.fileno() for file in files])
            fcntl.flock(held, fcntl.LOCK_UN)
            assert not is_locked(freezable.path / "f0")
            stack.close()
            m.wait_for("op", op="release", path="/f0", ret=0)
    assert m.wait_for("op", op="write", error="EAGAIN")["pid"] == os.getpid()
    assert "cannot start another worker" in m.log
    system.wait_until(lambda: not error_of((m / "after").write_text, "x"), "a free worker")
    system.wait_until(lambda: flowfs("unmount", m.path, status=None).returncode == 0, "the unmount")


def test_a_worker_that_outruns_its_starter_knows_that_it_is_the_last(flowfs, sandbox, freezable,
                                                                     limit):
    system.require("strace")
    m = flowfs.mount(freezable.path, "--timeout", "write=200ms")
    fds = [sandbox.open(m / f"f{i}") for i in range(CALLERS)]
    strace = sandbox.spawn("strace", "-f", "-o", os.devnull, "-e", "clone,clone3",
                           "-e", "inject=clone,clone3:delay_exit=20ms", "-p", m.pid)
    assert "attached" in strace.stderr.readline()
    limit(m, 6)
    with freezable.hung():
        use_up_workers(fds)
    strace.terminate()
    strace.communicate()


MAPPER = """
mapping = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
mapping[0]  # if it were dirty already, anybody's sync() could give its writeback a worker
print(flush=True)
sys.stdin.readline()
mapping[:4] = b"kept"
try:
    mapping.flush()
except BlockingIOError:
    pass  # the fsync that follows the writeback may find no worker yet
"""


def test_hung_writeback_is_kept_and_holds_up_nobody(flowfs, sandbox, freezable):
    for name in "ab":
        (freezable.path / name).write_bytes(bytes(4096))
    m = flowfs.mount(freezable.path, "--timeout", "write=200ms")
    held, *fds = [sandbox.open(m / f"f{i}") for i in range(CALLERS)]
    fcntl.flock(held, fcntl.LOCK_EX)  # first, since a lock drops the mappers' pages
    mappers = [sandbox.spawn(*system.python(MAPPER, m / name)) for name in "ab"]
    for mapper in mappers:
        mapper.stdout.readline()
    limit_cgroup(sandbox, m.pid, 2)
    # Idle ring workers of another CPU would serve the mappers.
    cpus = os.sched_getaffinity(0)
    sandbox.defer(os.sched_setaffinity, 0, cpus)
    for pid in (0, *(mapper.pid for mapper in mappers)):
        os.sched_setaffinity(pid, {min(cpus)})

    with freezable.hung():
        use_up_workers(fds)
        for mapper in mappers:
            print(file=mapper.stdin, flush=True)
        m.wait_for("timeout", writeback=True)
        assert error_of(os.statvfs, m.path) == "EAGAIN"
        assert error_of(fcntl.flock, held, fcntl.LOCK_UN) == "ENOLCK"
    assert [mapper.wait(PATIENCE) for mapper in mappers] == [0, 0]
    assert [(freezable.path / name).read_bytes()[:4] for name in "ab"] == [b"kept"] * 2
    system.wait_until(lambda: not is_locked(freezable.path / "f0"), "the owed unlock")


def test_a_call_whose_helper_cannot_start_is_made_directly(flowfs, sandbox, store, uring):
    m = flowfs.mount(store, "--engine", "uring")
    limit_cgroup(sandbox, m.pid, 0)
    (m / "f").write_text("x")
    os.mkdir(m / "d")
    assert (store / "f").read_text() == "x"
    assert m.wait_for("op", op="mkdir")["ret"] == 0


CROWD = f"""
import errno
from concurrent.futures import ThreadPoolExecutor
def write(fd):
    try:
        os.write(fd, b"x")
    except OSError as error:
        return errno.errorcode[error.errno]
fds = [os.open(f"{{sys.argv[1]}}/f{{i}}", os.O_WRONLY) for i in range({CALLERS})]
print(*sorted(set(ThreadPoolExecutor(len(fds)).map(write, fds))))
"""


def test_an_ordinary_user_meets_the_limit_on_processes(flowfs, freezable):
    system.require("setpriv", "fusermount3")
    os.chown(freezable.path, system.NOBODY, system.NOBODY)
    user = flowfs.through(*system.AS_NOBODY)
    m = user.mount(freezable.path, "--timeout", "write=200ms")
    for i in range(CALLERS):
        system.run(*system.AS_NOBODY, "touch", freezable.path / f"f{i}")
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]

    def allow(count):
        system.run(*system.AS_NOBODY, "prlimit", "--pid", m.pid, f"--nproc={count}:")

    allow(1)
    with freezable.hung():
        errors = system.run(*system.AS_NOBODY, *system.python(CROWD, m.path)).stdout.split()
    allow("unlimited" if soft < 0 else soft)
    assert "EAGAIN" in errors and set(errors) <= {"EAGAIN", "ETIMEDOUT"}
    assert "ulimit -u" in m.log
