"""Private namespaces, several directories, and runs that overlap."""
import json
import os
import signal
from pathlib import Path

import pytest

from harness import PATIENCE, system
from harness.faults import read_until, wait_for_exit
from harness.trace import Trace

# fusermount3 wants a user with a name.
USER = ["setpriv", "--reuid=1", "--regid=1", "--groups=5000"]
PRIVATE = ["--namespace", "private"]
WAIT = ["sh", "-c", "echo ready; read line; eval $line"]

# Leaves the command in a user namespace of its own that may have no children.
FORBIDDEN = ["unshare", "-Ur", "sh", "-c", "echo 1 >/proc/sys/user/max_user_namespaces && "
             'exec unshare -U --map-user=1 --map-group=1 "$@"', "-"]


@pytest.fixture
def user(flowfs):
    if system.run(*USER, "unshare", "-Urm", "true", status=None).returncode:
        system.unavailable("user namespaces are forbidden here")
    return flowfs.through(*USER)


def start(flowfs, directory, *options):
    run = flowfs.start(directory, WAIT, *options)
    read_until(run.process.stdout, "ready\n")
    return run


def end(run, command):
    errors = run.process.communicate(f"{command}\n", timeout=PATIENCE)[1]
    assert run.process.returncode == 0, errors
    return errors


def test_a_directory_of_others_is_traced_without_shutting_them_out(user, sandbox):
    project = sandbox.mkdir("project", 0o2770, 1001)
    os.chown(project, 1001, 5000)
    (project / "secret").touch(0o600)
    (project / "own").touch(0)
    os.chown(project / "own", 1, 1)
    run = start(user, project, *PRIVATE)
    assert not system.mounts(project) and sorted(os.listdir(project)) == ["own", "secret"]

    end(run, f"cd {project} && mkdir d && ! cat secret && ! cat own && "
             "[ $(id -u) = 1 ] && grep -q 'CapEff:.0*$' /proc/self/status")
    assert (os.stat(project / "d").st_uid, os.stat(project / "d").st_gid) == (1, 5000)
    assert run.trace.op("mkdir")["path"] == "/d"
    assert run.trace.one("header")["namespace"] == "private"


def test_auto_keeps_the_host_where_it_can_and_says_when_it_cannot(user, sandbox, store):
    own = sandbox.mkdir("own", owner=1)
    run = start(user, own)
    assert system.is_fuse_mount(own)
    assert "private" not in end(run, f"ls {own}")

    assert "using a private namespace" in user.run(store, ["ls", store]).stderr
    assert "--mountpoint" in user.run(store, ["true"], "--namespace", "host", status=125).stderr


def test_auto_moves_when_fusermount_refuses(user, sandbox):
    sticky = sandbox.mkdir("sticky", 0o1777)
    run = user.run(sticky, ["mkdir", sticky / "d"])
    assert "using a private namespace" in run.stderr and run.trace.op("mkdir")


@pytest.mark.parametrize("mode, way_out", [("auto", "--mountpoint"),
                                           ("private", "--namespace host")])
def test_where_namespaces_are_forbidden_the_message_gives_the_way_out(user, flowfs, store, mode,
                                                                      way_out):
    run = flowfs.through(*USER, *FORBIDDEN).run(store, ["true"], "--namespace", mode, status=125)
    assert "user namespaces are not allowed" in run.stderr and way_out in run.stderr


@pytest.mark.parametrize("mode", ["auto", "private"])
def test_ranks_share_one_namespace_that_outlives_the_first(user, sandbox, store, mode):
    traces = sandbox.mkdir("traces", 0o777)
    script = "readlink /proc/self/ns/mnt /proc/self/ns/user | xargs; read _; ls $0"
    runs = [sandbox.spawn(*user.command, "run", "--namespace", mode, "--trace", traces, store, "--",
                          "sh", "-c", script, store) for _ in range(6)]
    assert len({run.stdout.readline() for run in runs}) == 1
    errors = "".join(run.communicate("\n", timeout=PATIENCE)[1] for run in runs)
    assert [run.returncode for run in runs] == [0] * 6, errors
    assert errors.count("using a private namespace") == (mode == "auto")
    [trace] = traces.iterdir()
    assert len(Trace(trace).ops("opendir")) == 6


def test_nothing_is_left_when_every_process_is_killed(user, store):
    run = start(user, store)
    daemon = json.loads(user("status", "--json", store).stdout)["pid"]
    namespace = os.readlink(f"/proc/{daemon}/ns/mnt")
    victims = [run.process.pid, *(int(path.parts[2]) for path in Path("/proc").glob("[0-9]*/ns/mnt")
                                  if os.path.realpath(path).endswith(namespace))]
    for sent in signal.SIGSTOP, signal.SIGKILL:
        for pid in victims:
            os.kill(pid, sent)
    run.process.communicate(timeout=PATIENCE)
    wait_for_exit(daemon)
    assert len(victims) == 5 and not system.mounts(store)
    user.run(store, ["ls", store])


def test_commands_find_a_private_mount_from_outside(user, flowfs, store):
    run = start(user, store)
    assert str(store) in user("status").stdout and str(store) in flowfs("status", store).stdout
    user("mark", store, "seen")
    user("inject", store, "op=opendir,error=EIO")
    stranger = flowfs.through(*system.AS_NOBODY)("status", store, status=1)
    assert "not a flowfs mount" in stranger.stderr
    end(run, f"! ls {store}")
    assert run.trace.one("mark")["text"] == "seen" and run.trace.op("opendir")["injected"]


def in_job(flowfs, job, step=0):
    return flowfs.through("env", f"SLURM_JOB_ID={job}", f"SLURM_STEP_ID={step}")


def test_of_two_private_mounts_a_command_takes_its_own_jobs(flowfs, store):
    runs = [start(in_job(flowfs, job), store, *PRIVATE) for job in (1, 2)]
    pids = [json.loads(in_job(flowfs, job, 7)("status", "--json", store).stdout)["pid"]
            for job in (1, 2)]
    refusal = flowfs("status", store, status=1).stderr
    assert all(str(pid) in refusal for pid in pids) and "/proc/PID/root" in refusal
    flowfs("mark", f"/proc/{pids[1]}/root{store}", "second")
    for run in runs:
        end(run, "true")
    assert [len(run.trace.select("mark")) for run in runs] == [0, 1]
    assert [run.trace.one("header")["pid"] for run in runs] == pids


@pytest.mark.parametrize("second", [(2, 0), (1, 1)], ids=["job", "step"])
@pytest.mark.parametrize("who", ["root", "user"])
def test_another_job_outlives_the_one_that_has_the_hosts_mount(user, flowfs, sandbox, second, who):
    own = sandbox.mkdir("own", owner=1)
    runner = user if who == "user" else flowfs
    first = start(in_job(runner, 1), own)
    later = start(in_job(runner, *second), own)
    end(first, f"mkdir {own}/first")
    assert not system.mounts(own)
    assert "another job or step" in end(later, f"mkdir {own}/later")
    assert [run.trace.op("mkdir")["path"] for run in (first, later)] == ["/first", "/later"]


@pytest.mark.parametrize("mode", ["host", "private"])
def test_several_directories_make_one_trace_with_whole_paths(user, sandbox, mode):
    a, b = (sandbox.mkdir(name, owner=1) for name in "ab")
    run = user.run(b, ["sh", "-c", f"echo 1 >{a}/f; echo 22 >f; flowfs status --json {b}"],
                   "--namespace", mode, a, cwd=b)
    assert not system.mounts(a) and json.loads(run.stdout)["mount"] == str(b)
    assert {r["path"]: r["ret"] for r in run.trace.ops("write")} == {f"{a}/f": 2, f"{b}/f": 3}
    assert run.trace.one("header")["mounts"] == [str(a), str(b)]
    assert run.stderr.count("records dropped") == 1
    user("check", run.trace_path)


def test_a_hang_in_one_directory_leaves_the_other_working(flowfs, store, freezable):
    with freezable.hung():
        run = flowfs.run(store, ["sh", "-c", f"mkdir {freezable.path}/d; mkdir {store}/d"],
                         "--timeout", "mkdir=300ms", freezable.path, status=124)
    assert run.trace.one("timeout")["path"] == f"{freezable.path}/d" and (store / "d").is_dir()


def test_directories_that_cannot_go_together_are_refused(flowfs, store):
    (store / "d").mkdir()
    assert "overlap" in flowfs.run(store, ["true"], store / "d", status=125).stderr
    assert "one directory" in flowfs.run(store, ["true"], "--mountpoint", "m", ".",
                                         status=125).stderr


def test_a_missing_mount_point_is_made(flowfs, sandbox, store):
    point = sandbox.path / "new/point"
    assert flowfs.run(store, ["mkdir", point / "d"], "--mountpoint", point).trace.op("mkdir")


def test_a_private_mount_of_nobody_does_not_take_strangers_for_its_owner(user, user_flowfs, flowfs,
                                                                         store):
    """In a user namespace, every other user looks like nobody."""
    run = start(user_flowfs, store)
    daemon = json.loads(flowfs("status", "--json", store).stdout)["pid"]
    user_flowfs("status", store)
    serial = Path(f"/proc/{daemon}/mountinfo").read_text().rpartition("max_read=")[2].split()[0]
    name = next(line.split("@")[1] for line in Path("/proc/net/unix").read_text().splitlines()
                if f"/{serial}/" in line)
    answer = system.run(*USER, *system.python("""import socket
with socket.socket(socket.AF_UNIX) as stranger:
    stranger.connect("\\0" + sys.argv[1])
    print(stranger.recv(999))""", name))
    assert "permission denied" in answer.stdout
    end(run, "true")
