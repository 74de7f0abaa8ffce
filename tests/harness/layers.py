"""Programs that use MPI-IO, HDF5 and PnetCDF, and what their calls add up to."""
import shutil
from collections import Counter
from pathlib import Path
from typing import Iterable

from harness import ROOT, system
from harness.trace import Record, Trace

SOURCES = ROOT / "tests/harness/programs"
PACKAGES = {"datasets.c": "hdf5-openmpi", "variables.c": "pnetcdf"}

Totals = dict[tuple[int, str, str], tuple[int, int]]  # rank, dataset and access: calls and bytes


def flags_of(package: str) -> list[str]:
    system.require("pkg-config")
    found = system.run("pkg-config", "--cflags", "--libs", package, status=None)
    if found.returncode:
        system.unavailable(f"{package} is not installed")
    return found.stdout.split()


def built(workspace: Path, source: str, mpi: str = "openmpi", first: Iterable[object] = ()) -> Path:
    """A program of tests/harness/programs, compiled once. FIRST is linked before its libraries."""
    program = workspace / f"{source}.{mpi}{'.linked' if first else ''}"
    if not program.exists():
        compiler = f"{'mpicc' if source.endswith('.c') else 'mpif90'}.{mpi}"
        system.require(compiler)
        system.run(compiler, "-g", "-w", "-o", program, SOURCES / source, *first,
                   *(flags_of(PACKAGES[source]) if source in PACKAGES else []))
    return program


def launched(mpi: str, ranks: int, *command: object) -> list[object]:
    if mpi == "openmpi":
        return system.mpirun(ranks, *command)
    system.require("mpirun.mpich")
    return ["mpirun.mpich", "-np", ranks, *command]


def calls(trace: Trace, comp: str, **fields: object) -> list[Record]:
    return sorted(trace.select("span", comp=comp, **fields), key=lambda span: span["flow"])


def totals(trace: Trace, comp: str) -> Totals:
    counts: Counter[tuple[int, str, str]] = Counter()
    moved = counts.copy()
    for span in calls(trace, comp):
        if "text_access" in span:
            key = span.get("rank", 0), span.get("text_dataset", "-"), span["text_access"]
            counts[key] += 1
            moved[key] += span["int_bytes"]
    return {key: (counts[key], moved[key]) for key in counts}


def own_totals(output: str) -> Totals:
    """From lines of "RANK DATASET ACCESS CALLS BYTES"."""
    return {(int(rank), name, access): (int(count), int(moved))
            for rank, name, access, count, moved in map(str.split, output.splitlines())}


def darshan_library() -> Path:
    return Path(shutil.which("darshan-parser") or "").parent.parent / "lib/libdarshan.so"


def darshan_counters(logs: Path, store: Path) -> Counter[tuple[str, str]]:
    """By the name within its file, without the slashes that Darshan misplaces, and by counter."""
    counters: Counter[tuple[str, str]] = Counter()
    for log in logs.glob("*.darshan"):
        for line in system.run("darshan-parser", log).stdout.splitlines():
            words = line.split("\t")
            if len(words) > 5 and words[5].startswith(str(store)) and words[4].isdigit():
                name = words[5].partition(":")[2].replace("./", "").replace("/", "")
                counters[name, words[3]] += int(words[4])
    return counters
