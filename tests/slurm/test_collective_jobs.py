"""A stuck collective under a real Slurm with two nodes."""
import shutil

import pytest

from harness.layers import built

pytestmark = pytest.mark.timeout(90)

PMIX = ("--export=ALL,SLURM_MPI_TYPE=pmix,OMPI_MCA_pml=ob1,OMPI_MCA_btl_tcp_if_include=lo,"
        "OMPI_MCA_mpi_yield_when_idle=1")


def test_the_absent_rank_is_named_across_nodes(workspace, slurm):
    program = shutil.copy(built(workspace, "absent.c"), slurm.home)
    job = slurm.submit("--shortcut", "--timeout", "library=3s", "a", "--", program, "a/f", 2,
                       sbatch=PMIX)
    assert job.wait(60) == 124
    assert (f"3 of 4 ranks entered MPI_File_write_all on {slurm.home}/a/f; rank 2 did not."
            in " ".join(job.closing_report().split()))
    report = job.report()
    assert [(each["kind"], each["rank"]) for each in report["findings"]] == [("absent_rank", 2)]
    assert len(report["hosts"]) == 2 and not report["incidents"]
