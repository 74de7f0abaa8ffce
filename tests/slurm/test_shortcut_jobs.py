"""--shortcut under a real Slurm with two nodes."""
import pytest

from harness import system

pytestmark = pytest.mark.timeout(90)

WRITE = ["sh", "-c", "grep fuse.flowfs /proc/mounts || echo data >a/$SLURM_PROCID"]


def test_each_rank_is_traced_with_no_mount(slurm):
    job = slurm.submit("--shortcut", "a", "--", *WRITE)
    assert job.wait() == 0
    traces = job.traces()
    assert [trace.header["capture"] for trace in traces] == ["shortcut"] * 2
    assert sorted((r["rank"], r["path"], r["ret"]) for trace in traces
                  for r in trace.ops("write")) == [(rank, f"/{rank}", 5) for rank in range(4)]
    assert not [record for trace in traces for record in trace.select("unseen")]
    assert "4 ranks on 2 hosts: 20 B written" in " ".join(job.closing_report().split())


def test_a_hung_open_is_named_and_ends_the_job(freezable, slurm):
    store = freezable.path
    store.chmod(0o777)
    with freezable.hung():
        job = slurm.submit("--shortcut", "--timeout", "1s", store, "--", "sh", "-c",
                           f"[ $SLURM_PROCID != 3 ] || echo data >{store}/f")
        system.wait_until(lambda: "timed out" in job.log, "the deadline")
    assert job.wait() == 124
    line, = [line for line in job.log.splitlines() if "operation 'create' timed out" in line]
    assert "/f" in line and "rank 3" in line
