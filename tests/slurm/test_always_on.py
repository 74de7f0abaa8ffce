"""conf/flowfs-srun in place of srun, under a job script that knows nothing of flowfs."""
import json
import shutil

import pytest

from harness import ROOT

pytestmark = pytest.mark.timeout(90)

JOB = """#!/bin/bash
srun -n 4 --label -J first --kill-on-bad-exit sh -c 'echo data >a/$SLURM_PROCID'
srun -ln4 --cpus-per-task 1 own-program
echo "status $?"
FLOWFS_TRACES=$HOME/missing srun --ntasks=4 -- sh -c 'echo once >>b/$SLURM_PROCID'
echo '0-3 touch b/multi' >multi.conf
srun --multi-prog multi.conf
"""


def test_every_step_is_traced_and_none_depends_on_it(slurm):
    home = slurm.home
    (home / "bin").mkdir()
    shutil.copy(ROOT / "conf/flowfs-srun", home / "bin/srun")
    slurm.run("mkdir", "flowfs-traces")
    (home / "job").write_text(JOB.replace("\n", "\nPATH=$HOME/bin:$PATH:$HOME/bin\n", 1))
    (home / "own-program").write_text("#!/bin/sh\nexit 3\n")
    (home / "own-program").chmod(0o755)

    job = slurm.submit(script="job")
    assert job.wait() == 0
    headers = [json.loads(slurm.run("zstd", "-dc", path).stdout.partition("\n")[0])
               for path in home.glob(f"flowfs-traces/{job.id}-*.jsonl.zst")]
    assert sorted((header["job"], header["step"], header["host"]) for header in headers) == [
        (job.id, step, host) for step in "01" for host in ("n1", "n2")]
    assert {(header["capture"], header["settings_min_duration"]) for header in headers} == {
        ("shortcut", "1s")}
    assert [(home / f"a/{rank}").read_text() for rank in range(4)] == ["data\n"] * 4
    assert "status 3\n" in job.log

    assert job.log.count("running the command untraced") == 4
    assert [(home / f"b/{rank}").read_text() for rank in range(4)] == ["once\n"] * 4
    assert (home / "b/multi").exists()
