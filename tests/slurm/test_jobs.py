"""conf/flowfs-job.sbatch and `srun flowfs run` under a real Slurm with two nodes."""
import contextlib
import json
import os
import shutil
import signal

import pytest

from harness import system

pytestmark = pytest.mark.timeout(90)

# Writes to a/, says that it is up, waits for the file go-NAME, and writes again.
HOLD = ["sh", "-c", """me=$0-$SLURM_PROCID; echo 1 >a/$me && : >up-$me
                       until [ -e go-$0 ]; do sleep 0.1; done; echo 2 >>a/$me"""]

# Takes 5 s over its checkpoint, and then writes down the signals that it got.
CHECKPOINT = system.python("""
import signal, time
got = []
for number in signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
rank = os.environ["SLURM_PROCID"]
with open(f"a/checkpoint-{rank}", "w", buffering=1) as file:
    open(f"up-{rank}", "w").close()
    while not got:
        time.sleep(0.05)
    for _ in range(5):
        time.sleep(1)
        print("part", file=file)
    print(*got, file=file)
""")


def texts(slurm, pattern):
    return [path.read_text() for path in sorted(slurm.home.glob(pattern))]


def writers(job):
    return sorted(row["rank"] for row in job.report()["ranks"] if row["bytes_written"])


def writing_steps(trace):
    pids = {record["pid"] for record in trace.ops("write")}
    return sorted({record["step"] for record in trace.select("process") if record["pid"] in pids})


def assert_checkpointed(slurm, job, name, sent=1):
    """Signals that were SENT in quick succession may merge."""
    right = ["part\n" * 5 + " ".join([f"SIG{name}"] * (i + 1)) + "\n" for i in range(sent)]
    checkpoints = texts(slurm, "a/checkpoint-*")
    assert len(checkpoints) == 4 and set(checkpoints) <= set(right), checkpoints
    assert len(job.traces()) == 2 and writers(job) == [0, 1, 2, 3]
    assert "4 ranks on 2 hosts" in job.closing_report()


def test_the_forms_of_the_script(slurm):
    write = ["sh", "-c", 'for d; do echo x >$d/$SLURM_JOB_ID-$SLURM_PROCID; done', "--"]
    short = slurm.submit("a", *write, "a")
    long = slurm.submit("--timeout", "7s", "a", "b", "--", *write, "a", "b")
    named = slurm.submit("b", "--trace", "my %h.jsonl", "--", *write, "b")
    untraced = slurm.submit("--no-trace", "a", "--", "sh", "-c", "exit 3")
    wrong = slurm.submit("--timeout", "7s", "a", "true")

    assert [job.wait() for job in (short, long, named, untraced, wrong)] == [0, 0, 0, 3, 2]
    for job, size in (short, 8), (long, 16), (named, 8):
        assert f"4 ranks on 2 hosts: {size} B written" in " ".join(job.closing_report().split())
    for trace in long.traces():
        assert {(r["job"], r["step"], r["world_size"]) for r in trace.select("process")} == {
            (long.id, "0", 4)}
    assert "== flowfs" not in untraced.log and "usage:" in wrong.log


@pytest.mark.parametrize("options", [[], ["--namespace", "auto"]], ids=["script", "auto"])
def test_overlapping_jobs(slurm, options):
    jobs = {}
    for name in "first", "second":
        jobs[name] = slurm.submit(*options, "a", "--", *HOLD, name)
        slurm.wait_for(f"up-{name}-*", 4)
    for name, job in jobs.items():
        status = slurm.run("srun", "--jobid", job.id, "--overlap", "--nodes=2",
                           "--ntasks-per-node=1", "--label", "flowfs", "status", "--json",
                           "a").stdout
        assert status.count(f"/traces-{job.id}/flowfs-n") == 2, status
    for name, job in jobs.items():
        (slurm.home / f"go-{name}").touch()
        assert job.wait() == 0
        assert texts(slurm, f"a/{name}-*") == ["1\n2\n"] * 4
        assert sum(trace.bytes_moved("write") for trace in job.traces()) == 16
        assert job.report()["warnings"] == []
    assert not slurm.fuse_mounts()


def test_overlapping_steps(slurm):
    (slurm.home / "steps").write_text("""#!/bin/bash -e
step() { srun --overlap flowfs run --trace "traces-$SLURM_JOB_ID/" a -- "$@"; }
step "$@" first &
first=$!
until [[ -e up-first-0 && -e up-first-3 ]]; do sleep 0.1; done
step "$@" second &
wait $first
touch go-second
wait $!
""")
    job = slurm.submit(*HOLD, script="steps")
    slurm.wait_for("up-*", 8)
    (slurm.home / "go-first").touch()
    assert job.wait() == 0
    assert texts(slurm, "a/*") == ["1\n2\n"] * 8
    assert sorted((trace.header["host"], writing_steps(trace), trace.bytes_moved("write"))
                  for trace in job.traces()) == [
        (host, [step], 8) for host in ("n1", "n2") for step in "01"]
    assert job.report()["warnings"] == []
    assert not slurm.fuse_mounts()


def test_scancel_leaves_time_for_a_checkpoint(slurm):
    job = slurm.submit("a", "--", *CHECKPOINT)
    slurm.wait_for("up-*", 4)
    slurm.run("scancel", job.id)
    job.wait()
    assert_checkpointed(slurm, job, "TERM")


def test_the_time_limit_leaves_time_for_a_checkpoint(slurm):
    job = slurm.submit("a", "--", *CHECKPOINT)
    slurm.wait_for("up-*", 4)
    slurm.as_root("scontrol", "update", f"job={job.id}", "EndTime=now+1")
    job.wait(60)  # the controller looks at the time every 30 s
    assert "DUE TO TIME LIMIT" in job.log
    assert_checkpointed(slurm, job, "TERM", sent=2)  # as Slurm does without flowfs


def test_a_warning_before_the_time_limit(slurm):
    job = slurm.submit("a", "--", *CHECKPOINT, sbatch="--time=10 --signal=B:USR1@600")
    assert job.wait(60) == 0
    assert_checkpointed(slurm, job, "USR1")


@pytest.mark.parametrize("name, to", [("USR1", []), ("TERM", []), ("TERM", ["--batch"])],
                         ids=["USR1", "TERM", "B:TERM"])
def test_a_signal_arrives_once(slurm, name, to):
    job = slurm.submit("a", "--", *CHECKPOINT)
    slurm.wait_for("up-*", 4)
    slurm.run("scancel", f"--signal={name}", *to, job.id)
    assert job.wait() == 0
    assert_checkpointed(slurm, job, name)


def test_a_job_that_will_not_end_is_reported_before_it_is_killed(slurm):
    job = slurm.submit("a", "--", "sh", "-c", "trap '' TERM; " + HOLD[2], "deaf")
    slurm.wait_for("up-*", 4)
    slurm.run("scancel", job.id)
    job.wait(40)
    assert "4 ranks on 2 hosts" in job.closing_report()
    assert not slurm.fuse_mounts()


@pytest.mark.parametrize("action", ["fail", "abort"])
def test_a_frozen_store(freezable, slurm, action):
    os.chown(freezable.path, system.NOBODY, system.NOBODY)
    script = f"""exec 3>{freezable.path}/$SLURM_PROCID; : >up-$SLURM_PROCID
                 until [ -e go ]; do sleep 0.1; done; echo x >&3"""
    job = slurm.submit("--timeout", "write=2s", "--on-timeout", action, freezable.path, "--",
                       "sh", "-c", script)
    slurm.wait_for("up-*", 4)
    with freezable.hung():
        (slurm.home / "go").touch()
        assert job.wait(30) == 124
        report = job.closing_report()
    timeouts = [record for trace in job.traces() for record in trace.select("timeout", op="write")]
    assert {record["host"] for record in timeouts} == {"n1", "n2"}
    for record in timeouts:
        assert record["path"] == f"/{record['rank']}" and record["path"] in report
    assert not slurm.fuse_mounts()


def test_nothing_stays_when_a_whole_step_is_killed(slurm):
    job = slurm.submit("a", "--", *HOLD, "doomed")
    slurm.wait_for("up-*", 4)
    status = slurm.run("srun", "--jobid", job.id, "--overlap", "--nodes=1", "--ntasks=1",
                       "flowfs", "status", "--json", "a").stdout
    assert json.loads(status)["pid"]
    victims = slurm.processes(f"{job.id}.0")
    assert len(victims) >= 4 + 4 + 2, "runs, commands and daemons"
    for number in signal.SIGSTOP, signal.SIGKILL:  # none lives to clear up after another
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    assert job.wait() != 0
    job.closing_report()
    assert not slurm.fuse_mounts()
    assert slurm.run("srun", "--nodes=2", "cat", "a/doomed-0").stdout == "1\n1\n"


@system.needs("ior")
def test_ior_over_pmix(slurm):
    ior = shutil.copy(shutil.which("ior"), slurm.home)
    settings = ("SLURM_MPI_TYPE=pmix,OMPI_MCA_pml=ob1,OMPI_MCA_btl_tcp_if_include=lo,"
                "OMPI_MCA_mpi_yield_when_idle=1")
    job = slurm.submit("a", ior, "-w", "-W", "-C", "-t", "256k", "-b", "1m", "-o", "a/f",
                       sbatch=f"--export=ALL,{settings}")
    assert job.wait(40) == 0
    assert writers(job) == [0, 1, 2, 3]
    assert (job.report()["bytes_written"], job.report()["warnings"]) == (4 << 20, [])


def test_commands_that_set_their_titles_keep_their_ranks(slurm):
    job = slurm.submit("a", "--", "perl", "-e",
                       '$0 = "worker"; open F, ">a/$ENV{SLURM_PROCID}"; print F "x"')
    assert job.wait() == 0
    assert sorted((r["path"], r.get("rank")) for trace in job.traces()
                  for r in trace.ops("write")) == [(f"/{rank}", rank) for rank in range(4)]
