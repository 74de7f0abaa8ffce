"""The report's estimate of what flowfs added to a job, against the time that it really added."""
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Callable

from benchlib import subjects, workloads
from benchlib.commands import output_of
from benchlib.subjects import Place

LOOP = """
import os, sys, time
path = sys.argv[1]
fd = os.open(path, os.O_RDONLY)
start = time.monotonic()
for i in range({calls}):
    {call}
print(time.monotonic() - start)
"""
FILE_BYTES = 32 * workloads.MIB
MDTEST = workloads.Metadata(1, 1000)

Job = Callable[[Place], float]  # gives the seconds that its calls took


def loop(call: str, calls: int) -> Job:
    code = LOOP.format(call=call, calls=calls)
    return lambda place: float(output_of(
        *place.launcher, sys.executable, "-S", "-c", code, place.directory / "file"))


JOBS: dict[str, Job] = {
    "stat loop": loop("os.stat(path)", 5000),
    "4 KiB reads": loop("os.read(fd, 4096)", FILE_BYTES // 4096),
    "mdtest": lambda place: sum(MDTEST.files / rate for rate in MDTEST.run(place).values()),
}

# The shortcut adds so little to a call that only a long job shows it.
SHORTCUT_JOBS: dict[str, Job] = {
    "stat loop": loop("os.stat(path)", 200_000),
    "4 KiB reads": loop(f"os.pread(fd, 4096, i * 4096 % {FILE_BYTES})", 500_000),
}


def measure(binary: str, store: Path, rounds: int) -> None:
    trace = store.parent / "trace.jsonl"
    mounts = {name: subjects.FLOWFS[name] for name in ("flowfs", "flowfs-ring")
              if not subjects.why_not(name)}
    plan = [(title, job, mounts) for title, job in JOBS.items() if not workloads.why_not(title)]
    plan += [(title, job, {"shortcut": subjects.RUNS["shortcut"]})
             for title, job in SHORTCUT_JOBS.items()]
    ratios: dict[str, list[float]] = defaultdict(list)

    (store / "file").write_bytes(bytes(FILE_BYTES))
    for _ in range(rounds):
        for title, job, ways in plan:
            bare = job(Place(store))
            for name, options in ways.items():
                launcher = subjects.run_command(binary, options, store, trace)
                added = job(Place(store, launcher=launcher)) - bare
                report = json.loads(output_of(binary, "report", "--json", trace))
                ratios[f"{title}, {name}"].append(report["overhead_ns"] / 1e9 / added)
                subjects.check_footer(trace)
    (store / "file").unlink()
    trace.unlink()

    print("\nThe report's overhead_ns / the time really added: median (range over the rounds)")
    for title, values in ratios.items():
        print(f"  {title}: {statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})")
