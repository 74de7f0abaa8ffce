"""How large traces of sums are, and what a day of them costs the daemon."""
import json
import mmap
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

from benchlib import subjects, workloads
from benchlib.commands import output_of

SUMS = subjects.RUNS["shortcut-sums"]
CLOCK = Path(__file__).parents[2] / "tests/harness/fast_clock.c"
DAY_S, STEP_S, RANKS = 86400, 30, 64

# Each rank writes, syncs and reads checkpoints of its own, and adds to a log that all share.
RANK = """
import itertools, os, sys
os.chdir(sys.argv[1])
log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for turn in itertools.count():
    name = f"checkpoint.{turn}.{os.environ['PMI_RANK']}"
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    for block in range(20):
        os.pwrite(fd, bytes(4096), 4096 * block)
        os.pread(fd, 4096, 4096 * block)
    os.close(fd)
    os.unlink(name)
    os.write(log, b".")
    if os.path.exists("stop"):
        break
"""


def print_size(what: str, trace: Path, target: str, binary: str) -> None:
    report = json.loads(output_of(binary, "report", "--json", trace))
    if report["partial"]:
        subjects.faults.append(f"{what}: {report['partial']}")
    print(f"  {what:44} {report['requests']:9} requests {trace.stat().st_size / 1e3:9.1f} KB "
          f"(target: {target})")
    trace.unlink()


def measure_day(binary: str, work: Path) -> None:
    """The daemon's clock is the one that dates a mount's requests, so this runs through one."""
    library, clock, trace = work / "clock.so", work / "clock", work / "trace.jsonl.zst"
    output_of("cc", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, CLOCK)
    clock.write_bytes(bytes(8))
    output_of("env", f"LD_PRELOAD={library}", f"FAST_CLOCK={clock}", binary, "mount", "--trace",
              trace, "--min-duration", "100h", "--timeout", "0", "--slow", "0", work / "store",
              work / "mount")
    daemon = json.loads(output_of(binary, "status", "--json", work / "mount"))["pid"]
    ranks = [subprocess.Popen([sys.executable, "-S", "-c", RANK, work / "mount"],
                              env={"PMI_RANK": str(rank)}) for rank in range(RANKS)]
    with open(clock, "r+b") as file, mmap.mmap(file.fileno(), 8) as ahead:
        for seconds in range(0, DAY_S + 1, STEP_S):
            ahead[:] = struct.pack("q", seconds * 10**9)
            time.sleep(0.02)
    (work / "store/stop").touch()
    if any(rank.wait() for rank in ranks):
        subjects.faults.append("a rank of the long job failed")
    peak = subjects.memory_mib(daemon, "VmHWM")
    output_of(binary, "unmount", work / "mount")
    print_size(f"{RANKS} busy ranks for 24 hours of a faster clock", trace, "10,000 KB", binary)
    print(f"  its daemon's peak: {peak:.1f} MiB (target: under 64)")
    for path in (work / "store").iterdir():
        path.unlink()


def measure(binary: str, work: Path) -> None:
    print("\nCompressed traces with --min-duration")
    store, trace = work / "store", work / "trace.jsonl.zst"
    for what, job, target in [
            ("IOR at 4 KiB with 2 ranks", workloads.WORKLOADS["2x4K-long"], "8 KB"),
            ("mdtest with 200,000 files", workloads.Metadata(2, 100_000), "200 KB")]:
        if not shutil.which(what.split()[0].lower()):
            print(f"  Skipped {what}: it is not on PATH")
            continue
        job.run(subjects.Place(store, launcher=subjects.run_command(binary, SUMS, store, trace)))
        print_size(what, trace, target, binary)
    shutil.rmtree(store / "md", ignore_errors=True)
    measure_day(binary, work)
