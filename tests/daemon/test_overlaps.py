"""Runs and mounts on the same, nested or overlapping directories, which end in any order."""
import itertools
import os
import shutil
import signal

import pytest

from harness import PATIENCE, faults, system
from harness.faults import RECOVERY, read_until, within

# It holds a file open from the start, and runs each line that it is given.
JOB = """exec 3>$0/$1; device=$(stat -c %d $0); echo ready
         while read line; do eval "$line" || exit; echo ok; done"""


@pytest.fixture(params=["root", "user"])
def anyone(request):
    return request.getfixturevalue("flowfs" if request.param == "root" else "user_flowfs")


@pytest.fixture
def project(sandbox):
    """Has sub/deep in it. As under systemd, mounts there propagate to other namespaces."""
    path = sandbox.mkdir("project", owner=system.NOBODY)
    system.run(*system.AS_NOBODY, "mkdir", "-p", path / "sub/deep")
    system.run("mount", "--bind", "--make-shared", path, path)
    sandbox.defer(system.detach, path)
    return path


def flowfs_mounts(sandbox):
    return [point for point, kind in system.mounts(sandbox.path) if kind == "fuse.flowfs"]


def holds_files(pid):
    try:
        return len(os.listdir(f"/proc/{pid}/fd")) > 5
    except FileNotFoundError:
        return False


class Job:
    """A run on DIRECTORY, which works in DEEP, the directory that all jobs have in common."""

    def __init__(self, flowfs, name, directory, deep, *options):
        self.file = deep / name
        self.run = flowfs.through("env", f"SLURM_JOB_ID={name}").start(
            directory, ["sh", "-c", JOB, deep, name], *options)
        read_until(self.run.process.stdout, "ready\n")
        self.lines = 0

    def do(self, line):
        self.run.process.stdin.write(line + "\n")
        self.run.process.stdin.flush()
        read_until(self.run.process.stdout, "ok\n")

    def work(self):
        self.lines += 1
        self.do(f"echo line >&3 && mkdir {self.file}.{self.lines}")

    def end(self):
        errors = self.run.process.communicate(timeout=PATIENCE)[1]
        assert self.run.process.returncode == 0, errors
        return errors

    def check(self):
        own = [r for r in self.run.trace.ops("mkdir") if f"/{self.file.name}." in r["path"]]
        assert len(own) == self.lines and self.file.read_text() == "line\n" * self.lines
        faults.wait_for_exit(self.run.trace.one("header")["pid"])


def end_in_order(sandbox, jobs, order):
    for turn, index in enumerate(order):
        for living in order[turn:]:
            jobs[living].work()
        jobs[index].end()
    assert not flowfs_mounts(sandbox)
    for job in jobs:
        job.check()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["first", "second"])
@pytest.mark.parametrize("namespaces", ["auto auto", "auto private", "private auto"])
@pytest.mark.parametrize("places", [". .", "sub .", ". sub"])
def test_two_runs_end_in_either_order(anyone, sandbox, project, places, namespaces, order):
    jobs = [Job(anyone, name, project / place, project / "sub/deep", "--namespace", namespace)
            for name, place, namespace in zip("ab", places.split(), namespaces.split())]
    if (places, namespaces) == ("sub .", "private auto"):
        # The host's mount hides the private one for a moment.
        jobs[0].do("until [ $(stat -c %d $0) = $device ]; do sleep 0.01; done")
    end_in_order(sandbox, jobs, order)


@pytest.mark.parametrize("places, order", [
    *((["sub/deep", "sub", "."], order) for order in itertools.permutations(range(3))),
    ([".", "sub", "sub/deep"], (0, 1, 2)), (["sub", ".", "sub/deep"], (1, 0, 2))])
def test_three_runs_on_the_host_end_in_any_order(flowfs, sandbox, project, places, order):
    jobs = [Job(flowfs, name, project / place, project / "sub/deep", "--namespace", "host")
            for name, place in zip("abc", places)]
    end_in_order(sandbox, jobs, order)


@pytest.mark.parametrize("inner, outer", [("sub", "."), (".", "sub")])
def test_a_new_run_works_beside_a_mount_that_waits_to_go(anyone, sandbox, project, inner, outer):
    first, second = (Job(anyone, name, project / place, project / "sub/deep")
                     for name, place in zip("ab", (inner, outer)))
    first.end()
    third = Job(anyone, "c", project / inner, project / "sub/deep")
    end_in_order(sandbox, [second, third], (1, 0))


def test_a_run_says_when_it_has_lost_its_mount(anyone, sandbox, project):
    job = Job(anyone, "a", project / "sub", project / "sub/deep", "--namespace", "private")
    shutil.rmtree(project / "sub")
    read_until(job.run.process.stderr, "no trace and no deadlines")
    job.end()


@pytest.mark.parametrize("how", ["unmount", "signal", "kill"])
def test_a_mount_that_ends_under_a_run_goes_with_it(anyone, sandbox, project, how):
    m = anyone.mount(project / "sub", at=project / "sub")
    daemon, guardian = m.pid, faults.guardian_of(m.pid)
    job = Job(anyone, "a", project, project / "sub/deep")
    if how == "unmount":
        assert "another mount overlaps" in anyone("unmount", "--force", m.path).stderr
        assert "has ended" in anyone("status", m.path, status=1).stderr
    else:
        os.kill(daemon, signal.SIGKILL if how == "kill" else signal.SIGTERM)
    if how == "kill":
        system.wait_until(lambda: not holds_files(guardian), "the guardian's first attempt")
    else:
        m.wait_for("footer")
        job.work()
    job.end()
    with within(RECOVERY):
        system.wait_until(lambda: not flowfs_mounts(sandbox), "the mounts to go")
    faults.wait_for_exit(daemon)


def test_a_run_that_ends_under_a_mount_goes_with_it(anyone, sandbox, project):
    job = Job(anyone, "a", project / "sub", project / "sub/deep")
    m = anyone.mount(project, at=project)
    assert "another mount overlaps" in job.end()
    system.run(*anyone.command[:-1], "mkdir", project / "sub/d")
    assert m.unmount().op("mkdir") and not flowfs_mounts(sandbox)
    job.check()


def test_a_run_under_a_foreign_mount_goes_after_it(flowfs, sandbox, project):
    job = Job(flowfs, "a", project / "sub", project / "sub/deep")
    system.run("mount", "-t", "tmpfs", "cover", project / "sub")
    assert "another mount overlaps" in job.end()
    system.run("umount", project / "sub")
    assert os.listdir(project / "sub") == ["deep"]
    faults.wait_for_unmount(project / "sub")
    job.check()


@pytest.mark.parametrize("inner", ["auto", "private"])
@pytest.mark.parametrize("places", [". .", "sub .", ". sub"])
def test_a_run_starts_inside_a_private_one(anyone, sandbox, project, places, inner):
    outer_place, inner_place = (project / place for place in places.split())
    traces = sandbox.mkdir("traces", 0o777)
    anyone("run", "--trace", traces, "--namespace", "private", outer_place, "--",
           "flowfs", "run", "--trace", traces, "--namespace", inner, inner_place, "--",
           "mkdir", project / "sub/d")
    assert any('"mkdir"' in trace.read_text() for trace in traces.iterdir())
    assert (project / "sub/d").is_dir() and not flowfs_mounts(sandbox)
