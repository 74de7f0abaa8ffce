"""One `flowfs run` for each rank, sharing a daemon on each host."""
import json
import os
import signal
import subprocess

import pytest

from harness import KIB, PATIENCE, system
from harness.trace import Trace

WRITE_OWN = 'echo data >"$0/f$OMPI_COMM_WORLD_RANK"'


def ranks_of(trace):
    return sorted({record["rank"] for record in trace.ops("write")})


def only_trace(directory):
    path, = directory.iterdir()
    return Trace(path)


def hold(flowfs, sandbox, store, *options):
    """A run whose command lasts until its standard input closes."""
    run = sandbox.spawn(*flowfs.command, "run", "--trace", "traces/", *options, store, "--",
                        "sh", "-c", "echo; exec cat")
    assert run.stdout.readline() == "\n", run.communicate()[1]
    return run


@pytest.mark.parametrize("who", ["root", "user"])
@pytest.mark.parametrize("tool", [pytest.param("ior", marks=system.needs("ior")), "sh"])
def test_eight_ranks_share_one_daemon(request, sandbox, flowfs, who, tool):
    store = request.getfixturevalue("store" if who == "root" else "user_store")
    prefix = [] if who == "root" else [*system.AS_NOBODY, "env", f"HOME={store}"]
    command = ["sh", "-c", WRITE_OWN, store] if tool == "sh" else [
        "ior", "-F", "-w", "-W", "-r", "-R", "-t", "64k", "-b", "256k", "-o", store / "f"]

    for turn in range(20 if os.getenv("TEST_FULL") else 2):
        traces = store / f"traces{turn}"
        result = system.run(*prefix, *system.mpirun(8, "flowfs", "run", "--trace", f"{traces}/",
                                                    store, "--", *command))
        assert not system.is_fuse_mount(store)
        trace = only_trace(traces)
        assert ranks_of(trace) == list(range(8)) and result.stderr.count("dropped; trace:") == 1
        assert {p["world_size"] for p in trace.select("process")} == {8}
        assert "incorrect" not in (result.stdout + result.stderr).lower()


@pytest.mark.parametrize("victim", ["$$", "$PPID"])
def test_a_killed_rank_leaves_nothing_behind(flowfs, sandbox, store, victim):
    script = (f'{WRITE_OWN}; if [ $OMPI_COMM_WORLD_RANK = 2 ]; then '
              f'until [ $(ls "$0" | wc -l) = 4 ]; do sleep 0.05; done; kill -9 {victim} $$; fi; '
              'exec sleep 60')
    result = system.run(*system.mpirun(4, "flowfs", "run", "--trace", "traces/", store, "--",
                                       "sh", "-c", script, store), status=None)
    assert result.returncode != 0
    system.wait_until(lambda: not system.namespace_processes(), "everything to end")
    assert not system.is_fuse_mount(store) and 2 in ranks_of(only_trace(sandbox.path / "traces"))


def test_the_daemon_outlives_the_run_that_started_it(flowfs, sandbox, store):
    (sandbox.path / "link").symlink_to(store)
    first, second = hold(flowfs, sandbox, store), hold(flowfs, sandbox, sandbox.path / "link")
    assert first.communicate(timeout=PATIENCE) == ("", "") and first.returncode == 0
    (store / "f").write_text("traced")
    assert "dropped; trace:" in second.communicate(timeout=PATIENCE)[1]
    assert not system.is_fuse_mount(store) and only_trace(sandbox.path / "traces").ops("write")


def test_a_joiner_is_told_which_options_conflict(flowfs, sandbox, store):
    first = hold(flowfs, sandbox, store, "--timeout", "5s")
    refusal = flowfs("run", "--trace", "traces/", "--timeout", "5s", "--cache", "kernel", store,
                     "--", "true", status=125).stderr
    assert '--cache is "none" there and "kernel" here' in refusal and "timeout" not in refusal
    first.communicate(timeout=PATIENCE)


def test_abort_ends_every_run_of_the_host(flowfs, sandbox, store):
    options = ["--on-timeout", "abort", "--timeout", "mkdir=100ms", "--inject", "op=mkdir,hang"]
    runs = [hold(flowfs, sandbox, store, *options) for _ in range(3)]
    with pytest.raises(TimeoutError):
        os.mkdir(store / "d")
    assert [run.wait(PATIENCE) for run in runs] == [124] * 3
    errors = "".join(run.communicate()[1] for run in runs)
    assert errors.count("operation 'mkdir' timed out") == errors.count("dropped; trace:") == 1


def test_the_daemon_does_not_inherit_a_ranks_core(flowfs, sandbox, store):
    cpus = os.sched_getaffinity(0)
    bound = flowfs.through("env", "PMI_RANK=0", "taskset", "-c", min(cpus))
    run = hold(bound, sandbox, store)
    daemon = json.loads(flowfs("status", "--json", store).stdout)["pid"]
    assert os.sched_getaffinity(daemon) == cpus and os.sched_getaffinity(run.pid) == {min(cpus)}
    run.send_signal(signal.SIGTERM)
    run.wait(PATIENCE)


def test_the_command_gets_the_launchers_fds_and_environment(flowfs, sandbox, store):
    fd = sandbox.open(sandbox.path / "inherited")
    # Three variables lead libflowfs to the daemon.
    probe = ["sh", "-c", """unset FLOWFS_SPANS _FLOWFS_PROGRAM _FLOWFS_STORES
                            ls /proc/self/fd; env; grep Sig[BI] /proc/self/status"""]
    popen = dict(pass_fds=[fd], stdin=subprocess.DEVNULL)
    assert (flowfs("run", "--no-trace", store, "--", *probe, **popen).stdout
            == system.run(*probe, **popen).stdout)


def test_a_command_that_made_no_request_is_pointed_out(flowfs, store):
    assert "WARNING: the command made no request" in flowfs.run(store, ["true"]).stderr
    assert "WARNING" not in flowfs.run(store, ["ls", store]).stderr


HOST = """
host=n0$((OMPI_COMM_WORLD_RANK + 1))
[ $host != n02 ] || export FLOWFS_INJECT=op=write,delay=20ms
exec unshare --mount --uts sh -c 'hostname $0; exec "$@"' $host "$@"
"""
SHARED_WRITER = """
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
for i in range(16):
    os.pwrite(fd, bytes(65536), (int(os.environ["OMPI_COMM_WORLD_RANK"]) * 16 + i) * 65536)
"""


@pytest.mark.parametrize("tool", [pytest.param("ior", marks=system.needs("ior")), "python"])
def test_three_hosts_make_one_report(flowfs, tmpfs, tool):
    command = system.python(SHARED_WRITER, tmpfs / "f") if tool == "python" else [
        "ior", "-w", "-k", "-t", "64k", "-b", "1m", "-o", tmpfs / "f"]
    system.run(*system.mpirun(3, "sh", "-c", HOST, "-", "flowfs", "run", "--trace",
                              f"{tmpfs}/traces/", tmpfs, "--", *command))
    report = json.loads(flowfs("report", "--json", tmpfs / "traces").stdout)
    assert report["ops"]["write"]["bytes"] == (tmpfs / "f").stat().st_size == 3 * 1024 * KIB
    assert sorted(host["host"] for host in report["hosts"]) == ["n01", "n02", "n03"]
    assert [f["host"] for f in report["findings"] if f["kind"] == "slow_host"] == ["n02"]
    assert report["warnings"] == []
    flowfs("check", tmpfs / "traces")
