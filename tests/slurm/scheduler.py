"""An ordinary user's view of the Slurm that ./cluster starts."""
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from harness import PATIENCE, ROOT, system
from harness.sandbox import Sandbox
from harness.trace import Trace

SCRIPT = "flowfs-job.sbatch"
# A job that runs passes through other states than RUNNING, such as SIGNALING.
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}


class Slurm:
    """Commands run on the login node, in `home`, which holds the directories a and b."""

    def __init__(self, sandbox: Sandbox):
        system.require("slurmctld", "slurmd", "munged", "sbatch", "nsenter", "setpriv", "ip")
        self.home = sandbox.mkdir("home", owner=system.NOBODY)
        for name in "home/a", "home/b":
            sandbox.mkdir(name, owner=system.NOBODY)
        shutil.copy(ROOT / "conf" / SCRIPT, self.home)

        rig = sandbox.spawn(Path(__file__).with_name("cluster"))
        assert rig.stdout and rig.stderr
        assert rig.stdout.readline() == "ready\n", rig.stderr.read()
        self._init = system.run("ps", "-o", "pid=", "--ppid", rig.pid).stdout.strip()
        sandbox.defer(rig.communicate, None, PATIENCE)

    def as_root(self, *command: object, **options: Any) -> system.Result:
        return system.run("nsenter", "--target", self._init, "--net", "--mount", "--uts", "--pid",
                          "--ipc", "env", "-C", self.home, f"HOME={self.home}", *command, **options)

    def run(self, *command: object, **options: Any) -> system.Result:
        return self.as_root(*system.AS_NOBODY, *command, **options)

    def submit(self, *arguments: object, sbatch: str = "", script: str = SCRIPT) -> "Job":
        """A job of four ranks, two on each node."""
        result = self.run("sbatch", "--parsable", "--nodes=2", "--ntasks-per-node=2",
                          *sbatch.split(), script, *arguments)
        return Job(self, result.stdout.strip())

    def wait_for(self, pattern: str, count: int) -> None:
        system.wait_until(lambda: len(list(self.home.glob(pattern))) == count,
                          f"{count} of {pattern}")

    def processes(self, step: str) -> list[int]:
        """Whatever a cgroup would count to JOB.STEP, daemons too, by this machine's pids."""
        ours = os.readlink(f"/proc/{self._init}/ns/pid")
        wanted = {f"SLURM_{key}_ID={value}".encode()
                  for key, value in zip(("JOB", "STEP"), step.split("."))}
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (os.readlink(entry / "ns/pid") == ours
                        and wanted <= set((entry / "environ").read_bytes().split(b"\0"))):
                    found.append(int(entry.name))
            except OSError:
                continue
        return found

    def fuse_mounts(self) -> list[str]:
        """What the next job finds mounted, on either node."""
        table = self.run("srun", "--nodes=2", "cat", "/proc/self/mounts").stdout
        return [line for line in table.splitlines() if " fuse.flowfs " in line]


class Job:
    def __init__(self, slurm: Slurm, number: str):
        self.slurm = slurm
        self.id = number

    @property
    def log(self) -> str:
        path = self.slurm.home / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def wait(self, patience: float = PATIENCE) -> int:
        """Returns the batch script's exit status."""
        def status() -> list[str]:
            state, code = self.slurm.run("squeue", "-h", "-t", "all", "-j", self.id, "-O",
                                         "State,exit_code").stdout.split()
            if state in ENDED:
                return [code]
            time.sleep(0.3)
            return []

        try:
            return int(system.wait_until(status, f"job {self.id}", patience)[0]) >> 8
        finally:
            print(self.log)

    def traces(self) -> list[Trace]:
        """Each must be whole."""
        return [Trace(path) for path in sorted(self.slurm.home.glob(f"traces-{self.id}/*"))]

    def report(self) -> Any:
        return json.loads(self.slurm.run("flowfs", "report", "--json", f"traces-{self.id}").stdout)

    def closing_report(self) -> str:
        """What the script printed last."""
        _, report = self.log.split("== flowfs: job")
        assert "Findings" in report and len(report.splitlines()) <= 40, report
        return report
