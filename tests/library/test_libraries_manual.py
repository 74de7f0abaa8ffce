"""The examples of docs/libraries.md, as they stand there."""
import json
import re
from pathlib import Path

import pytest

from harness import ROOT, system
from harness.faults import read_until
from harness.layers import built, launched

PAGE = (ROOT / "docs/libraries.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.S | re.M)
SCRIPTS = {re.search(r"--trace (\w+)", text)[1]: text for kind, text in BLOCKS if kind == "sh"}
SAID = {
    "skip": [r"3 of 4 ranks entered MPI_File_set_size on \S+/data/f; rank 2 did not",
             r"Rank 2 \(pid \d+ on \S+\) was in MPI_Barrier", "status 124"],
    "fields": [r"fields.h5:/pressure 100 \S* ?781 KiB"],
    "dump": [r"called from main \(dump.c:10\)", "status 124"],
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_example(flowfs, name):
    system.require("mpicc", "cc")
    for kind, text in BLOCKS:
        if kind != "sh":
            Path(text.split()[1]).write_text(text)
    mpirun = " ".join(map(str, system.mpirun(1)[:-2]))
    script = SCRIPTS[name].replace("mpirun", mpirun).replace("python3", "/usr/bin/python3")
    result = system.run("bash", "-ec", script)
    said = " ".join((result.stdout + result.stderr).split())
    assert [pattern for pattern in SAID[name] if not re.search(pattern, said)] == []


def test_status_names_the_absent_rank_and_nothing_ends(flowfs, workspace, store):
    job = launched("openmpi", 4, built(workspace, "absent.c"), store / "f", 2)
    run = flowfs.start(store, job, "--shortcut", "--timeout", "1s")
    read_until(run.process.stderr, f"entered MPI_File_write_all on {store}/f; rank 2 did not")
    collective, = json.loads(flowfs("status", "--json", store).stdout)["collectives"]
    assert (collective["entered"], collective["ranks"]) == (3, 4)
    assert [(r["rank"], r["doing"]) for r in collective["absent"]] == [(2, "MPI_Barrier")]
    assert "rank 2 did not. Rank 2 has been in MPI_Barrier" in flowfs("status", store).stdout
    assert run.process.poll() is None
    run.process.terminate()
    assert run.finish(status=None).process.returncode != 124
