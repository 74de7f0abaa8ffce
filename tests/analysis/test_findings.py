"""The findings of `flowfs report`, mostly on traces made to a plan."""
import os
import random
import time

import pytest

from harness import MIB, system
from harness.plans import EPOCH_US, kinds, planned, transfers


def stragglers(report):
    return [finding["rank"] for finding in report["findings"] if finding["kind"] == "straggler"]


UNALIGNED_WRITER = """
buffer = memoryview(mmap.mmap(-1, 2 << 20))[16:16 + (1 << 20)]
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
for i in range(1100):
    os.pwrite(fd, buffer, i << 20)
    if i % 50 == 49:
        os.ftruncate(fd, 0)
"""


def test_the_tail_of_a_split_transfer_is_not_small_io(flowfs, tmpfs, report):
    run = flowfs.run(tmpfs, system.python(UNALIGNED_WRITER, tmpfs / "f"))
    result = report(run.trace_path)
    assert result["ops"]["write"]["count"] == 2200
    assert result["access"]["write"]["sizes"] == [dict(up_to=MIB, count=1100)]
    assert result["access"]["write"]["sequential"] == 1100
    assert not {"small_io", "misaligned_io", "random_io"} & set(kinds(result))


RANK_WRITER = """
import time
fd = os.open(f"{sys.argv[1]}/r{os.environ['OMPI_COMM_WORLD_RANK']}/f", os.O_WRONLY | os.O_CREAT)
for i in range(20):
    os.write(fd, bytes(65536))
    time.sleep(0.01)
"""


def test_a_rank_on_a_slow_store_is_the_straggler(flowfs, sandbox, store, stoppable, report):
    for rank in range(4):
        (store / f"r{rank}").mkdir()
    system.run("mount", "--bind", stoppable.path, store / "r2")
    sandbox.defer(system.detach, store / "r2")
    run = flowfs.start(store, system.mpirun(4, *system.python(RANK_WRITER, store)))
    while run.process.poll() is None:
        stoppable.stall(0.15)
        os.statvfs(stoppable.path)  # however busy the machine, the store gets a turn
        time.sleep(0.003)
    assert stragglers(report(run.finish().trace_path)) == [2]
    assert "Rank 2" in run.stderr


def even_run(slow_rank=None, **slow):
    chance = random.Random(1)
    return [dict(rank=rank, offset=i * MIB, size=MIB,
                 dur_ns=int(chance.uniform(0.5, 1.5) * (1 + rank / 8) * 1e6))
            | ({key: value(i) for key, value in slow.items()} if rank == slow_rank else {})
            for i in range(100) for rank in range(4)]


PLANS = {
    "even": (even_run(), []),
    "slow-requests": (even_run(1, dur_ns=lambda i: 20_000_000), ["straggler"]),
    "slow-process": (even_run(1, ts_us=lambda i: EPOCH_US + i * 30_000), ["straggler"]),
    "stall": ([*transfers(range(0, 99 * MIB, MIB), MIB), dict(dur_ns=3 * 10**9)], ["stall"]),
    "lock-wait": ([dict(op="flock")] * 9 + [dict(op="flock", wait=True, dur_ns=10**10)], []),
    "small": (transfers(range(0, 2000 * 4096, 4096), 4096), ["small_io"]),
    "few-small": (transfers(range(0, 500 * 4096, 4096), 4096), []),
    "misaligned": (transfers(range(100, 200 * MIB, MIB), MIB), ["misaligned_io"]),
    "strided": (transfers(range(0, 800 * MIB, 4 * MIB), MIB), []),
    "random": (transfers(random.Random(1).sample(range(0, 200 * MIB, MIB), 200), MIB),
               ["random_io"]),
    "metadata": ([dict(op="stat")] * 2000, ["metadata"]),
    "fsync": ([dict(op="fsync")] * 100, ["fsync"]),
    "empty": ([], []),
    "stall-in-one-rank": (even_run(1, dur_ns=lambda i: 5 * 10**9 if i == 50 else 10**6), ["stall"]),
    "time-in-flowfs": (even_run(1, dur_ns=lambda i: 20_000_000, io_ns=lambda i: 10**6),
                       ["overhead"]),
    "rank-in-two-steps": (
        even_run() + transfers(range(0, 100 * MIB, MIB), MIB, rank=0, pid=200, tid=200,
                               path="/later", dur_ns=10**6)
        + [dict(op="stat", rank=1, ts_us=EPOCH_US + 60 * 10**6)], []),
    "rank-with-larger-writes": (
        even_run(1, size=lambda i: 32 * MIB, offset=lambda i: i * 32 * MIB,
                 dur_ns=lambda i: 32 * 10**6), []),
    "slow-rank-that-ends-first": (
        [*transfers(range(0, 20 * MIB, MIB), MIB, rank=0, dur_ns=20 * 10**6),
         *[write for rank in (1, 2, 3) for write in transfers(
             range(0, 3000 * MIB, MIB), MIB, rank=rank, dur_ns=10**6)]], ["slow_file"]),
    "misaligned-for-no-time": (
        [*transfers(range(100, 200 * MIB, MIB), MIB, dur_ns=5000),
         dict(op="close", ts_us=EPOCH_US + 60 * 10**6)], []),
}


@pytest.mark.parametrize("plan", PLANS)
def test_findings(flowfs, sandbox, report, plan):
    requests, expected = PLANS[plan]
    result = report(planned(sandbox.path / "t", requests))
    assert kinds(result) == expected and set(stragglers(result)) <= {1}
    assert all(finding["text"] and finding["advice"] for finding in result["findings"])
    assert max(map(len, flowfs("report", "t").stdout.splitlines())) <= 80


@pytest.mark.parametrize("plan, only, remains", [
    ("random", "--op write", True), ("random", "--to 60ms", False),
    ("slow-requests", "--op write", True), ("slow-requests", "--rank 0-2", False),
    ("slow-process", "--op write", False), ("metadata", "--op stat", False),
    ("time-in-flowfs", "--op write", False), ("small", "--path /f.0", False),
    ("stall", "--rank 0", True)])
def test_a_part_has_no_finding_that_the_rest_could_overturn(sandbox, report, plan, only, remains):
    requests, expected = PLANS[plan]
    last = dict(op="close", rank=9, ts_us=EPOCH_US + 100_000)
    result = report(*only.split(), planned(sandbox.path / "t", [*requests, last]))
    assert result["partial"] and kinds(result) == expected * remains


def readers(path_of, is_slow):
    """Eight ranks read 30 files each, in three steps."""
    return [dict(op="read", rank=rank, path=path_of(rank, n), offset=step * MIB, size=MIB,
                 open_flow=10**6 + 100 * rank + n, dur_ns=(60 if is_slow(rank, n) else 1) * 10**6)
            for n in range(30) for step in range(3) for rank in range(8)]


@pytest.mark.parametrize("path_of, is_slow, expected", [
    (lambda rank, n: f"/d/{rank % 4}/{rank}.{n}", lambda rank, n: rank % 4 == 1, ["/d/1"]),
    (lambda rank, n: f"/{rank % 4}/x/{rank}.{n}", lambda rank, n: rank % 4 == 1, ["/1/x"]),
    (lambda rank, n: f"/d/{rank % 4}/{rank}.{n}", lambda rank, n: rank % 2, ["/d/1", "/d/3"]),
    (lambda rank, n: f"/d/{(rank + n) % 5}/{rank}.{n}", lambda rank, n: (rank + n) % 5 == 2,
     ["/d/2"]),
    (lambda rank, n: f"/d/{rank}.{n}", lambda rank, n: rank < 2, [0, 1]),
    (lambda rank, n: f"/d/{rank // 4}/{rank}.{n}", lambda rank, n: rank < 2, [0, 1]),
    (lambda rank, n: f"/d/{rank}/{n}", lambda rank, n: rank < 2, [0, 1]),
], ids=["shared", "deepest", "two", "for-all", "only-one", "quick-for-others", "one-each"])
def test_a_directory_is_blamed_only_if_it_is_the_cause(sandbox, report, path_of, is_slow, expected):
    found = report(planned(sandbox.path / "t", readers(path_of, is_slow)))["findings"]
    assert [finding["rank"] if finding["kind"] == "straggler" else finding["path"]
            for finding in found] == expected


def test_lines_out_of_order_do_not_look_random(sandbox, report):
    lines = planned(sandbox.path / "t", even_run()).read_text().splitlines(keepends=True)
    body = random.Random(1).sample(lines[1:-1], len(lines) - 2)
    (sandbox.path / "t").write_text("".join([lines[0], *body, lines[-1]]))
    assert report("t")["access"]["write"]["sequential"] == 400


def test_of_two_hosts_at_most_one_is_the_slower(sandbox, report):
    """One writes slowly, and the other reads slowly."""
    found = report(planned(sandbox.path / "t", [
        transfer for op in ("write", "read") for rank in range(4) for transfer in transfers(
            range(0, 100 * MIB, MIB), MIB, op=op, rank=rank, host=f"n{rank // 2}",
            dur_ns=30 * 10**6 if (op == "write") == (rank < 2) else 10**6)]))
    assert kinds(found).count("slow_host") <= 1


@pytest.mark.parametrize("seed", range(10))
def test_noise_and_one_freeze_blame_nobody(sandbox, report, seed):
    chance = random.Random(seed)
    frozen = chance.randrange(200)
    found = report(planned(sandbox.path / "t", [
        dict(rank=rank, host=f"n{rank // 2}", offset=i * MIB, size=MIB,
             dur_ns=int(chance.lognormvariate(14, 1)) + 4 * 10**9 * (i == frozen and rank < 2))
        for i in range(200) for rank in range(6)]))
    assert kinds(found) == ["stall"]


KERNEL_SIZED = {
    "mapping": "mmap.mmap(os.open('store/f', os.O_RDWR), 0).find(b'x')",
    "sendfile": "import shutil; shutil.copyfile('store/f', 'store/g')",
}


@pytest.mark.parametrize("how", KERNEL_SIZED)
def test_transfers_that_the_kernel_sized_are_not_the_programs(flowfs, store, report, how):
    with open(store / "f", "wb") as file:
        file.truncate(16 * MIB)
    run = flowfs.run(store, system.python(KERNEL_SIZED[how]))
    assert all(read.get("mapped") for read in run.trace.ops("read") if read["ret"] > 0)
    found = report(run.trace_path)
    assert found["bytes_read"] >= 16 * MIB
    assert [pattern["transfers"] for pattern in found["access"].values()] == [0, 0]
