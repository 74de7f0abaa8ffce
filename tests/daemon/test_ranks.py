"""Every process of a rank has that rank, whatever its launcher and whatever it does to itself."""
import shlex
import shutil

import pytest

from harness import system

SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"
TORCHRUN = "RANK=5 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=x"
MPIRUN = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4"
MKDIR = "mkdir store/d"
# Perl writes its title over its environment, as setproctitle() does.
RETITLE = '$0 = "worker";'


def nested(*levels, command=MKDIR):
    """Each level is a process that adds its variables, and stays as the parent of the next."""
    for variables in reversed(levels):
        command = f"env {variables} sh -c {shlex.quote(command + '; :')}"
    return command


def perl(code):
    system.require("perl")
    return f"perl -e {shlex.quote(code)}"


def caller(flowfs, store, command, op="mkdir"):
    trace = flowfs.run(store, ["sh", "-c", command]).trace
    request = trace.op(op)
    process = max(trace.select("process", pid=request["pid"]), key=lambda record: record["ts_us"])
    assert request.get("rank") == process.get("rank")
    return tuple(process.get(key) for key in ("rank", "world_size", "job", "step"))


@pytest.mark.parametrize("levels, rank, size", [
    ([SRUN], 1, 2),
    ([SRUN, TORCHRUN], 5, 8),
    ([f"{SRUN} {TORCHRUN}"], 5, 8),
    ([SRUN, MPIRUN, TORCHRUN], 5, 8),
    ([SRUN, TORCHRUN, MPIRUN], 3, 4),
    ([f"{SRUN} PMIX_RANK=1"], 1, 2),
    ([f"{SRUN} PMIX_RANK=1", "PMI_RANK=6 PMI_SIZE=9"], 6, 9),
    ([SRUN, "PMI_ID=1"], 1, None),
    ([SRUN, "RANK=5 WORLD_SIZE=8"], 5, 8),
    ([f"{SRUN} RANK=0 WORLD_SIZE=8"], 1, 2),
    ([SRUN, "RANK=5"], 1, 2),
    ([SRUN, "RANK=9 WORLD_SIZE=8"], 1, 2),
    ([SRUN, MPIRUN, "-i"], 3, 4),
], ids=["srun", "torchrun", "both-at-once", "torchrun-in-mpirun", "mpirun-in-torchrun", "pmix",
        "hydra-in-pmix", "hydra-port", "deepspeed", "exported-before-srun", "stray", "too-large",
        "cleared"])
def test_the_innermost_launcher_counts(flowfs, store, levels, rank, size):
    assert caller(flowfs, store, nested(*levels)) == (rank, size, "7", "2")


def test_a_stray_variable_makes_no_rank(flowfs, store):
    assert caller(flowfs, store, nested("RANK=3")) == (None, None, None, None)


def test_a_retitled_process_has_the_rank_of_its_parent(flowfs, store):
    command = nested(SRUN, MPIRUN, command=perl(RETITLE + 'mkdir "store/d"'))
    assert caller(flowfs, store, command) == (3, 4, "7", "2")


@pytest.mark.parametrize("then", [
    'syswrite F, "x"; mkdir "store/d"', 'fork ? wait : mkdir "store/d"',
    'exec "env", "-i", "mkdir", "store/d"'], ids=["itself", "child", "exec"])
def test_a_rank_once_seen_is_kept(flowfs, store, then):
    code = f'open F, ">store/f"; {RETITLE} select undef, undef, undef, 0.03; {then}'
    command = nested(SRUN, command=f"{TORCHRUN} {perl(code)}")
    assert caller(flowfs, store, command) == (5, 8, "7", "2")


def test_a_worker_is_not_taken_for_its_launcher(flowfs, store):
    shutil.copy("/bin/sh", "torchrun")
    worker = f"""{TORCHRUN} {perl(RETITLE + 'mkdir "store/d"')}; :"""
    command = nested(SRUN, command=f"./torchrun -c {shlex.quote(worker)}")
    assert caller(flowfs, store, command) == (None, None, "7", "2")


@pytest.mark.parametrize("command, op", [
    (f"exec 3>store/f; {TORCHRUN} sh -c 'echo x >&3'", "write"),
    (f"({TORCHRUN} exec sh -c 'echo x') >store/f", "write"),
    (f"exec <store/byte; {TORCHRUN} dd count=1 bs=1", "read"),
], ids=["inherited", "redirected", "read"])
def test_a_first_request_on_an_inherited_descriptor(flowfs, store, command, op):
    (store / "byte").write_text("x")
    assert caller(flowfs, store, nested(SRUN, command=command), op) == (5, 8, "7", "2")


@pytest.mark.parametrize("namespace", ["host", "private"])
@pytest.mark.parametrize("command", [
    ["env", "-i", "mkdir", "user-store/d"], ["perl", "-e", RETITLE + 'mkdir "user-store/d"']],
    ids=["cleared", "retitled"])
def test_the_command_itself_has_the_rank_of_its_run(user_flowfs, user_store, namespace, command):
    run = user_flowfs.through("env", *MPIRUN.split()).run(user_store, command,
                                                          "--namespace", namespace)
    assert run.trace.op("mkdir").get("rank") == 3
