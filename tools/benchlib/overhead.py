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

# The shortcut adds less to a call than the machine's speed drifts between two runs. So one process
# takes turns between the traced name and a hard link that is not traced, and prints the difference.
TURNS = """
import os, sys, time
names = [(path, os.open(path, os.O_RDONLY), sign) for path, sign in zip(sys.argv[1:], (1, -1))]
added = 0
for first in range(0, 300_000, 1000):
    names.reverse()
    for path, fd, sign in names:
        start = time.monotonic()
        for i in range(first, first + 1000):
            {call}
        added += sign * (time.monotonic() - start)
print(added)
"""
SHORTCUT_CALLS = {
    "stat loop": "os.stat(path)",
    "4 KiB reads": f"os.pread(fd, 4096, i * 4096 % {FILE_BYTES})",
}


def measure(binary: str, store: Path, rounds: int) -> None:
    trace = store.parent / "trace.jsonl"
    mounts = {name: subjects.FLOWFS[name] for name in ("flowfs", "flowfs-ring")
              if not subjects.why_not(name)}
    jobs = {title: job for title, job in JOBS.items() if not workloads.why_not(title)}
    ratios: dict[str, list[float]] = defaultdict(list)
    untraced = store.parent / "untraced" / "file"

    def compare(title: str, added: float) -> None:
        report = json.loads(output_of(binary, "report", "--json", trace))
        ratios[title].append(report["overhead_ns"] / 1e9 / added)
        subjects.check_footer(trace)

    (store / "file").write_bytes(bytes(FILE_BYTES))
    untraced.parent.mkdir()
    untraced.hardlink_to(store / "file")
    for _ in range(rounds):
        for title, job in jobs.items():
            bare = job(Place(store))
            for name, options in mounts.items():
                launcher = subjects.run_command(binary, options, store, trace)
                compare(f"{title}, {name}", job(Place(store, launcher=launcher)) - bare)
        for title, call in SHORTCUT_CALLS.items():
            compare(f"{title}, shortcut", float(output_of(
                *subjects.run_command(binary, subjects.RUNS["shortcut"], store, trace),
                sys.executable, "-S", "-c", TURNS.format(call=call), store / "file", untraced)))
    untraced.unlink()
    untraced.parent.rmdir()
    (store / "file").unlink()
    trace.unlink()

    print("\nThe report's overhead_ns / the time really added: median (range over the rounds)")
    for title, values in ratios.items():
        print(f"  {title}: {statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})")
