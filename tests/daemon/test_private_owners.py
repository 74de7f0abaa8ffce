"""In a user namespace, others' files show as nobody's, and the group's files stay writable."""
import os

import pytest

from harness import PATIENCE, system
from harness.faults import read_until
from test_namespaces import PRIVATE, user  # noqa: F401

# flake8: noqa: F811
OTHER, GROUP = 1001, 5000


@pytest.fixture
def project(sandbox):
    path = sandbox.mkdir("project", 0o2775)
    (path / "directory").mkdir()
    (path / "directory").chmod(0o2775)
    (path / "link").symlink_to("shared")
    for name in "shared", "directory/inner":
        (path / name).write_text("data")
        (path / name).chmod(0o664)
    for each in path, *path.rglob("*"):
        os.chown(each, OTHER, GROUP, follow_symlinks=False)
    return path


@pytest.fixture(params=["none", "paths", "kernel", "writeback"])
def run_python(request, user, project):
    return lambda code: user.run(project, system.python(code), *PRIVATE, "--cache", request.param,
                                 cwd=project)


def test_no_kind_of_stat_shows_anothers_file_as_ones_own(run_python, project):
    run_python("""
import fcntl, subprocess
def check(fd):
    assert {os.stat("shared").st_uid, os.fstat(fd).st_uid, os.fstat(fd).st_uid} == {65534}
for name in ".", "directory", "link", "shared":
    assert [os.lstat(name).st_uid for _ in range(2)] == [65534] * 2, name
    for cached in "never", "default":
        shown = subprocess.check_output(["stat", f"--cached={cached}", "-c%u:%g", name])
        assert shown == b"65534:65534\\n", name
for flags in os.O_PATH, os.O_RDONLY, os.O_RDWR:
    fd = os.open("shared", flags)
    check(fd)
for act in (lambda: os.read(fd, 9), lambda: os.write(fd, b"more"), lambda: os.ftruncate(fd, 2),
            lambda: os.lseek(fd, 0, os.SEEK_END), lambda: os.utime(fd),
            lambda: fcntl.lockf(fd, fcntl.LOCK_EX), lambda: os.posix_fallocate(fd, 0, 99),
            lambda: os.truncate("shared", 1), lambda: open("shared", "w").close(),
            lambda: os.write(os.open("shared", os.O_WRONLY | os.O_APPEND), b"end")):
    act()
    check(fd)
os.chdir("directory")
for act in lambda: os.mkdir("own"), lambda: os.rename("inner", "new"), lambda: os.unlink("new"):
    assert {os.stat(name).st_uid for name in os.listdir() + ["."] if name != "own"} == {65534}
    act()
assert os.stat("own").st_uid == 1
""")
    assert (project / "shared").read_text() == "end"
    assert os.listdir(project / "directory") == ["own"]


def test_changes_succeed_beside_a_loop_of_stats(run_python, project):
    run_python("""
import threading
owners, done = set(), threading.Event()
def watch():
    while not done.is_set():
        owners.update(os.stat(name).st_uid for name in ("shared", "directory"))
watcher = threading.Thread(target=watch, daemon=True)
watcher.start()
for number in range(300):
    with open("shared", "r+b", 0) as file:
        assert file.seek(0, os.SEEK_END) == 4 + number
        file.write(b"xy")
        file.truncate(5 + number)
    os.mkdir("directory/d")
    os.rmdir("directory/d")
done.set()
watcher.join()
assert owners == {65534}, owners
""")


APPENDER = """
import fcntl, threading
fd = os.open("shared", os.O_RDWR)
def watch():
    while True:
        os.fstat(fd)
threading.Thread(target=watch, daemon=True).start()
print("ready", flush=True)
sys.stdin.readline()
for _ in range(400):
    fcntl.lockf(fd, fcntl.LOCK_EX)
    os.lseek(fd, 0, os.SEEK_END)
    os.write(fd, b"x")
    fcntl.lockf(fd, fcntl.LOCK_UN)
"""


def test_stats_cost_no_record_beside_another_client(user, sandbox, project):
    jobs = [user.start(project, system.python(APPENDER), *PRIVATE, cwd=project).process,
            sandbox.spawn(*system.python(APPENDER), cwd=project)]
    for job in jobs:
        read_until(job.stdout, "ready\n")
    for job in jobs:
        print(file=job.stdin, flush=True)
    for job in jobs:
        job.communicate(timeout=2 * PATIENCE)
        assert job.returncode == 0
    assert (project / "shared").stat().st_size == 4 + 800


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR])
def test_a_file_that_has_grown_can_be_mapped_after_a_stat(user, project, flags):
    run = user.start(project, system.python(f"""
fd = os.open("shared", {flags})
print("ready", flush=True)
sys.stdin.readline()
found = os.fstat(fd)
print(found.st_uid, mmap.mmap(fd, found.st_size, mmap.MAP_PRIVATE, mmap.PROT_READ)[-3:])
open("shared", "w").close()"""), *PRIVATE, cwd=project)
    read_until(run.process.stdout, "ready\n")
    (project / "shared").write_bytes(bytes(9000) + b"end")
    assert run.finish(input="\n").stdout == "65534 b'end'\n"


def test_a_file_that_another_client_has_shortened_stays_writable(user, project):
    run = user.start(project, system.python("""
fd = os.open("shared", os.O_RDWR)
print("ready", flush=True)
sys.stdin.readline()
os.fstat(fd)
print(os.lseek(fd, 0, os.SEEK_END))
os.fstat(fd)
os.ftruncate(fd, 1)"""), *PRIVATE, cwd=project)
    read_until(run.process.stdout, "ready\n")
    os.truncate(project / "shared", 2)
    assert run.finish(input="\n").stdout == "2\n" and (project / "shared").read_text() == "d"


def test_auto_says_what_differs(user, store):
    assert "others' files show as nobody's" in user.run(store, ["true"]).stderr
