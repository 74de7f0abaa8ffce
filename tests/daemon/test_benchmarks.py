"""The main job: real benchmarks pass their own checks, and the trace accounts for every byte."""
import json
import os

import pytest

from harness import KIB, MIB, system
from harness.system import mpirun, needs

RANKS = 4


def ior(store, *options):
    return mpirun(RANKS, "ior", "-o", store / "f", *options)


def verified_ior(flowfs, store, *options):
    run = flowfs.run(store, ior(store, "-w", "-W", "-r", "-R", "-e", "-G", 27, *options))
    assert "incorrect data" not in (run.stdout + run.stderr).lower()
    return run.trace


def fio_per_rank(store, *options):
    """One fio in each MPI rank, on the file f.RANK."""
    system.require("fio")
    script = 'exec fio --name=job --thread --filename="$0/f.$OMPI_COMM_WORLD_RANK" "$@"'
    return mpirun(RANKS, "sh", "-c", script, store, "--fallocate=none", *options)


@needs("ior")
@pytest.mark.parametrize("layout", ["file-per-process", "shared"])
@pytest.mark.parametrize("transfer, direct", [
    (4 * KIB, False), (47008, False), (MIB, False), (4 * KIB, True), (MIB, True)])
def test_ior_posix_bytes_match_rank_by_rank(flowfs, store, layout, transfer, direct):
    block = transfer * (2 if transfer == MIB else 32)
    options = ["-F"] * (layout != "shared") + ["--posix.odirect"] * direct
    trace = verified_ior(flowfs, store, "-a", "POSIX", "-t", transfer, "-b", block, *options)

    assert trace.bytes_moved("write") == RANKS * block
    for rank in range(RANKS):
        path, start = ("/f", rank * block) if layout == "shared" else (f"/f.{rank:08}", 0)
        writes = sorted(trace.ops("write", rank=rank, path=path), key=lambda r: r["offset"])
        ends = [r["offset"] + r["ret"] for r in writes]
        assert [start, *ends] == [r["offset"] for r in writes] + [start + block]
        if transfer < MIB:  # the kernel may split a buffer that spans over 256 pages
            assert {r["size"] for r in writes} == {transfer}
        assert trace.bytes_moved("read", rank=rank) >= block
        assert trace.ops("fsync", rank=rank)
        assert ("O_DIRECT" in trace.one("op", flow=writes[0]["open_flow"])["flags"]) == direct


@needs("ior")
@pytest.mark.parametrize("api", ["MMAP", "MPIIO"])
def test_ior_through_other_interfaces(flowfs, store, api):
    trace = verified_ior(flowfs, store, "-a", api, "-t", "64k", "-b", "1m")
    assert trace.bytes_moved("write") >= RANKS * MIB
    assert {r.get("rank") for r in trace.ops("write")} <= set(range(RANKS))


@needs("ior")
@pytest.mark.parametrize("layout", ["file-per-process", "shared"])
@pytest.mark.parametrize("api, transfer", [
    ("POSIX", 47008), ("POSIX --posix.odirect", 2 * MIB), ("MPIIO", 64 * KIB), ("MMAP", 64 * KIB)])
def test_ior_by_the_shortcut(flowfs, store, layout, api, transfer):
    block = transfer * (2 if transfer > MIB else 16)
    command = ior(store, "-w", "-W", "-r", "-R", "-C", "-e", "-G", 27, "-a", *api.split(),
                  "-t", transfer, "-b", block, *["-F"] * (layout != "shared"))
    run = flowfs.run(store, command, "--shortcut")
    assert "incorrect data" not in (run.stdout + run.stderr).lower()
    trace = run.trace
    if api == "MMAP":
        assert trace.select("unseen", reason="mapping") and "Unseen: " in run.stderr
        return
    for rank in range(RANKS):
        path, start = ("/f", rank * block) if layout == "shared" else (f"/f.{rank:08}", 0)
        writes = trace.ops("write", rank=rank, path=path)
        assert sorted((r["offset"], r["ret"], r["via"]) for r in writes) == [
            (offset, transfer, "shortcut") for offset in range(start, start + block, transfer)]
        assert trace.bytes_moved("read", rank=rank, size=transfer, via="shortcut") == 2 * block


@needs("mdtest")
def test_mdtest(flowfs, store):
    command = mpirun(RANKS, "mdtest", "-d", store / "md", "-n", 50, "-u", "-w", 100, "-e", 100,
                     "-X")
    trace = flowfs.run(store, command).trace
    for rank in range(RANKS):
        assert len(trace.ops("create", rank=rank)) == len(trace.ops("unlink", rank=rank)) == 50
        assert trace.bytes_moved("write", rank=rank) == 50 * 100


def test_fio_under_mpirun_bytes_match_rank_by_rank(flowfs, store, engine):
    command = fio_per_rank(store, "--rw=write", "--bs=47008", f"--size={47008 * 20}",
                           "--verify=crc32c", "--end_fsync=1")
    trace = flowfs.run(store, command, "--engine", engine).trace
    for rank in range(RANKS):
        writes = trace.ops("write", rank=rank, path=f"/f.{rank}")
        moved = [(r["offset"], r["ret"]) for r in sorted(writes, key=lambda r: r["flow"])]
        assert moved == [(i * 47008, 47008) for i in range(20)]
        assert trace.bytes_moved("read", rank=rank) == 47008 * 20
        assert trace.select("process", pid=writes[0]["pid"], rank=rank, comm="fio")


@pytest.mark.parametrize("cache_mode, io", [
    ("none", "--ioengine=psync"),
    ("none", "--ioengine=libaio --direct=1 --iodepth=16"),
    ("none", "--ioengine=mmap"),
    ("kernel", "--ioengine=psync"),
    ("writeback", "--ioengine=psync"),
])
def test_fio_verifies_random_writes(flowfs, store, cache_mode, io):
    system.require("fio")
    command = ["fio", "--name=job", f"--directory={store}", "--rw=randwrite", "--bsrange=4k-64k",
               "--size=4m", "--numjobs=2", "--verify=crc32c", "--output-format=json", *io.split()]
    run = flowfs.run(store, command, "--cache", cache_mode)
    written = sum(job["write"]["io_bytes"] for job in json.loads(run.stdout)["jobs"])
    if cache_mode == "none" and "mmap" not in io:
        assert run.trace.bytes_moved("write") == written
    else:
        assert run.trace.bytes_moved("write") >= written > 0
    system.run(*command, "--verify_only")  # what the store holds, with the mount gone


@pytest.mark.parametrize("benchmark", [pytest.param("ior", marks=needs("ior")), "fio"])
def test_a_store_frozen_in_mid_run(flowfs, freezable, benchmark):
    store = freezable.path
    if benchmark == "ior":
        command = ior(store, "-F", "-w", "-k", "-t", "4k", "-b", "48m")
    else:
        command = fio_per_rank(store, "--rw=write", "--bs=4k", "--size=48m", "--thinktime=1000")
    run = flowfs.start(store, command, "--timeout", "1s")

    # The mount covers the store, but a bind mount of the directory above does not carry it.
    behind = flowfs.sandbox.mkdir("behind")
    system.run("mount", "--bind", store.parent, behind)
    flowfs.sandbox.defer(system.detach, behind)
    system.wait_until(lambda: sum(entry.stat().st_size > 0 for entry in os.scandir(
        behind / store.name)) == RANKS, "every rank to write")
    with freezable.hung():
        run.finish(124)
        timeouts = run.trace.select("timeout", op="write", action="fail")

    assert timeouts
    for record in timeouts:
        assert int(record["path"].rpartition(".")[2]) == record["rank"]
        line, = [line for line in run.stderr.splitlines()
                 if "'write' timed out after 1 s" in line and f"flow {record['flow']}, at " in line]
        assert record["path"] in line and f"rank {record['rank']}," in line


@pytest.mark.parametrize("benchmark", [pytest.param("ior", marks=needs("ior")), "shell"])
def test_an_ignored_fsync_timeout_still_fails_the_run(flowfs, stallable, benchmark):
    store = stallable.path
    # IOR only warns when fsync fails. The warm-up brings the metadata it needs into memory.
    command = {"ior": mpirun(1, "ior", "-w", "-e", "-k", "-E", "-t", "4k", "-b", "4k",
                             "-o", store / "f"),
               "shell": ["sh", "-c", f"echo x >>{store}/f; sync {store}/f; true"]}[benchmark]
    system.run("dd", "if=/dev/zero", f"of={store}/f", "bs=8k", "count=1", "conv=fsync")
    with stallable.hung():
        run = flowfs.run(store, command, "--timeout", "fsync=300ms", status=124)
    assert "operation 'fsync' timed out" in run.stderr
    assert run.trace.op("fsync")["error"] == "ETIMEDOUT"
