"""What the wrapper adds to a call of MPI-IO, HDF5 or PnetCDF."""
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from benchlib import subjects, workloads
from benchlib.commands import output_of

CALLS = 50_000  # that layers.c makes of each function
PACKAGES = ["hdf5-openmpi", "pnetcdf"]
TARGET_NS = 500


def measure(binary: str, work: Path) -> None:
    if subprocess.run(["pkg-config", "--exists", *PACKAGES]).returncode:
        print(f"Skipped layers: it needs the headers of {' and '.join(PACKAGES)}")
        return
    program, store, trace = work / "layers", work / "store", work / "trace.jsonl"
    output_of("mpicc", "-O2", "-D_GNU_SOURCE", "-o", program, Path(__file__).with_suffix(".c"),
              *output_of("pkg-config", "--cflags", "--libs", *PACKAGES).split(), "-ldl")
    times = defaultdict(list)
    for line in output_of(*subjects.run_command(binary, ["--shortcut"], store, trace),
                          *workloads.mpirun(1), program, store).splitlines():
        times[line.split()[0]].append(float(line.split()[1]))

    print(f"\nNanoseconds added to each call: median of bursts, and their 9th decile "
          f"(target: under {TARGET_NS})")
    records = trace.read_bytes()
    for name, bursts in times.items():
        deciles = statistics.quantiles(bursts, n=10)
        print(f"  {name:28} {deciles[4]:7.1f} {deciles[8]:7.1f}")
        found, expected = records.count(f'"{name}"'.encode()), CALLS * (name != "MPI_Barrier")
        if not expected <= found <= expected * 1.001:  # the others make a few too
            subjects.faults.append(f"{name}: {found} spans were recorded, not {expected}")
    for file in [trace, *store.iterdir()]:
        file.unlink()
