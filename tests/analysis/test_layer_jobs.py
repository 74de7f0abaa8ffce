"""What the summary and the report say of real jobs that use MPI-IO and HDF5."""
import json

import pytest

from harness.layers import built, launched

WAYS = pytest.mark.parametrize("mpi, way",
                               [("openmpi", "--shortcut"), ("mpich", "--libraries=all")])


def report_of(flowfs, run):
    return json.loads(flowfs("report", "--json", run.trace_path).stdout)


def findings(report):
    return [(finding["kind"], finding.get("rank")) for finding in report["findings"]]


@WAYS
def test_a_rank_that_skips_a_collective_is_named(flowfs, workspace, store, mpi, way):
    job = launched(mpi, 4, built(workspace, "absent.c", mpi), store / "f", 2)
    run = flowfs.run(store, job, way, "--timeout", "library=1s", status=124)
    summary = " ".join(line for line in run.stderr.splitlines() if not line.startswith("flowfs: "))
    assert (f"3 of 4 ranks entered MPI_File_write_all on {store}/f; rank 2 did not."
            in " ".join(summary.split()))
    report = report_of(flowfs, run)
    assert findings(report)[0] == ("absent_rank", 2) and not report["incidents"]
    assert report["findings"][0]["text"].endswith("was in MPI_Barrier.")


def test_a_rank_that_computes_is_no_hang(flowfs, workspace, store):
    job = launched("openmpi", 4, built(workspace, "absent.c"), store / "f", 0, 1)
    run = flowfs.run(store, job, "--shortcut", "--slow", "300ms", "--timeout", "600ms")
    report = report_of(flowfs, run)
    assert findings(report)[0] == ("late_rank", 0)
    assert not report["incidents"] and not report["timeouts"]


def test_the_first_finding_names_the_independent_dataset(flowfs, workspace, store):
    job = launched("openmpi", 2, built(workspace, "datasets.c"), store / "f")
    report = report_of(flowfs, flowfs.run(store, job, "--shortcut"))
    first = report["findings"][0]
    assert (first["kind"], first["name"]) == ("independent_io", "/fields/alone")
    assert {each["name"]: (each["calls"], each["collective"], each["bytes_written"])
            for each in report["datasets"]} == {"/fields/alone": (1000, 0, 512000),
                                                "/fields/together": (4, 4, 512000)}
