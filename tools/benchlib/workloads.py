"""Each workload gives a rate for each of its phases: MiB/s, or else things done in a second."""
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchlib import programs
from benchlib.commands import output_of
from benchlib.darshan import Needs
from benchlib.subjects import Place

KIB = 1 << 10
MIB = 1 << 20

Rates = dict[str, float]


def warm_page_cache(directory: Path, size: int) -> None:
    """A virtual machine returns idle memory to its host, and fills it again 10 times as slowly."""
    zeros = bytes(MIB)
    with tempfile.TemporaryFile(dir=directory) as file:
        for _ in range(size // MIB):
            file.write(zeros)


def mpirun(ranks: int) -> list[object]:
    """Open MPI binds each rank to a core, unless there are too few."""
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "plm", "isolated",
            "--mca", "pml", "ob1", "--mca", "btl", "self,vader", "-np", ranks]


@dataclass(frozen=True)
class Transfers:
    ranks: int
    size: int
    block: int
    shared: bool = False
    direct: bool = False
    segments: int = 1  # blocks for each rank, which in a shared file take turns
    reads: bool = True
    api: str = "POSIX"

    @property
    def needs(self) -> Needs:
        return Needs(1, 2 * self.block * self.segments // self.size)

    def run(self, place: Place) -> Rates:
        size = self.ranks * self.block * self.segments
        place.calls = {"write": size // self.size, "read": size // self.size * self.reads}
        if self.api == "MPIIO":
            place.spans = place.transfers
        warm_page_cache(place.directory.parent, 2 * size)
        return self.run_ior(place) if shutil.which("ior") else self.run_fio(place)

    def run_ior(self, place: Place) -> Rates:
        text = output_of(*place.launcher, *mpirun(self.ranks), *place.prefix, "ior", "-a", self.api,
                         "-w", *(["-r"] if self.reads else []), "-t", self.size, "-b", self.block,
                         "-s", self.segments, *([] if self.shared else ["-F"]),
                         *(["--posix.odirect"] if self.direct else []), "-o", place.directory / "f")
        found = re.findall(r"^(write|read) +(\S+)", text, re.M)
        return {phase: float(rate) for phase, rate in found}

    def run_fio(self, place: Place) -> Rates:
        layout = [f"--offset_increment={self.block}", "--filename=f"] if self.shared else []
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        rates = {}
        for phase in "write", "read":
            text = output_of(*place.prefix, "fio", "--name=f", f"--directory={place.directory}",
                             f"--rw={phase}", f"--bs={self.size}", f"--size={self.block}", *layout,
                             f"--numjobs={self.ranks}", f"--direct={self.direct:d}",
                             f"--cpus_allowed={cpus}", "--cpus_allowed_policy=split",
                             "--fallocate=none", "--invalidate=0", "--group_reporting",
                             "--output-format=json")
            rates[phase] = json.loads(text[text.index("{"):])["jobs"][0][phase]["bw_bytes"] / MIB
        for file in place.directory.iterdir():
            file.unlink()
        return rates


@dataclass(frozen=True)
class Metadata:
    ranks: int
    files: int  # for each rank
    size: int = 0  # of each. Files that hold something share one directory, as in IO500

    @property
    def needs(self) -> Needs:
        return Needs(self.files)

    def run(self, place: Place) -> Rates:
        ops = ["create", "stat", "open", "unlink", *(["write", "read"] if self.size else [])]
        place.calls = dict.fromkeys(ops, self.ranks * self.files)
        layout = ["-w", self.size, "-e", self.size] if self.size else ["-u"]
        warm_page_cache(place.directory.parent, 2 * self.ranks * self.files * self.size)
        text = output_of(*place.launcher, *mpirun(self.ranks), *place.prefix, "mdtest", "-F",
                         *layout, "-n", self.files, "-d", place.directory / "md")
        found = re.findall(r"File (creation|stat|read|removal) *:? +([\d.]+)", text)
        return {phase: float(rate) for phase, rate in found[:4]}


WORKLOADS: dict[str, Transfers | Metadata | programs.Program] = {
    "1x4K": Transfers(1, 4 * KIB, 32 * MIB),
    "1x1M": Transfers(1, MIB, 256 * MIB),
    "2x4K": Transfers(2, 4 * KIB, 32 * MIB),
    "2x1M": Transfers(2, MIB, 256 * MIB),
    "16x1M": Transfers(16, MIB, 32 * MIB),
    "shared": Transfers(2, MIB, 128 * MIB, shared=True),
    "direct": Transfers(2, MIB, 64 * MIB, direct=True),
    "2x47008": Transfers(2, 47008, 47008, shared=True, segments=2500),
    "mpiio": Transfers(2, 47008, 47008, shared=True, segments=2500, api="MPIIO"),
    "2x4K-long": Transfers(2, 4 * KIB, 128 * MIB),
    "16-apart": Transfers(16, 64 * KIB, 6 * MIB, reads=False),
    "16-shared": Transfers(16, 64 * KIB, 6 * MIB, shared=True, reads=False),
    "mdtest": Metadata(2, 2000),
    "mdtest-1": Metadata(1, 3000),
    "md-own": Metadata(2, 10_000),
    "md-shared": Metadata(2, 10_000, 3901),
    **programs.PROGRAMS,
}


def why_not(name: str) -> str | None:
    if isinstance(WORKLOADS.get(name), Metadata) and not shutil.which("mdtest"):
        return "mdtest is not on PATH"
    if name == "import" and not programs.package_directory():
        return f"Python has no {programs.PACKAGE}"
    return None
